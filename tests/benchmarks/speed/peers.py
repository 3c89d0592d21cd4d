"""A gRPC server that only echoes, and a caller that floods. Each is a process that loads gRPC alone."""

import os
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path

import grpc

SERVICE, METHOD = "grail.v1.ActionService", "PredictChoices"


def connect(address):
    """A function from a request's bytes to its reply's, on a connection of its own."""
    options = [("grpc.use_local_subchannel_pool", 1), ("grpc.enable_http_proxy", 0)]
    return grpc.insecure_channel(address, options).unary_unary(f"/{SERVICE}/{METHOD}")


def echo(address, reply, threads):
    server = grpc.server(ThreadPoolExecutor(threads))
    handlers = {METHOD: grpc.unary_unary_rpc_method_handler(lambda request, context: reply)}
    server.add_generic_rpc_handlers([grpc.method_handlers_generic_handler(SERVICE, handlers)])
    server.add_insecure_port(address)
    server.start()
    return server


def echo_on_one_core(address, reply, threads):
    """The service keeps a crowd's threads on one core, so the echo may try that too."""
    os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})
    return echo(address, reply, threads)


def flood(address, request, threads):
    """It never pauses, even when it is refused."""
    call, answered = connect(address), threading.Event()

    def repeat():
        while True:
            with suppress(grpc.RpcError):
                call(request)
                answered.set()

    for _ in range(threads):
        threading.Thread(target=repeat, daemon=True).start()
    answered.wait()


@contextmanager
def running(part, address, message, threads, folder):
    (file := folder / part.__name__).write_bytes(message)
    words = [sys.executable, __file__, part.__name__, address, str(file), str(threads)]
    with subprocess.Popen(words, stdout=subprocess.PIPE) as process:
        try:
            assert process.stdout.readline(), f"The {part.__name__} did not start."
            yield
        finally:
            process.kill()


if __name__ == "__main__":
    name, address, file, threads = sys.argv[1:]
    parts = {part.__name__: part for part in (echo, echo_on_one_core, flood)}
    kept = parts[name](address, Path(file).read_bytes(), int(threads))
    print("Running", flush=True)
    threading.Event().wait()
