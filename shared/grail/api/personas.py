"""Making a bank of personas, and matching participants to it."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from grail.api.models import critic_settings, estimate, open_critic, warn
from grail.core.errors import GrailError, InputError
from grail.core.lock import locks_out_file
from grail.core.personas import Persona
from grail.core.store import Store
from grail.jobs.job import run_job, work_folder
from grail.jobs.personas import PersonaJob, blank_personas, check_counts, interview_cautions
from grail.lm.backends import open_model
from grail.lm.interface import ModelFacts
from grail.lm.rehearsal import Rehearsal
from grail.lm.settings import ModelSettings, ModelSource, model_settings
from grail.lm.spending import Budget
from grail.logs.export import check_free, write_csv
from grail.logs.tables import TableSource
from grail.persona.bank import read_bank, write_bank
from grail.persona.binder import ModelBinder
from grail.persona.critic import ModelCritic
from grail.persona.interview import Interview, read_interview
from grail.persona.mapping import MappingSource, read_mapped_pool
from grail.persona.matching import Matching, match
from grail.report.results import BankResults, Results


@locks_out_file
def generate_personas(
    *,
    model: ModelSource,
    count: int,
    out: str | Path,
    critic: ModelSource | None = None,
    interview: str | Path | None = None,
    answer_tokens: int = 200,
    attempts: int = 8,
    backend: str | None = None,
    base_url: str | None = None,
    cache: str | Path | None = None,
    max_cost: float | None = None,
    dry_run: bool = False,
    seed: int = 0,
    overwrite: bool = False,
) -> Results:
    """Brings the bank at `out` up to `count` personas. Those that it already holds are kept."""
    check_counts(count, answer_tokens, attempts)
    check_free(out, overwrite=True)
    kept = read_bank(out) if Path(out).exists() and not overwrite else []
    blanks = blank_personas(kept, count, seed)
    settings = model_settings(model, backend=backend, base_url=base_url)
    recipe = _Recipe(
        settings, critic_settings(critic), read_interview(interview), seed, answer_tokens, attempts
    )
    if dry_run:
        return recipe.estimate(blanks)
    return recipe.fill(Path(out), kept, blanks, cache, Budget(max_cost))


@locks_out_file
def survey_personas(
    bank: str | Path,
    *,
    model: ModelSource,
    out: str | Path,
    critic: ModelSource | None = None,
    interview: str | Path | None = None,
    backend: str | None = None,
    base_url: str | None = None,
    cache: str | Path | None = None,
    max_cost: float | None = None,
    dry_run: bool = False,
    seed: int = 0,
    overwrite: bool = False,
) -> Results:
    """Writes a copy of the bank in which each persona also has the traits that it lacked."""
    if not dry_run:
        check_free(out, overwrite=overwrite)
    personas = read_bank(bank)
    if not personas:
        raise InputError(f"{bank} holds no personas. Check the path.")
    settings = model_settings(model, backend=backend, base_url=base_url)
    recipe = _Recipe(settings, critic_settings(critic), read_interview(interview), seed)
    if dry_run:
        return recipe.estimate(personas)
    return recipe.fill(Path(out), [], personas, cache, Budget(max_cost))


@locks_out_file
def match_personas(
    pool: TableSource,
    bank: str | Path,
    *,
    out: str | Path | None = None,
    mapping: MappingSource = None,
    overwrite: bool = False,
) -> Matching:
    """Gives each person a persona of their own, with the greatest total weight. `out` gets `.pairs`."""
    if out is not None:
        check_free(out, overwrite=overwrite)
    matching = match([read_mapped_pool(pool, mapping)], read_bank(bank))
    warn(matching.cautions)
    if out is not None:
        write_csv(matching.pairs, out)
    return matching


@dataclass(frozen=True)
class _Recipe:
    model: ModelSettings
    critic: ModelSettings
    script: Interview
    seed: int
    answer_tokens: int = 0
    attempts: int = 0

    def estimate(self, personas: Sequence[Persona]) -> Results:
        model, critic = Rehearsal(self.model), Rehearsal(self.critic)
        binder = ModelBinder(model, ModelCritic(critic), self.script, self.answer_tokens, self.attempts)
        some = personas[:: max(len(personas) // 16, 1)]
        job = PersonaJob(binder, some, self.seed, self.model.concurrency)
        for unit in job.plan():
            job.run(unit)
        return estimate([model, critic], len(personas) / max(len(some), 1), screened=bool(self.attempts))

    def fill(
        self, out: Path, kept: list[Persona], wanted: list[Persona], cache: str | Path | None, budget: Budget
    ) -> Results:
        if not wanted:
            return BankResults(personas=len(kept), added=0, rejections={}, spent=0.0, warnings=[])
        folder = Store(out.with_name(f"{out.name}.work"))
        request = {
            "models": [self.model.identity, self.critic.identity],
            "script": self.script.model_dump(),
            "draws": [self.seed, self.answer_tokens, self.attempts],
        }
        work, replies = work_folder(folder, request), Store(cache) if cache else folder / "replies"
        model = open_model(self.model, replies, budget)
        critic, cautions = open_critic(self.critic, replies, budget)
        if self.attempts:
            cautions += interview_cautions(ModelFacts.of(model, self.model.backend))
        warn(cautions)
        binder = ModelBinder(model, critic, self.script, self.answer_tokens, self.attempts)
        made = run_job(PersonaJob(binder, wanted, self.seed, self.model.concurrency), work)
        warn(late := made.cautions(model.samples))
        # A whole earlier bank is not given up for part of a new one.
        replaces = not kept and out.exists() and out.stat().st_size > 0
        is_written = bool(made.personas) and not (made.failed and replaces)
        if is_written:
            write_bank(out, [*kept, *made.personas])
        if made.failed:
            work.remove("")  # a server's replies stay, so that the next try pays only for what is new
            fate = f"were added to {out}" if is_written else f"were made, and {out} is left as it was"
            raise GrailError(made.shortfall(self.attempts, fate))
        Store(out.parent).remove(f"{out.name}.work")
        return BankResults(
            personas=len(kept) + len(made.personas),
            added=len(made.personas),
            rejections=dict(made.rejections.most_common()),
            spent=budget.spent,
            warnings=[*cautions, *late],
        )
