"""A Helm release on the node, in a namespace of its own, as its operator and its clients see it."""

import base64
import json
import shutil
import subprocess
import tomllib
from functools import cached_property
from pathlib import Path

import yaml
from huggingface_hub.constants import HF_HUB_CACHE

from grail_services.client import Client
from grail_services.settings import Cluster
from tests.cluster.kubernetes.api_server import ApiServer, eventually
from tests.cluster.kubernetes.chart import CHART, COMPONENT
from tests.node.images import HERE, MODELS, ROOT
from tests.node.node import FOLDER, NAME

MINUTES = 20  # only so that a broken run ends
WAIT = "--wait", f"--timeout={MINUTES}m"
GROUP = 4242  # of the model cache


class Release:
    def __init__(self, namespace):
        self.namespace, self.folder, self._server = namespace, FOLDER / namespace, ApiServer(FOLDER)
        self.store = self.folder / "store"
        self.folder.mkdir(exist_ok=True)
        shipped = yaml.safe_load((ROOT / "k8s/namespace.yaml").read_text())
        shipped["metadata"]["name"] = namespace
        self.kubectl("apply", "-f-", resources=[shipped])

    def kubectl(self, *arguments, resources=()):
        return self._server.run("kubectl", "--namespace", self.namespace, *arguments, resources=resources)

    def helm(self, *arguments):
        return self._server.run("helm", "--namespace", self.namespace, *arguments)

    def apply(self, verb, *settings, chart=CHART, wait=WAIT):
        """Installs or upgrades the trial."""
        files = [f"--values={file}" for file in (chart / "values-cpu.yaml", HERE / "values.yaml")]
        return self.helm(verb, "grail", chart, *files, *(f"--set={each}" for each in settings), *wait)

    def test(self):
        return self.helm("test", "grail", "--logs", WAIT[1])

    def provide(self, name, *, like_nfs=False):
        """Makes the volume for a claim, owned by root. The kubelet applies no fsGroup to a hostPath."""
        (folder := self.folder / name).mkdir(mode=0o755, exist_ok=True)
        here = {"key": "kubernetes.io/hostname", "operator": "In", "values": [NAME]}
        spec = {
            "hostPath" if like_nfs else "local": {"path": str(folder)},
            "capacity": {"storage": "1Ti"},
            "accessModes": ["ReadWriteOnce", "ReadWriteMany"],
            "claimRef": {"namespace": self.namespace, "name": f"grail-{name}"},
            "nodeAffinity": {"required": {"nodeSelectorTerms": [{"matchExpressions": [here]}]}},
        }
        head = {
            "apiVersion": "v1",
            "kind": "PersistentVolume",
            "metadata": {"name": f"{self.namespace}-{name}"},
        }
        self.kubectl("apply", "-f-", resources=[head | {"spec": spec}])
        return folder

    def provide_all(self, *, cache_like_nfs=False):
        """The cache holds the trial's models, and only GROUP may use it."""
        self.provide("store")
        self.provide("kafka")
        cache = self.provide("model-cache", like_nfs=cache_like_nfs)
        for model in MODELS:
            name = f"models--{model.replace('/', '--')}"
            shutil.copytree(Path(HF_HUB_CACHE, name), cache / "hub" / name, symlinks=True)
        subprocess.run(["chgrp", "-R", str(GROUP), cache], check=True)
        subprocess.run(["chmod", "-R", "g+rwX,o=", cache], check=True)

    def get(self, kinds, *arguments):
        return self._server.get(self.namespace, kinds, *arguments)

    def pods(self, component=None):
        """Those that run or are yet to, by name."""
        return {
            pod["metadata"]["name"]: pod
            for pod in self.get("pods", *([f"--selector={COMPONENT}={component}"] if component else []))
            if "deletionTimestamp" not in pod["metadata"] and pod["status"]["phase"] in ("Pending", "Running")
        }

    def delete(self, component, *flags):
        """Deletes a pod, and waits until another has taken its place."""
        [(name, old)] = self.pods(component).items()
        self.kubectl("delete", "pod", name, *flags)

        def is_replaced():
            [new] = self.pods(component).values() or [old]
            assert new["metadata"]["uid"] != old["metadata"]["uid"] and is_ready(new), new["status"]

        wait_for(is_replaced)

    def await_job(self, label):
        def has_ended():
            [job] = self.get("jobs", f"--selector={label}")
            ends = {each["type"] for each in job["status"].get("conditions", [])}
            assert ends & {"Complete", "Failed"}
            return ends

        assert "Complete" in wait_for(has_ended)

    @cached_property
    def settings(self):
        """The pods' own, with copies of their secrets."""
        [secret] = self.get("secrets", f"--selector={COMPONENT}=auth")
        for key, value in secret["data"].items():
            (self.folder / key).write_bytes(base64.b64decode(value))
        text = json.loads(self.kubectl("get", "configmap/grail-settings", "-o=json"))["data"]["cluster.toml"]
        return Cluster.parse(tomllib.loads(text.replace("/etc/grail/secrets", str(self.folder))), "settings")

    @property
    def people_key(self):
        secret = json.loads(self.kubectl("get", "secret/grail-people-key", "-o=json"))
        return base64.b64decode(secret["data"]["people-key"]).decode()

    @cached_property
    def client(self):
        return Client(self.settings)

    def uninstall(self):
        self.helm("uninstall", "grail", *WAIT)

        def no_pod_runs():
            assert not self.get("pods", "--field-selector=status.phase=Running")

        wait_for(no_pod_runs)


def is_ready(pod):
    return any(
        each["type"] == "Ready" and each["status"] == "True" for each in pod["status"].get("conditions", [])
    )


def restarts(pod):
    return sum(each["restartCount"] for each in pod["status"].get("containerStatuses", []))


def wait_for(condition):
    return eventually(condition, MINUTES * 60, pause=1)
