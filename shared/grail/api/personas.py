"""Making a bank of personas, and matching participants to it."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from grail.core.errors import GrailError, InputError
from grail.core.lock import locks_out_file
from grail.core.pretrained import digest
from grail.core.protocols import Persona
from grail.core.store import Store
from grail.jobs.job import run_job, work_folder
from grail.jobs.personas import PersonaJob, blank_personas, check_counts, interview_cautions
from grail.lm.backends import open_model, revision_of, side_by_side
from grail.lm.dry_run import DryRunModel
from grail.lm.interface import ModelFacts
from grail.lm.settings import Budget, ModelSettings, ModelSource, model_settings
from grail.logs.tables import TableSource, check_free, write_csv
from grail.personas.bank import GrowingBank, read_bank, write_bank
from grail.personas.categories import MappingSource, read_mapped_pool
from grail.personas.critic import KNOWN_CASES, ModelCritic
from grail.personas.interview import Interview, ModelBinder, read_interview
from grail.personas.matching import Matching, match
from grail.report.results import BankResults, DryRun, Results

# MERGED: What the persona and game functions share in opening language models.
DEFAULT_CRITIC = "HuggingFaceTB/SmolLM2-135M-Instruct"
REDRAWS = 2  # what a dry run's high estimate allows for rejected replies

log = logging.getLogger(__name__)


def critic_settings(source: ModelSource | None) -> ModelSettings:
    return model_settings(source or DEFAULT_CRITIC)


def open_critic(
    settings: ModelSettings, cache: Store | None, budget: Budget
) -> tuple[ModelCritic, list[str]]:
    """The critic, and what its user should know of it."""
    critic = ModelCritic(open_model(settings, cache, budget))
    cautions = []
    if not critic.model.is_tuned:
        cautions.append(f"The critic '{settings.name}' is not instruction-tuned. Give --critic a chat model.")
    if (right := critic.known_cases_right()) < len(KNOWN_CASES):
        cautions.append(
            f"The critic '{settings.name}' judged {right} of {len(KNOWN_CASES)} plain test cases rightly, so "
            "expect only the rules to screen replies. Give --critic a larger instruction-tuned model."
        )
    return critic, cautions


def warn(cautions: Sequence[str]) -> None:
    for caution in cautions:
        log.warning("Warning: %s", caution)


def estimate(rehearsals: Sequence[DryRunModel], scale: float, *, screened: bool) -> DryRun:
    models = [rehearsal.estimate(scale, REDRAWS if screened else 1) for rehearsal in rehearsals]
    costs = [model["cost"] for model in models]
    total = None if None in costs else [sum(end) for end in zip(*costs, strict=True)]
    return DryRun(dry_run=True, models=models, cost=total)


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
    settings = model_settings(model, backend=backend, base_url=base_url)
    recipe = _Recipe(
        settings, critic_settings(critic), read_interview(interview), seed, answer_tokens, attempts
    )
    if dry_run:
        return recipe.estimate(blank_personas(kept, count, seed))
    if len(kept) >= count:
        return BankResults(personas=len(kept), added=0, rejections={}, spent=0.0, warnings=[])
    session = recipe.begin(Path(out), cache, Budget(max_cost))
    bank = GrowingBank(Path(out), kept, session.folder / digest(recipe.request), session.revisions)
    return session.fill(bank.kept, blank_personas(bank.kept, count, seed), bank)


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
    return recipe.begin(Path(out), cache, Budget(max_cost)).fill([], personas)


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
        model, critic = DryRunModel(self.model), DryRunModel(self.critic)
        binder = ModelBinder(model, ModelCritic(critic), self.script, self.answer_tokens, self.attempts)
        some = personas[:: max(len(personas) // 16, 1)]
        job = PersonaJob(binder, some, self.seed, self.model.concurrency)
        for unit in job.plan():
            job.run(unit)
        return estimate([model, critic], len(personas) / max(len(some), 1), screened=bool(self.attempts))

    @property
    def request(self) -> dict[str, Any]:
        return {
            "models": [self.model.identity, self.critic.identity],
            "script": self.script.model_dump(),
            "draws": [self.seed, self.answer_tokens, self.attempts],
        }

    def begin(self, out: Path, cache: str | Path | None, budget: Budget) -> "_Session":
        folder = Store(out.with_name(f"{out.name}.work"))
        replies = Store(cache) if cache else folder / "replies"
        telling, judging = (revision_of(one, replies, budget) for one in (self.model, self.critic))
        teller, judge = side_by_side(self.model, self.critic)
        model = open_model(teller, telling.replies, budget)
        critic, cautions = open_critic(judge, judging.replies, budget)
        if self.attempts:
            cautions += interview_cautions(ModelFacts.of(model, self.model.backend))
        warn(cautions)
        revisions = [telling.identity(), judging.identity()]
        work = work_folder(folder, self.request | {"revisions": revisions})
        binder = ModelBinder(model, critic, self.script, self.answer_tokens, self.attempts, work / "answers")
        return _Session(self, binder, revisions, out, folder, work, budget, cautions)


@dataclass(frozen=True)
class _Session:
    """A recipe with its models open, and the folder beside `out` that holds its unfinished work."""

    recipe: _Recipe
    binder: ModelBinder
    revisions: list[str]
    out: Path
    folder: Store
    work: Store
    budget: Budget
    cautions: list[str]

    def fill(self, kept: list[Persona], wanted: list[Persona], bank: GrowingBank | None = None) -> Results:
        out, recipe = self.out, self.recipe
        # A whole earlier bank is not given up for part of a new one.
        replaces = not kept and out.exists() and out.stat().st_size > 0
        job = PersonaJob(self.binder, wanted, recipe.seed, recipe.model.concurrency)
        if bank and not replaces:
            with bank:
                made = run_job(job, self.work, on_part=lambda part: bank.add(job.finish([part]).personas))
        else:
            made = run_job(job, self.work)
        warn(late := made.cautions(self.binder.model.samples))
        is_written = bool(made.personas) and not (made.failed and replaces)
        if is_written:
            write_bank(out, [*kept, *made.personas])
        if made.failed:
            self.work.remove("")  # a server's replies stay, so that the next try pays only for what is new
            fate = f"were added to {out}" if is_written else f"were made, and {out} is left as it was"
            raise GrailError(made.shortfall(recipe.attempts, fate))
        self.folder.remove("")
        return BankResults(
            personas=len(kept) + len(made.personas),
            added=len(made.personas),
            rejections=dict(made.rejections.most_common()),
            spent=self.budget.spent,
            warnings=[*self.cautions, *late],
        )
