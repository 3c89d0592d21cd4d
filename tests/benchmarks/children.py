"""Running each part of a benchmark in a process of its own, so that its peak memory is its own."""

import multiprocessing
import os
import subprocess
import sys
import time
from concurrent.futures import ProcessPoolExecutor


def apart(function, *arguments):
    """On Linux a child's peak starts from its parent's, so the parent leaves all large work to others."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def measure_command(*arguments):
    start = time.perf_counter()
    child = subprocess.Popen([sys.executable, "-m", "grail", *map(str, arguments)], stdout=sys.stderr)
    _, status, usage = os.wait4(child.pid, 0)
    child.returncode = os.waitstatus_to_exitcode(status)
    if child.returncode:
        raise subprocess.CalledProcessError(child.returncode, child.args)
    return figures(time.perf_counter() - start, usage.ru_utime + usage.ru_stime, usage)


def figures(seconds, cpu_seconds, usage):
    return {
        "seconds": round(seconds, 2),
        "cpu_seconds": round(cpu_seconds, 2),
        "peak_gb": round(usage.ru_maxrss * 1024 / 1e9, 3),
    }
