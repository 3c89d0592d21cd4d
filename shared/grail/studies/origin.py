"""Where simulated answers come from: what model, which real answers, and what it could not see."""

from dataclasses import dataclass, field

from typing_extensions import TypedDict  # which pydantic can store

FITTED = "fitted"  # in place of a language model's backend


class HeldOutScores(TypedDict):
    """How a fitted model did in `grail run`, beside a baseline."""

    by: str  # what was held out
    people: int
    log_loss: float
    baseline: str
    baseline_log_loss: float


class FittedFacts(TypedDict):
    """What a report says of a fitted model."""

    family: str
    reads_text: bool
    data: str  # the name of what it was fitted to
    synthetic: bool
    audit_overridden: bool
    scores: HeldOutScores | None


class RealAnswers(TypedDict):
    """The data set that a model was fitted to, or that its prompts drew on."""

    questions: list[str]
    fingerprint: str


class Unseen(TypedDict):
    """A condition or trait that a fitted model cannot use: in a study, at one level of one question."""

    kind: str
    name: str
    question: str | None
    level: str | None


@dataclass(frozen=True)
class Origin:
    """What simulated answers owe to real ones. A plain persona's owe nothing."""

    respondent: FittedFacts | None = None
    real_answers: RealAnswers | None = None
    unknown: list[Unseen] = field(default_factory=list)

    @property
    def reads_text(self) -> bool:
        return self.respondent is None or self.respondent["reads_text"]

    @property
    def checked(self) -> str:
        """Says whether anyone has compared the answers with people's."""
        unchecked = (
            "Nobody has checked this simulation against people's answers. Until 'grail validate' has, it "
            "is no guide to what people will do."
        )
        if (fitted := self.respondent) is None:
            return f"These are a language model's answers. {unchecked}"
        kind = "made-up" if fitted["synthetic"] else "real"
        source = f"The model was fitted to {kind} answers, in {fitted['data']}."
        if (held := fitted["scores"]) is None:
            return f"{source} It was never scored on held-out people, as 'grail run' would do. {unchecked}"
        verdict = "lower, and so better" if held["log_loss"] < held["baseline_log_loss"] else "no lower"
        return (
            f"{source} On held-out answers there, by {held['people']:,} people, its log-loss was "
            f"{held['log_loss']:.3f}, against {held['baseline_log_loss']:.3f} for the baseline "
            f"'{held['baseline']}': {verdict}. That was for single answers, given real ones. {unchecked}"
        )
