"""A persona on a language model: the transcript that binds it, and reading its answers."""

import itertools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import NamedTuple

from grail.core.protocols import Critic, exchange
from grail.lm.answers import continuation, draw_replies, shares
from grail.lm.interface import LanguageModel
from grail.studies.play import Decisions, Participant, Presentation
from grail.studies.questions import Decision, Fill, Prompt, StudyQuestion
from grail.studies.study import Study, fill, wording

REPLY_TOKENS, ATTEMPTS = 64, 8  # for an open question
TRAIT_QUESTIONS = {
    "age": "How old are you?",
    "race": "What is your race or ethnicity?",
    "education": "How far did you go in school?",
    "income": "What does your household earn in a year?",
    "party": "Which political party do you identify with?",
}
NOUNS = {"race": "race or ethnicity", "income": "household income", "party": "political affiliation"}


@dataclass
class _Interview:
    """A presentation in progress. What varies least comes first in its transcript, so prompts share it."""

    study: Study
    presentation: Presentation
    transcript: str = ""
    decisions: Decisions = field(default_factory=dict)
    instructed: bool = False  # whether the transcript holds the study's instructions

    def __post_init__(self) -> None:
        self.transcript = introduction(self.presentation.variant.method, self.presentation.participant)
        self.ground()
        self.remind()

    def ground(self) -> None:
        """Temporal grounding has the persona state the study's year."""
        if (year := self.presentation.variant.study_year) is not None:
            self.transcript = exchange(self.transcript, "Which year are we in?", str(year))

    def remind(self) -> None:
        """Consistency filtering restates the traits that the study is about, or else all of them."""
        traits = self.presentation.participant.traits
        if self.presentation.variant.consistency and traits:
            identity = description({name: traits[name] for name in self.study.traits} or traits, True)
            self.transcript = exchange(self.transcript, "Remind me who you are.", identity)

    def ask(self, question: StudyQuestion, seed: int) -> "_Asked":
        prompt = worded(self.study, question, self.presentation, instructed=self.instructed)
        is_recalled = self.presentation.variant.method == "answers"
        recalled = self.presentation.participant.recalled.get(question.name) if is_recalled else None
        transcript = "\n\n".join(filter(None, [self.transcript, recalled]))
        return _Asked(self, question, transcript, prompt, self.presentation.seed(seed, question.name))


class _Asked(NamedTuple):
    interview: _Interview
    question: StudyQuestion
    transcript: str
    prompt: Prompt
    seed: int


@dataclass(frozen=True)
class ModelSimulator:
    """Personas on a language model. A reply stays in the transcript. A distribution cannot."""

    model: LanguageModel
    critic: Critic | None = None

    def play(
        self, studies: Mapping[str, Study], presentations: Sequence[Presentation], seed: int
    ) -> list[Decisions]:
        """Asks the open questions in turn, and then scores all the closed ones together."""
        interviews = [_Interview(studies[one.variant.study_framing], one) for one in presentations]
        closed: list[_Asked] = []
        for questions in itertools.zip_longest(*(interview.study.questions for interview in interviews)):
            asked = [
                one.ask(question, seed)
                for one, question in zip(interviews, questions, strict=True)
                if question
            ]
            closed += [one for one in asked if one.prompt.labels]
            spoken = [one for one in asked if not one.prompt.labels]
            self._speak(
                [one for one in spoken if one.interview.presentation.variant.consistency], self.critic
            )
            self._speak([one for one in spoken if not one.interview.presentation.variant.consistency], None)
        for whole_numbers in (True, False):
            if asked := [one for one in closed if one.prompt.whole_numbers == whole_numbers]:
                self._decide(asked, whole_numbers)
        return [interview.decisions for interview in interviews]

    def _speak(self, asked: Sequence[_Asked], critic: Critic | None) -> None:
        """Draws replies to open questions, until `critic` accepts them, and adds them to the transcripts."""
        turns, seeds = [(one.transcript, one.prompt.text) for one in asked], [one.seed for one in asked]
        replies = draw_replies(self.model, critic, turns, seeds, max_tokens=REPLY_TOKENS, attempts=ATTEMPTS)
        for (interview, question, _, prompt, _), reply in zip(asked, replies, strict=True):
            interview.decisions[question.name] = Decision(reply=reply.text, rejections=dict(reply.rejections))
            if reply.text:
                interview.transcript = exchange(interview.transcript, prompt.text, reply.text)
                interview.remind()
                interview.instructed |= question.instructions is None

    def _decide(self, asked: Sequence[_Asked], whole_numbers: bool) -> None:
        """Reads the whole distribution of the answers to closed questions."""
        prompts = [
            continuation(self.model, exchange(one.transcript, one.prompt.text), one.prompt.opening)
            for one in asked
        ]
        labels, seeds = [one.prompt.labels for one in asked], [one.seed for one in asked]
        table = shares(self.model, prompts, labels, seeds, whole_numbers=whole_numbers)
        for one, masses in zip(asked, table, strict=True):
            one.interview.decisions[one.question.name] = Decision(masses[: len(one.prompt.labels)])


def worded(
    study: Study, question: StudyQuestion, presentation: Presentation, *, instructed: bool = False
) -> Prompt:
    """The question with this person's traits and condition, after its instructions unless `instructed`."""
    variant, filled = presentation.variant, filler(study, presentation)
    general = "" if instructed else wording(study.instructions, study.paraphrases, variant.paraphrase)
    text = wording(question.text, question.paraphrases, variant.paraphrase)
    prompt = question.prompt(text, filled, variant.scale == "reversed")
    return replace(prompt, text=f"{filled(question.instructions or general)}\n{prompt.text}".lstrip("\n"))


def filler(study: Study, presentation: Presentation) -> Fill:
    traits, levels = presentation.participant.traits, presentation.condition.items()
    return partial(
        fill, values=traits | {name: fill(study.factors[name].levels[one], traits) for name, one in levels}
    )


def introduction(method: str, participant: Participant) -> str:
    """Tells a model who it is. `deepbind` is `qa` after a backstory, so only the backstory differs."""
    if method in ("bio", "portray"):
        return description(participant.traits, first_person=method == "bio")
    transcript = participant.backstory.strip() if method == "deepbind" else ""
    for trait, value in participant.traits.items():
        transcript = exchange(transcript, TRAIT_QUESTIONS.get(trait, f"What is your {_noun(trait)}?"), value)
    return transcript


def description(traits: Mapping[str, str], first_person: bool) -> str:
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
