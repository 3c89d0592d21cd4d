"""From the arguments of a command to a job, with whatever is a local file uploaded."""

import json
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from grail.core.settings import faults_in, merged, read_toml, respelt
from grail.v1 import coordinator_pb2 as pb
from grail_services.client.coordinator import Coordinator
from grail_services.storage.ids import DATA, JOB, MODEL, NAME

Source = str | Path


def data_id(coordinator: Coordinator, data: Source | None) -> str:
    return str(data or "") if not data or re.fullmatch(DATA, str(data)) else coordinator.upload_data(data)


def model_ref(coordinator: Coordinator, model: Source) -> str:
    """A folder goes before a deployed name that is spelt the same."""
    is_remote = re.fullmatch(f"{NAME}|{JOB}|{MODEL}", str(model)) and not Path(model).exists()
    return str(model) if is_remote else coordinator.upload_model(model)


def file_id(coordinator: Coordinator, path: Source | None) -> str:
    return coordinator.upload_file(path) if path else ""


def file_or_example(coordinator: Coordinator, source: Source | None) -> str:
    is_example = re.fullmatch(r"[a-z0-9-]+", str(source or "")) and not Path(str(source)).is_file()
    return str(source) if is_example else file_id(coordinator, source)


def simulation_job(
    coordinator: Coordinator,
    model: Source,
    data: Source | None = None,
    *,
    scenario: Sequence[Source] = (),
    people: int | None = None,
    batch_size: int | None = None,
    override_audit: bool = False,
) -> pb.SimulationJob:
    return pb.SimulationJob(
        model=model_ref(coordinator, model),
        data_id=data_id(coordinator, data),
        scenarios=[file_or_example(coordinator, one) for one in scenario],
        people=people,
        batch_size=batch_size,
        override_audit=override_audit,
    )


def training_job(
    coordinator: Coordinator,
    data: Source,
    *,
    config: Source | None = None,
    max_staleness: int | None = None,
    deploy_as: str = "",
    override_audit: bool = False,
    **settings: Any,
) -> pb.TrainingJob:
    """`settings` go before those of the `config` file, as in `grail.api.train`."""
    given = {name: value for name, value in settings.items() if value is not None}
    values = read_toml(config) if config else {}
    with faults_in(str(config)):
        values = merged(respelt(values, ["rollouts", *given]), given)
    if values.get("rollouts"):
        values["rollouts"] = file_or_example(coordinator, str(values["rollouts"]))
    return pb.TrainingJob(
        data_id=data_id(coordinator, data),
        config_json=json.dumps(values, default=str),
        max_staleness=max_staleness,
        deploy_as=deploy_as,
        override_audit=override_audit,
    )
