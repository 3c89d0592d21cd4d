"""`train` as a job. Its one unit fits every stage, and resumes from checkpoints of its own."""

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Annotated, Any, Self

import pandas as pd
from pydantic import NonNegativeInt

from grail.core.errors import GrailError
from grail.core.pretrained import check_permitted
from grail.core.settings import Settings
from grail.core.store import Store
from grail.examples.scenarios import example_files, load_scenarios
from grail.jobs.config import Config
from grail.jobs.fitting import fit_model, supported_stages
from grail.jobs.identity import recipe_revisions
from grail.jobs.job import WORK
from grail.jobs.model import MANIFEST, Model
from grail.jobs.resources import LocalResources, Resources
from grail.jobs.respondents import RespondentRecipe
from grail.jobs.spec import JOBS, AsGiven, JobSpec, Unchecked
from grail.logs.audit import AuditRecord
from grail.logs.whole import audit_whole
from grail.simulation.scenario import Scenario

UNIT = "learn"


class TrainingRequest(Settings):
    """The fields of `TrainingJob` in coordinator.proto, with `config` as an object."""

    data_id: str = ""
    config: dict[str, Any] = {}  # noqa: RUF012
    override_audit: bool = False
    seed: int = 0
    max_staleness: NonNegativeInt | None = None
    deploy_as: str = ""
    own_learner: bool = False


@JOBS.register("training")
class TrainingSpec(JobSpec):
    data_id: str
    config: Annotated[Config, AsGiven]
    scenario: Annotated[Scenario, AsGiven] | None  # the one that `config.rollouts` names
    audit: Annotated[AuditRecord, Unchecked]
    revisions: dict[str, str | None] = {}  # noqa: RUF012  of the pretrained models that it loads
    # Only a cluster reads these three. coordinator.proto explains them.
    max_staleness: int | None = None
    deploy_as: str = ""
    own_learner: bool = False

    @classmethod
    def of(
        cls,
        resources: Resources,
        data_id: str,
        config: Config,
        rollouts: str | Path | None,
        *,
        override_audit: bool,
        **fields: Any,
    ) -> Self:
        """Audits the data set. `rollouts` is the scenario file that `config.rollouts` stands for, if any."""
        dataset = resources.dataset(data_id)
        findings = audit_whole(dataset).enforce(override_audit)
        supported_stages(dataset)
        revisions = recipe_revisions(config, dataset, resources.replies)
        if respondent := RespondentRecipe.chosen(config, dataset):
            revisions["respondent"] = respondent.key()
        return cls(
            data_id=data_id,
            config=config,
            scenario=load_scenarios(rollouts)[0] if rollouts else None,
            audit=findings,
            revisions=revisions,
            **fields,
        )

    @classmethod
    def from_request(cls, request: Mapping[str, Any], resources: Resources) -> Self:
        asked = TrainingRequest.parse(request, "The request")
        config = Config.parse(asked.config, "The settings")
        embeddings = config.embedding_model, config.retrieval.embedding_model
        for name in filter(None, (config.model, *embeddings, config.training.discriminator_model)):
            check_permitted(name)
        rollouts = config.rollouts and resources.file_or_example(config.rollouts, example_files())
        return cls.of(resources, config=config, rollouts=rollouts, **asked.model_dump(exclude={"config"}))

    def parts_identity(self) -> dict[str, Any]:
        return self.model_dump(mode="json", exclude={"audit"}) | {"config": self.config.identity()}

    def plan(self) -> list[str]:
        return [UNIT]

    def run(self, unit: str, scratch: Store) -> pd.DataFrame:
        """The model is too large for a part, so it goes straight to its folder."""
        inputs = self._resources.dataset(self.data_id), self.config, self.seed, self.audit
        with self._resources.training(self._out) as (folder, transport):
            fit_model(
                *inputs, folder, self._work / "learner", scenario=self.scenario, open_transport=transport
            )
        return pd.DataFrame()

    def finish(self, parts: Iterable[pd.DataFrame]) -> Model:
        if not self._out.exists(MANIFEST):
            self._fail(GrailError("The model was deleted before its job had ended. Run the job again."))
        return Model(self._out.location)

    def save(self, results: Model) -> Model:
        self._out.remove(WORK)
        return results

    def run_locally(self, resources: LocalResources, out: Store) -> Model:
        """Stores no part, so that no write can fail once the earlier model has been replaced."""
        job = self._open_locally(resources, out)
        return job.save(job.finish([job.run(UNIT, job._work / UNIT)]))
