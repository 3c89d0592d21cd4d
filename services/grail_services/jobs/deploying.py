"""Checking that the services can run a model, and giving it a name."""

from grail.core.errors import Unsupported
from grail.jobs.model import Model, unseen
from grail.logs.dataset import load_dataset
from grail.policies.serving import Served
from grail.v1.coordinator_pb2 import DeployResponse
from grail_services.client import situation
from grail_services.jobs.order import Connections
from grail_services.storage.ids import DATA, NAME, checked, is_finished
from grail_services.storage.store import Deployment


def finished_model(name: str, data_id: str, site: Connections) -> tuple[Deployment, Model]:
    release = site.storage.names.resolve(name, data_id)
    if not is_finished(release.version):
        raise Unsupported(f"{name} has not finished training.")
    model = site.storage.inputs.model(release.version)
    site.storage.inputs.folder(release.data_id, DATA)
    if model.manifest.get("backbone"):
        site.cluster.models.check_serves(model.manifest["policy"], Served(model.folder("policy")).base)
    return release, model


def checked_release(model_name: str, data_id: str, site: Connections) -> tuple[Deployment, Model]:
    """Once the action service has answered from it, so that a name never points at what cannot run."""
    release, model = finished_model(model_name, data_id, site)
    if model.has("policy"):
        site.client.policy(release.version, release.data_id).predict([situation(slate=["trial"])])
    return release, model


def deploy(name: str, model_name: str, data_id: str, site: Connections) -> DeployResponse:
    checked(name, NAME)
    release, model = checked_release(model_name, data_id, site)
    # The services go on without a column that the log lacks, as one process does, but could tell nobody.
    warnings = unseen(model, load_dataset(site.storage.inputs.folder(release.data_id, DATA)))["notes"]
    site.storage.names.announce(name, release, site.bus)
    return DeployResponse(name=name, model_version=release.version, warnings=warnings)
