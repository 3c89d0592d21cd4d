"""values-cpu.yaml, installed as local processes."""

from contextlib import contextmanager

from huggingface_hub import snapshot_download

from grail.features.embeddings import DEFAULT_MODEL
from tests.cluster.kubernetes.chart import CPU, render
from tests.cluster.kubernetes.network import OUTSIDE, End, allows
from tests.cluster.kubernetes.pods import Node


@contextmanager
def installed(folder):
    release = render(CPU)
    models = release.settings().models
    for name in (DEFAULT_MODEL, models.persona.name, models.critic.name):  # the pods are offline
        snapshot_download(name, allow_patterns=["*.json", "*.txt", "model.safetensors"])

    def has_hub(pod):
        return allows(release, End.of(pod), OUTSIDE, 443)

    with Node(release, folder, has_hub) as node:
        pods = [pod for name, pod in node.pods.items() if name != "check"]
        for pod in pods:  # none waits for another, as on a cluster
            pod.start()
        for pod in sorted(pods, key=lambda pod: pod.name != "train"):  # which ends by itself
            pod.pass_probes()
        yield node


def client(node, *arguments):
    result = node.pods["coordinator"].execute("grail", "cluster", *arguments)
    assert result.returncode == 0, result.stderr
    return result.stdout
