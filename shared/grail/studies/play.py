"""Playing trials on a language model."""

import itertools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from grail.core.protocols import Critic, exchange
from grail.core.randomness import derive_seed
from grail.lm.answers import LETTER_OPENING, LETTERS, continuation, draw_replies, lettered, shares
from grail.lm.interface import LanguageModel
from grail.studies.design import Decisions, Participant, Presentation
from grail.studies.study import Question, Study, fill, wording

# MERGED: Telling a model who it is.
QUESTIONS = {
    "age": "How old are you?",
    "race": "What is your race or ethnicity?",
    "education": "How far did you go in school?",
    "income": "What does your household earn in a year?",
    "party": "Which political party do you identify with?",
}
NOUNS = {"race": "race or ethnicity", "income": "household income", "party": "political affiliation"}


def introduction(method: str, participant: Participant) -> str:
    """`deepbind` is `qa` after a backstory, so the difference between the two is the backstory's effect."""
    if method in ("bio", "portray"):
        return description(participant.traits, first_person=method == "bio")
    transcript = participant.backstory.strip() if method == "deepbind" else ""
    for trait, value in participant.traits.items():
        transcript = exchange(transcript, QUESTIONS.get(trait, f"What is your {_noun(trait)}?"), value)
    return transcript


def description(traits: Mapping[str, str], *, first_person: bool) -> str:
    am, my = ("I am", "My") if first_person else ("You are", "Your")
    sentences = []
    for trait, value in traits.items():
        if trait == "age":
            sentences.append(f"{am} {value} years old.")
        elif trait == "party" and value in ("Democrat", "Republican"):
            sentences.append(f"{am} a {value}.")
        else:
            sentences.append(f"{my} {_noun(trait)} is {value}.")
    return " ".join(sentences)


def _noun(trait: str) -> str:
    return NOUNS.get(trait, trait.replace("_", " "))


# MERGED: The text of a trial. What varies least comes first, so that trials share it.
@dataclass(frozen=True)
class Asked:
    text: str
    opening: str
    answers: list[str]  # how each of the question's values is given, in the question's own order


def preamble(study: Study, trial: Presentation) -> str:
    person, variant = trial.participant, trial.variant
    transcript = introduction(variant.method, person)
    if variant.study_year is not None:
        transcript = exchange(transcript, "Which year are we in?", str(variant.study_year))
    return reminded(transcript, study, trial)


def reminded(transcript: str, study: Study, trial: Presentation) -> str:
    """Consistency filtering restates the traits that the study is about, or else all of them."""
    traits = trial.participant.traits
    if not (trial.variant.consistency and traits):
        return transcript
    identity = {name: traits[name] for name in study.traits} or traits
    return exchange(transcript, "Remind me who you are.", description(identity, first_person=True))


def ask(study: Study, question: Question, trial: Presentation, *, instructed: bool) -> Asked:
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


REPLY_TOKENS = 64
ATTEMPTS = 8


@dataclass
class _Session:
    study: Study
    trial: Presentation
    transcript: str
    decisions: Decisions
    instructed: bool = False


@dataclass(frozen=True)
class _Item:
    session: _Session
    question: Question
    transcript: str
    asked: Asked
    seed: int


@dataclass(frozen=True)
class ModelSimulator:
    """A free-text reply stays in the transcript. A closed answer is a distribution, and so cannot."""

    model: LanguageModel
    critic: Critic | None = None

    def play(
        self, studies: Mapping[str, Study], trials: Sequence[Presentation], seed: int
    ) -> list[Decisions]:
        sessions = []
        for trial in trials:
            study = studies[trial.variant.study_framing]
            sessions.append(_Session(study, trial, preamble(study, trial), Decisions()))
        closed: list[_Item] = []
        for questions in itertools.zip_longest(*(session.study.questions for session in sessions)):
            items = [_item(*pair, seed) for pair in zip(sessions, questions, strict=True) if pair[1]]
            closed += [item for item in items if not item.question.free_text]
            spoken = [item for item in items if item.question.free_text]
            self._speak([item for item in spoken if item.session.trial.variant.consistency], self.critic)
            self._speak([item for item in spoken if not item.session.trial.variant.consistency], None)
        for numeric in (True, False):
            if items := [item for item in closed if item.question.is_numeric == numeric]:
                self._decide(items, numeric)
        return [session.decisions for session in sessions]

    def _speak(self, items: Sequence[_Item], critic: Critic | None) -> None:
        asked, seeds = [(item.transcript, item.asked.text) for item in items], [item.seed for item in items]
        replies = draw_replies(self.model, critic, asked, seeds, max_tokens=REPLY_TOKENS, attempts=ATTEMPTS)
        for item, reply in zip(items, replies, strict=True):
            session = item.session
            session.decisions.replies[item.question.name] = reply.text
            session.decisions.rejections[item.question.name] = dict(reply.rejections)
            if reply.text:
                transcript = exchange(item.transcript, item.asked.text, reply.text)
                session.transcript = reminded(transcript, session.study, session.trial)
                session.instructed |= item.question.instructions is None

    def _decide(self, items: Sequence[_Item], numeric: bool) -> None:
        prompts = [
            continuation(self.model, exchange(i.transcript, i.asked.text), i.asked.opening) for i in items
        ]
        answers, seeds = [item.asked.answers for item in items], [item.seed for item in items]
        table = shares(self.model, prompts, answers, seeds, whole_numbers=numeric)
        for item, masses in zip(items, table, strict=True):
            item.session.decisions.masses[item.question.name] = masses[: len(item.asked.answers)]


def _item(session: _Session, question: Question, seed: int) -> _Item:
    trial = session.trial
    asked = ask(session.study, question, trial, instructed=session.instructed)
    key = derive_seed(
        seed, trial.participant.person_id, repr(trial.variant), *trial.condition.values(), question.name
    )
    return _Item(session, question, session.transcript, asked, key)
