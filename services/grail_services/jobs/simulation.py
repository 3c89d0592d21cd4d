"""`simulate` as a cluster's job."""

import pandas as pd

from grail.core.errors import InputError, Unsupported
from grail.examples.scenarios import example_files, load_scenarios
from grail.jobs.job import publish
from grail.jobs.rollouts import Stages, outcome_model
from grail.jobs.simulate import BATCH_SIZE, Simulating, default_scenarios
from grail.logs.audit import audit
from grail.logs.dataset import load_dataset
from grail.simulation.report import simulation_report
from grail.simulation.scenario import Scenario
from grail.v1.coordinator_pb2 import SimulationJob
from grail.v1.events_pb2 import RolloutBatch
from grail_services.bus.topics import ROLLOUTS
from grail_services.jobs.order import DRAWING, Connections, Ending, OrderOfJobs, Terms
from grail_services.jobs.revisions import check_unchanged, policy_revisions
from grail_services.monitoring import metrics
from grail_services.storage.ids import DATA
from grail_services.wire.rollouts import rollout_batches

LANGUAGE_BATCH = 32  # people in a unit
MOST_UNITS = 200_000


class SimulationOrder(OrderOfJobs):
    def __init__(self, job_id: str, terms: Terms, site: Connections) -> None:
        super().__init__(job_id, terms, site)
        model, client = site.storage.inputs.model(terms["model_version"]), site.client
        dataset = load_dataset(site.storage.inputs.folder(terms["data_id"], DATA))
        target = terms["model_version"], terms["data_id"], dataset.tables
        policy = client.policy(*target)
        policy.batch_size = LANGUAGE_BATCH if model.manifest["backbone"] else None
        stages = Stages(
            policy,
            [client.policy(*target, refit=index) for index in range(model.manifest["refits"])],
            client.policy(*target, baseline="position"),
            client.predictor(*target) if outcome_model(model) else None,
            model.manifest["can_decline"],
            client.retriever(*target),
        )
        scenarios = [Scenario.parse(one, "A scenario") for one in terms["scenarios"]]
        scenarios = scenarios or load_scenarios(example_files()[default_scenarios(model, dataset)])
        self._draft = self.work / "draft"
        self._whole = Simulating(model, stages, dataset, scenarios, self._draft, **terms["size"])
        self.jobs = self._whole.jobs

    @classmethod
    def accept(cls, request: SimulationJob, seed: int, site: Connections) -> Terms:
        # These load PyTorch, and only the coordinator accepts jobs.
        from grail.jobs.identity import embedding_revisions
        from grail.jobs.scenarios import chosen_scenarios
        from grail_services.jobs.deploying import finished_model

        release, model = finished_model(request.model, request.data_id, site)
        model.folder("policy")
        with site.files() as files:
            scenarios = chosen_scenarios(
                [files.uploaded_or(example_files(), one) for one in request.scenarios]
            )
        if any(scenario.retriever == "custom" for scenario in scenarios):
            raise Unsupported(
                "A cluster runs no code of yours, so no custom retriever. Use 'grail simulate'."
            )
        size = {
            name: getattr(request, name) if request.HasField(name) else None
            for name in ("people", "batch_size")
        }
        batch_size = request.batch_size or (LANGUAGE_BATCH if model.manifest["backbone"] else BATCH_SIZE)
        if request.people // batch_size > MOST_UNITS:
            raise InputError(
                f"That is more than {MOST_UNITS:,} units. Lower --people, or raise --batch-size."
            )
        dataset = load_dataset(site.storage.inputs.folder(release.data_id, DATA))
        return {
            "audit": audit(dataset).enforce(request.override_audit),
            "served": policy_revisions(release.version, release.data_id, site),
            "embeddings": embedding_revisions(model, dataset),
            "model_version": release.version,
            "data_id": release.data_id,
            "scenarios": [scenario.model_dump(mode="json", exclude_unset=True) for scenario in scenarios],
            "size": size | {"seed": seed},
        }

    def stream(self, unit: str, part: pd.DataFrame) -> None:
        if not unit.startswith("scenarios/"):
            return
        batches = [
            RolloutBatch(
                job_id=self.job_id,
                model_version=self.terms["model_version"],
                scenario=steps["scenario"][0].as_py(),
                rollouts=rollouts,
            )
            for steps in self._whole.simulation.steps(part)
            for rollouts in rollout_batches(steps)
        ]
        for number, batch in enumerate(batches):
            batch.batch_id = f"{self.job_id}/{unit}/{number}"
        self.site.bus.send(ROLLOUTS, [(batch.batch_id, batch) for batch in batches])
        metrics.ROLLOUTS.inc(sum(len(batch.rollouts) for batch in batches))

    def finish(self) -> Ending:
        check_unchanged(self, policy_revisions(self.terms["model_version"], self.terms["data_id"], self.site))
        results = self._whole.results(self.finished(), self.terms["audit"])
        with DRAWING:
            publish(self.results, results, simulation_report(results), self._draft)
        return Ending(results["unseen"]["notes"])
