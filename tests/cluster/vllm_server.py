"""Starting the vLLM server that install-vllm puts in build/vllm."""

import os
import signal
import socket
import subprocess
import time
from contextlib import contextmanager
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
PYTHON = ROOT / "build/vllm/bin/python"
ENVIRONMENT = os.environ | {
    "VLLM_NO_USAGE_STATS": "1",
    "VLLM_HOST_IP": "127.0.0.1",
    "GLOO_SOCKET_IFNAME": "lo",
    "VLLM_CPU_KVCACHE_SPACE": "1",
    "VLLM_CPU_OMP_THREADS_BIND": "nobind",
    "VLLM_ALLOW_RUNTIME_LORA_UPDATING": "True",
    "PYTHONPATH": str(ROOT / "shared"),
}
# The worker runs in the engine's process. Another would spend longer on its imports than on the tests.
LEAN = {"VLLM_ENABLE_V1_MULTIPROCESSING": "0"}


@contextmanager
def running(arguments, folder, options="--dtype float32 --enforce-eager", environment=None):
    """Gives the address. `arguments` are those of `vllm serve`, which this build lacks."""
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    command = [PYTHON, "-m", "vllm.entrypoints.openai.api_server", "--model", *arguments]
    command += ["--host", "127.0.0.1"]
    command += f"--port {port} --max-model-len 2048 --block-size 32 {options}".split()
    log = folder / "server.log"
    with log.open("w") as output:
        process = subprocess.Popen(
            command, env=ENVIRONMENT | (environment or {}), stdout=output, stderr=output, process_group=0
        )
    try:
        deadline = time.monotonic() + 600
        while "Application startup complete" not in log.read_text():
            assert process.poll() is None and time.monotonic() < deadline, log.read_text()[-4000:]
            time.sleep(0.2)
        yield f"http://127.0.0.1:{port}"
    finally:
        if process.poll() is None:
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()
