import subprocess
import sys

WORKER = """
import sys
import grail_services.jobs.worker, grail_services.training.scorer
from grail_services.jobs.kinds import WORKERS_KINDS, order_class

print(*(order_class(kind).__name__ for kind in WORKERS_KINDS), *sys.modules)
"""


def test_a_worker_loads_no_library_that_only_models_need():
    loaded = set(subprocess.check_output([sys.executable, "-c", WORKER], text=True).split())
    assert "SimulationOrder" in loaded and not loaded & {"transformers"}
