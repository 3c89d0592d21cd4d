"""`train` as a cluster's job. Its one unit is the learner's whole work."""

import uuid
from contextlib import suppress
from functools import cached_property

from grail.core.errors import InputError, NotFound
from grail.core.pretrained import check_permitted, pretrained_revisions
from grail.examples.scenarios import example_files, load_scenarios
from grail.jobs.config import Config
from grail.jobs.fitting import fit_model, supported_stages
from grail.jobs.identity import pretrained_names
from grail.jobs.model import MANIFEST
from grail.logs.audit import audit
from grail.logs.dataset import Dataset, load_dataset
from grail.simulation.scenario import Scenario
from grail.v1.coordinator_pb2 import TrainingJob
from grail_services.bus.producer import Malformed
from grail_services.bus.topics import TRAININGS
from grail_services.jobs.deploying import checked_release
from grail_services.jobs.order import Connections, Ending, Order, Terms
from grail_services.layout import MOST_STALENESS
from grail_services.storage.ids import DATA, NAME, checked
from grail_services.storage.store import Deployment
from grail_services.training.transport import PROGRESS, Relays
from grail_services.wire.language import json_object

UNIT = "learn"
REVISIONS = "revisions.json"


class TrainingOrder(Order):
    topic = TRAININGS

    def __init__(self, job_id: str, terms: Terms, site: Connections) -> None:
        super().__init__(job_id, terms, site)
        self.config = Config.parse(terms["config"], "The settings")
        self.scenario = (
            None if terms["scenario"] is None else Scenario.parse(terms["scenario"], "The scenario")
        )
        self.model_id = job_id.replace("job-", "model-")
        self.results = site.storage.inputs.store / self.model_id

    @cached_property
    def dataset(self) -> Dataset:
        return load_dataset(self.site.storage.inputs.folder(self.terms["data_id"], DATA))

    @classmethod
    def accept(cls, request: TrainingJob, seed: int, site: Connections) -> Terms:
        if request.max_staleness > MOST_STALENESS:
            raise InputError(f"max_staleness is at most {MOST_STALENESS}.")
        config = Config.parse(json_object(request.config_json, "config_json"), "The settings")
        for name in (
            config.model,
            config.embedding_model,
            config.retrieval.embedding_model,
            config.training.discriminator_model,
        ):
            if name:
                check_permitted(name)
        if _goes_through_kafka(config):
            site.cluster.models.check_serves(config.policy, config.model)
        with site.files() as files:
            scenario = (
                load_scenarios(files.uploaded_or(example_files(), config.rollouts))[0]
                if config.rollouts
                else None
            )
        dataset = load_dataset(site.storage.inputs.folder(request.data_id, DATA))
        findings = audit(dataset).enforce(request.override_audit)
        supported_stages(dataset)
        return {
            "data_id": request.data_id,
            "config": config.given(),
            "scenario": scenario.model_dump(mode="json", exclude_unset=True) if scenario else None,
            "revisions": _revisions(config, dataset),
            "seed": seed,
            "audit": findings,
            "max_staleness": request.max_staleness
            if request.HasField("max_staleness")
            else site.cluster.jobs.max_staleness,
            "deploy_as": request.deploy_as and checked(request.deploy_as, NAME),
            "own_learner": request.own_learner,
        }

    def waiting(self) -> list[str]:
        return [] if self.terms["own_learner"] else [UNIT]

    def progress(self) -> tuple[int, int, bool]:
        is_ready = self.results.exists(MANIFEST)
        try:
            done, total = self.work.read_json(PROGRESS)
        except NotFound:
            done, total = 0, 1
        return total if is_ready else done, total, is_ready

    def run(self, unit: str, attempt: int) -> bool:
        if unit != UNIT:
            raise Malformed("Its job has no such unit.")
        if self.results.exists(MANIFEST):
            return False
        self._check_same_models()
        terms, staged = self.terms, self.work / f"model-{uuid.uuid4().hex}"
        with Relays(self.job_id, attempt, terms, self.dataset.tables, self.site) as relays:
            fit_model(
                self.dataset,
                self.config,
                terms["seed"],
                terms["audit"],
                staged,
                self.work / "learner",
                scenario=self.scenario,
                open_transport=relays.open if _goes_through_kafka(self.config) else None,
            )
        # Never over a finished model, which may be in use. Another learner has then been first.
        if not self.results.exists(MANIFEST):
            self.results.take(staged, MANIFEST)
        return True

    def warnings_on_repeat(self) -> list[str]:
        name = self.terms["deploy_as"]
        with suppress(NotFound):
            if not name or self.site.storage.names.resolve(name).version == self.model_id:
                return []
        remedy = f"grail cluster deploy {self.job_id} --name {name}"
        return [f"This job had ended already, and '{name}' is not its model. For that, run: {remedy}"]

    def finish(self) -> Ending:
        site, data_id = self.site, self.terms["data_id"]
        warnings = site.storage.inputs.model(self.model_id).manifest.get("warnings", [])
        names = [self.job_id]
        if name := self.terms["deploy_as"]:
            try:
                checked_release(self.model_id, data_id, site)
                names.append(name)
            except InputError as error:
                warnings = [*warnings, f"The model is trained, and was not deployed as '{name}'. {error}"]
        return Ending(warnings, self.model_id, dict.fromkeys(names, Deployment(self.model_id, data_id)))

    def _check_same_models(self) -> None:
        """A learner loads models from its own disk, which the coordinator may not see."""
        now = _revisions(self.config, self.dataset)
        if not self.work.exists(REVISIONS):
            self.work.write_json(REVISIONS, now)
        earlier = self.work.read_json(REVISIONS)
        if changed := [name for name, revision in now.items() if earlier.get(name) not in (None, revision)]:
            raise InputError(
                f"The model '{changed[0]}' has changed since this job began, so it cannot resume. Submit it "
                "again, with another --seed if that finds this job."
            )


def _revisions(config: Config, dataset: Dataset) -> dict[str, str | None]:
    return pretrained_revisions(pretrained_names(config, dataset))


def _goes_through_kafka(config: Config) -> bool:
    """The learner trains any other policy by itself: it has no steps to share, or vLLM cannot swap it in."""
    is_small = not config.model or config.language.weights == "lora"
    return config.trains_network and is_small and config.training.processes == 1
