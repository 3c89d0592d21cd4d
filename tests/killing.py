import subprocess
import sys
import time


def kill_once(pattern, folder, *arguments):
    """Runs a command, and kills it as soon as it has written a matching file."""
    command = [sys.executable, "-m", "grail", *map(str, arguments)]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as process:
        while not any(folder.rglob(pattern)):
            assert process.poll() is None, "the command ended before it could be killed"
            time.sleep(0.02)
        process.kill()
