"""The text of a trial. What varies least comes first, so that trials share it."""

from dataclasses import dataclass

from grail.core.games import Trial
from grail.core.personas import exchange
from grail.core.study import Question, Study, wording
from grail.core.templates import fill
from grail.game.binding import description, introduction
from grail.lm.answers import LETTER_OPENING, LETTERS, lettered


@dataclass(frozen=True)
class Asked:
    text: str
    opening: str
    answers: list[str]  # how each of the question's values is given, in the question's own order


def preamble(study: Study, trial: Trial) -> str:
    person, variant = trial.participant, trial.variant
    transcript = introduction(variant.method, person)
    if variant.study_year is not None:
        transcript = exchange(transcript, "Which year are we in?", str(variant.study_year))
    return reminded(transcript, study, trial)


def reminded(transcript: str, study: Study, trial: Trial) -> str:
    """Consistency filtering restates the traits that the study is about, or else all of them."""
    traits = trial.participant.traits
    if not (trial.variant.consistency and traits):
        return transcript
    identity = {name: traits[name] for name in study.traits} or traits
    return exchange(transcript, "Remind me who you are.", description(identity, first_person=True))


def ask(study: Study, question: Question, trial: Trial, *, instructed: bool) -> Asked:
    """`instructed` says that the transcript already holds the study's instructions."""
    variant = trial.variant
    backwards = variant.scale == "reversed"
    general = "" if instructed else wording(study.instructions, study.paraphrases, variant.paraphrase)
    text = wording(question.text, question.paraphrases, variant.paraphrase)
    start = question.answer_start
    if backwards and question.reversed_text:
        text, start = question.reversed_text, question.reversed_answer_start
    traits = trial.participant.traits
    words = traits | {
        name: fill(study.factors[name].levels[level], traits) for name, level in trial.condition.items()
    }
    parts = [fill(part, words) for part in (question.instructions or general, text)]
    text = "\n".join(filter(None, parts))
    if question.free_text:
        return Asked(text, "Answer:", [])
    step = -1 if backwards else 1
    if not question.is_numeric:
        letters = list(LETTERS[: len(question.options)])
        options = [fill(option, words) for option in question.options]
        return Asked(f"{text}\n{lettered(options[::step])}", LETTER_OPENING, letters[::step])
    opening = f"Answer: {fill(start, words)}".rstrip()
    space = "" if opening[-1] in "$€£¥(" else " "
    mirrored = backwards and bool(question.reversed_text or question.low)
    answers = [f"{space}{value}" for value in question.values[:: -1 if mirrored else 1]]
    return Asked(f"{text} {fill(_scale(question, backwards), words)}", opening, answers)


def _scale(question: Question, backwards: bool) -> str:
    """Reversed, the ends swap their meanings. With no meanings, the numbers are only named from the top."""
    first, last = str(question.min), str(question.max)
    if question.low:
        low, high = (question.high, question.low) if backwards else (question.low, question.high)
        first, last = f"{first} ({low})", f"{last} ({high})"
    elif backwards and not question.reversed_text:
        first, last = last, first
    return f"Give a whole number from {first} to {last}."
