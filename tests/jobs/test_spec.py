"""A kind of job is one class, and its spec is the same job in any process."""

import json

import pandas as pd
import pytest

from grail.core.errors import InputError
from grail.core.store import Store
from grail.jobs.config import Config
from grail.jobs.resources import LocalResources
from grail.jobs.spec import JOBS, JobSpec
from grail.jobs.train import TrainingSpec
from grail.logs.reading import load
from grail_services.client import Client
from grail_services.jobs.resources import ClusterJob, Connections
from grail_services.settings import Cluster
from grail_services.storage.store import ClusterStore
from tests.worlds import save, shop

SHOP = {"events": shop(people=12, steps=2)}


class HeadCount(JobSpec):
    data_id: str
    units: int = 3

    def plan(self):
        return [str(number) for number in range(self.units)]

    def run(self, unit, scratch):
        people = self._resources.dataset(self.data_id).people
        return pd.DataFrame({"people": [len(people[int(unit) :: self.units])]})

    def finish(self, parts):
        return {"counts": [int(part["people"][0]) for part in parts]}


@pytest.fixture
def resources(tmp_path):
    return LocalResources(Store(tmp_path / "replies"))


def test_a_new_kind_runs_here_and_from_a_clusters_store(resources, tmp_path, monkeypatch):
    monkeypatch.setattr(JOBS, "_classes", dict(JOBS._classes))
    JOBS.register("head-count")(HeadCount)
    HeadCount(data_id=resources.add(load(SHOP))).run_locally(resources, Store(tmp_path / "local"))
    assert [path.name for path in (tmp_path / "local").iterdir()] == ["results.json"]

    storage, job_id = ClusterStore(str(tmp_path / "store")), "job-" + "0" * 20
    data_id = storage.uploads.add_data(save(SHOP, tmp_path / "shop"))
    storage.jobs.write_spec(job_id, "head-count", {"data_id": data_id})
    with Client() as client:
        connections = Connections(Cluster(), storage, None, client)
        job = ClusterJob(job_id, connections.spec(job_id), connections)
        assert [job.run(unit) for unit in [*job.waiting(), "0"]] == [True, True, True, False]
        job.finish()
    for folder in (job.results, Store(tmp_path / "local")):
        assert folder.read_json("results.json")["counts"] == [4, 4, 4]


def test_a_request_is_checked_against_the_fields(resources):
    with pytest.raises(InputError, match="The request: units"):
        HeadCount.from_request({"data_id": "data-1", "units": "many"}, resources)


def test_a_training_spec_keeps_only_the_given_settings_through_json(resources):
    def spec(**training):
        config = Config(model=None, training=training)
        return TrainingSpec.of(resources, resources.add(load(SHOP)), config, None, override_audit=False)

    again = TrainingSpec.model_validate(json.loads(spec(steps=4).model_dump_json()))
    assert again.config.given() == {"model": None, "training": {"steps": 4}}
    assert again.parts_identity() == spec(steps=4).parts_identity() != spec(steps=5).parts_identity()
