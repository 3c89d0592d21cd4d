"""`personas generate` as a cluster's job."""

from grail.core.errors import GrailError
from grail.core.protocols import Persona
from grail.jobs.job import FORMAT_VERSION, RESULTS
from grail.jobs.personas import PersonaJob, blank_personas, check_counts, interview_cautions
from grail.personas.bank import bank_bytes, read_bank
from grail.personas.interview import Interview, ModelBinder, read_interview
from grail.v1.coordinator_pb2 import PersonasJob
from grail_services.jobs.order import Connections, Ending, OrderOfJobs, Terms
from grail_services.jobs.revisions import check_unchanged, served_revisions
from grail_services.wire.language import read_facts

BANK = "personas.jsonl"


class PersonasOrder(OrderOfJobs):
    def __init__(self, job_id: str, terms: Terms, site: Connections) -> None:
        super().__init__(job_id, terms, site)
        self._kept: list[Persona] = []
        with site.files() as files:
            if bank := files.uploaded(terms["bank_id"]):
                self._kept = read_bank(bank)
        script = Interview.parse(terms["interview"], "The interview")
        binder = site.client.binder(script, **terms["limits"], version=terms["model_version"])
        blanks = blank_personas(self._kept, terms["count"], terms["seed"])
        self.jobs = {"personas": PersonaJob(binder, blanks, terms["seed"], terms["concurrency"])}

    @classmethod
    def accept(cls, request: PersonasJob, seed: int, site: Connections) -> Terms:
        limits = {
            name: getattr(request if request.HasField(name) else ModelBinder, name)
            for name in ("answer_tokens", "attempts")
        }
        check_counts(request.count, **limits)
        with site.files() as files:
            script = read_interview(files.uploaded(request.interview_id))
        binder = site.client.binder().describe()
        return {
            "count": request.count,
            "bank_id": request.bank_id,
            "interview": script.model_dump(),
            "limits": limits,
            "seed": seed,
            "concurrency": binder.concurrency,
            "model_version": binder.models.model_version,
            "served": served_revisions(binder.models, site),
            "samples": binder.models.model.samples,
            "warnings": [*binder.models.warnings, *interview_cautions(read_facts(binder.models.model))],
        }

    def finish(self) -> Ending:
        """Personas that failed are a warning: the others are worth having, and a rerun draws the same."""
        if self.terms.get("served"):
            check_unchanged(self, served_revisions(self.site.client.binder().describe().models, self.site))
        made, terms = self.finished()["personas"], self.terms
        shortfall = [made.shortfall(terms["limits"]["attempts"], "are in the bank")] if made.failed else []
        if made.failed and not made.personas:
            self.work.remove("")  # or a mended server would never be asked again
            raise GrailError(shortfall[0])
        late = [*made.cautions(terms["samples"]), *shortfall]
        self.results.write_bytes(BANK, bank_bytes([*self._kept, *made.personas]))
        summary = {
            "format_version": FORMAT_VERSION,
            "personas": len(self._kept) + len(made.personas),
            "added": len(made.personas),
            "rejections": dict(made.rejections.most_common()),
            "warnings": [*terms["warnings"], *late],
        }
        self.results.write_json(RESULTS, summary)
        return Ending(late)
