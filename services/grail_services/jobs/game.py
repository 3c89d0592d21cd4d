"""`game` as a cluster's job."""

from dataclasses import asdict

import pydantic

from grail.examples.studies import built_in_studies
from grail.jobs.study import prepare_game, publish_game
from grail.lm.interface import ModelFacts
from grail.studies.play import Game, GameJob
from grail.studies.report import NoValidAnswer, game_cautions, game_results
from grail.v1 import coordinator_pb2
from grail_services.jobs.order import DRAWING, Connections, Ending, OrderOfJobs, Terms
from grail_services.jobs.revisions import check_unchanged, served_revisions
from grail_services.wire.language import read_facts

PLAYING = pydantic.TypeAdapter(Game)


class GameOrder(OrderOfJobs):
    def __init__(self, job_id: str, terms: Terms, site: Connections) -> None:
        super().__init__(job_id, terms, site)
        self._playing = playing = PLAYING.validate_python(terms["playing"])
        simulator = site.client.simulator(version=terms["model_version"])
        self.jobs = {"game": GameJob(simulator, playing)}

    @classmethod
    def accept(cls, request: coordinator_pb2.GameJob, seed: int, site: Connections) -> Terms:
        with site.files() as files:
            playing = prepare_game(
                files.uploaded_or(built_in_studies(), request.study),
                method=request.methods,
                pool=files.uploaded(request.pool_id),
                personas=files.uploaded(request.bank_id),
                people=request.people if request.HasField("people") else None,
                mapping=files.uploaded(request.mapping_id),
                versus=files.uploaded_or(built_in_studies(), request.versus) if request.versus else None,
                versus_pool=files.uploaded(request.versus_pool_id),
                seed=seed,
                grounding=not request.no_grounding,
                consistency=not request.no_consistency,
                ablation=request.ablation,
                sensitivity=request.sensitivity,
            )
        models = site.client.simulator().describe(with_critic=playing.needs_critic)
        facts = read_facts(models.model)
        return {
            "playing": PLAYING.dump_python(playing, mode="json"),
            "model_version": models.model_version,
            "served": served_revisions(models, site),
            "model": asdict(facts),
            "critic": models.critic or None,
            "warnings": [*models.warnings, *game_cautions(playing, facts)],
        }

    def finish(self) -> Ending:
        if self.terms.get("served"):
            models = self.site.client.simulator().describe(with_critic=self._playing.needs_critic)
            check_unchanged(self, served_revisions(models, self.site))
        table, terms = self.finished()["game"], self.terms
        try:
            results = game_results(
                self._playing, table, ModelFacts(**terms["model"]), terms["critic"], terms["warnings"], 0.0
            )
        except NoValidAnswer:
            self.work.remove("")
            raise
        with DRAWING:
            publish_game(self.results, table, results)
        return Ending(results["warnings"][len(terms["warnings"]) :])
