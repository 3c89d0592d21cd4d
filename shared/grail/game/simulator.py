"""Playing trials on a language model."""

import itertools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from grail.core.games import Decisions, Trial
from grail.core.personas import Critic, exchange
from grail.core.randomness import derive_seed
from grail.core.study import Question, Study
from grail.game.prompts import Asked, ask, preamble, reminded
from grail.lm.answers import continuation, shares
from grail.lm.interface import LanguageModel
from grail.lm.screening import draw_replies

REPLY_TOKENS = 64
ATTEMPTS = 8


@dataclass
class _Session:
    study: Study
    trial: Trial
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

    def play(self, studies: Mapping[str, Study], trials: Sequence[Trial], seed: int) -> list[Decisions]:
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
