import subprocess
import sys

from tools.broker import free_ports

WORKER = """
import sys
import grail_services.jobs.worker, grail_services.roles, grail_services.training.consumers
from grail.jobs.spec import JOBS

print(*(kind.__name__ for kind in JOBS.values()), *sys.modules)
"""
SIGNALLED = """
import signal, sys, threading, time
from grail_services.process import Process
from grail_services.settings import Cluster

def take_the_signal():
    time.sleep(1)
    signal.pthread_kill(threading.get_ident(), signal.SIGTERM)

process = Process(Cluster(), "worker", int(sys.argv[1]), exit_code_if_told=7)
process.start(take_the_signal)
process.run()
"""


def test_a_process_stops_whichever_thread_the_signal_reaches():
    assert subprocess.run([sys.executable, "-c", SIGNALLED, str(free_ports(1))], timeout=120).returncode == 7


def test_a_worker_loads_no_library_that_only_models_need():
    loaded = set(subprocess.check_output([sys.executable, "-c", WORKER], text=True).split())
    assert "SimulationSpec" in loaded and not loaded & {"transformers"}
