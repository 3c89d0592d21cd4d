"""A store that GRAIL 0.1.0 wrote, with a running job of each kind. It is never changed.

Its model is left out, as the same one is among the stored folders of tests/compatibility.
"""

import shutil
from pathlib import Path

import pytest

from grail.core.errors import InputError, NotFound, Unsupported
from grail.core.store import Store
from grail.jobs.resources import LocalResources
from grail.jobs.simulate import SimulationSpec
from grail.logs.dataset import load_dataset
from grail_services.client import Client
from grail_services.jobs.resources import ClusterJob, ClusterResources, Connections
from grail_services.settings import Cluster
from grail_services.storage.store import ClusterStore
from tests.compatibility.store import STORED


@pytest.fixture(scope="module")
def connections(tmp_path_factory):
    folder = tmp_path_factory.mktemp("stored")
    storage = ClusterStore(
        str(shutil.copytree(Path(__file__).with_name("stored") / "0.1.0", folder / "store"))
    )
    storage.uploads.add_model(shutil.copytree(STORED / "1/run/model", folder / "model"))
    with Client() as client:  # it connects to nothing until it is called
        yield Connections(Cluster(), storage, None, client)


def job_of(kind, connections):
    [job_id] = [one.job_id for one in connections.storage.jobs.statuses() if one.kind == kind]
    return job_id, connections.spec(job_id)


@pytest.mark.parametrize(
    ("kind", "units"), [("simulation", 2), ("game", 2), ("personas", 2), ("training", 1)]
)
def test_each_kind_of_job_opens_with_its_units(connections, kind, units):
    job_id, spec = job_of(kind, connections)
    waiting = ClusterJob(job_id, spec, connections).waiting()
    assert len([unit for unit in waiting if not unit.startswith(("replay/", "arms/"))]) == units
    assert (spec.game if kind == "game" else spec).seed == 5


def test_its_simulation_runs_to_the_end_on_its_deployed_model(connections, tmp_path, monkeypatch):
    monkeypatch.setattr("grail.jobs.simulate.simulation_report", lambda results: "")  # figures are slow
    storage, (_, spec) = connections.storage, job_of("simulation", connections)
    deployed, resources = storage.deployments.resolve("default"), LocalResources(Store(tmp_path / "replies"))
    assert (deployed.version, deployed.data_id) == (spec.model_version, spec.data_id)
    inputs = {
        "model_version": resources.add(storage.uploads.model(deployed.version)),
        "data_id": resources.add(load_dataset(storage.uploads.store / deployed.data_id)),
    }
    results = spec.model_copy(update=inputs).run_locally(resources, Store(tmp_path))
    assert results["people"] == 6 and not results["audit"]["overridden"]


@pytest.mark.parametrize(
    ("model", "scenario", "error", "message"),
    [
        ("nobody", "horizon = 3", NotFound, "^No model is deployed as 'nobody'"),
        ("default", 'retriever = "custom"', Unsupported, "no code of yours"),
        ("default", "horizn = 3", InputError, r"^mine\.toml.*Did you mean 'horizon'"),
    ],
)
def test_a_refused_request_keeps_its_kind_of_error_and_names_no_path(
    connections, tmp_path, model, scenario, error, message
):
    (tmp_path / "mine.toml").write_text(f"[[scenario]]\n{scenario}")
    request = {"model": model, "scenarios": [connections.storage.uploads.add_file(tmp_path)]}
    resources = ClusterResources(connections)
    with pytest.raises(error, match=message), resources.reading_files():
        SimulationSpec.from_request(request, resources)
