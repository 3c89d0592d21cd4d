"""The sampled policy of the GRAIL paper: a language model thinks aloud, then answers."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Literal

import numpy as np
import pandas as pd
from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt

from grail.core.limits import SMALLEST_GROUP
from grail.core.randomness import derive_seed
from grail.core.records import ABSENT, Choices, History, Slates, States
from grail.core.settings import Settings
from grail.features.prompts import ANSWER_START, INSTRUCTION, Situation, situations
from grail.lm.interface import LanguageModel, Sampling
from grail.policies.notes import FitNotes, Reply, Trace
from grail.policies.silicon import batch_size, by_column, labels, smoothed, write_prompt

THOUGHT_CHARACTERS = 200
KEY_ACTIONS = 8
MOST_KEPT = 500_000
THINK_FIRST = "Before that, give your reasons in a sentence or two, between <think> and </think>."
OPENING = "<think>"
STOPS = ("</think", "<answer")
# Written for the model. Left to write the tags itself, a small one almost never does, and earns no reward.
CLOSING = f"</think>\n<answer>{ANSWER_START}"
CLOSING_TOKENS = 32  # room for it and the label
KEPT_TRACES = 4

Key = tuple[str, ...]


class ReasoningSettings(Settings):
    """[reasoning]. docs/reference/policies.md explains each."""

    reward: Literal["discriminator", "accuracy", "mixture"] = "discriminator"
    completion_tokens: PositiveInt = 128
    memory: NonNegativeInt = 2  # earlier thoughts shown in a session
    samples: PositiveInt = 8  # replies behind each slate's probabilities

    generations: int = Field(default=4, ge=2)  # replies to each slate in training
    epochs: PositiveFloat | None = None  # if set, it decides the steps
    warmup: NonNegativeFloat = Field(default=0.1, lt=1)  # as a share of the steps
    kl_horizon: PositiveInt = 2000  # replies
    scale_rewards: bool = False
    gradient_checkpointing: bool = False
    vllm: bool = False
    processes: PositiveInt | None = None  # unset: one for each GPU


class Memory:
    """What the policy thought at the earlier steps of each session.

    A policy is never told what was chosen, so a thought is filed under every state that may follow.
    """

    def __init__(self, length: int) -> None:
        self.length = length
        self.kept: dict[Key, tuple[str, ...]] = {}

    def recall(self, states: States) -> list[tuple[str, ...]]:
        return [self.kept.get(_key(states, row), ()) for row in range(len(states))]

    def keep(self, states: States, slates: Slates, thoughts: list[str]) -> None:
        if not self.length:
            return
        for row, (earlier, thought) in enumerate(zip(self.recall(states), thoughts, strict=True)):
            thought = " ".join(thought.split())[:THOUGHT_CHARACTERS]
            remembered = (*earlier, thought)[-self.length :] if thought else earlier
            for action in {(ABSENT, 0), *zip(slates.item[row], slates.position[row], strict=True)}:
                self.kept[_key(states, row, action)] = remembered
        if len(self.kept) > MOST_KEPT:
            self.kept = dict(list(self.kept.items())[-MOST_KEPT // 2 :])


def turns(states: States) -> list[np.ndarray]:
    """The rows of a batch in groups, so that a person's earlier step is answered before their next."""
    turn = np.array([np.count_nonzero(states.person[:row] == one) for row, one in enumerate(states.person)])
    return [np.flatnonzero(turn == number) for number in np.unique(turn)]


def _key(states: States, row: int, *more: tuple[int, int]) -> Key:
    history, tables = states.history[row, :], states.tables
    session = history[history.taken & history.same_session]
    actions = [*zip(session.item, session.position, strict=True), *more][-KEY_ACTIONS:]
    names = (f"{place} {'' if item == ABSENT else tables.items.index[item]}" for item, place in actions)
    return (tables.people.index[states.person[row]], *names)


class ReasoningPolicy:
    """Samples several replies to each slate, and gives the frequencies of their answers."""

    def __init__(
        self,
        model: LanguageModel,
        settings: ReasoningSettings,
        can_decline: bool,
        prompt_tokens: int | None,
        seed: int,
    ) -> None:
        self.model, self.settings, self.can_decline = model, settings, can_decline
        self.prompt_tokens, self.seed = prompt_tokens, seed
        self.batch_size = max(2 * batch_size(model) // settings.samples, 1)
        self.memory = Memory(settings.memory)
        self._replies, self._unparsed = 0, 0
        self._traces: list[Trace] = []

    def probabilities(self, states: States, slates: Slates) -> np.ndarray:
        """Give a person's steps in order: each sees the thoughts of those before."""
        answers: dict[int, np.ndarray] = {}
        for rows in turns(states):
            asked = self.situations(states[rows], slates[rows])
            replies = self._reason(INSTRUCTION, asked)
            self.memory.keep(states[rows], slates[rows], [own[0]["thought"] for own in replies])
            answers.update(zip(rows, map(_frequencies, asked, replies), strict=True))
        return by_column([answers[row] for row in range(len(states))], slates, self.can_decline)

    def ask(self, instruction: str, asked: Sequence[Situation]) -> list[np.ndarray]:
        return list(map(_frequencies, asked, self._reason(instruction, asked)))

    def situations(self, states: States, slates: Slates) -> list[Situation]:
        seen = zip(situations(states, slates, self.can_decline), self.memory.recall(states), strict=True)
        return [replace(situation, thoughts=thoughts) for situation, thoughts in seen]

    def prompt(self, instruction: str, situation: Situation) -> str:
        """The text that the model continues, which ends by opening its thought."""
        reply_tokens = self.settings.completion_tokens + CLOSING_TOKENS
        instruction = f"{instruction} {THINK_FIRST}"
        return write_prompt(self.model, instruction, situation, OPENING, self.prompt_tokens, reply_tokens)

    def read(self, situation: Situation, thought: str, answer: str) -> Reply:
        marks = labels(self.model, len(situation.options))
        option = marks.index(answer.strip()) if answer.strip() in marks else None
        return Reply(thought=thought, answer=answer, option=option)

    def notes(self) -> FitNotes:
        return {"replies": self._replies, "unparsed": self._unparsed, "traces": self._traces}

    def sample_traces(self, choices: Choices) -> list[Trace]:
        """Traces that anyone may see, where a real prompt holds a person's attributes and session.

        A made-up person, with the commonest value of each attribute, meets the items that were shown most.
        """
        tables, slates = choices.states.tables, choices.slates
        people = tables.people.iloc[np.unique(choices.states.person)]
        counts = {name: cells.value_counts() for name, cells in people.items()}
        usual = {name: [count.idxmax()] for name, count in counts.items() if count.max() >= SMALLEST_GROUP}
        popular, size = (
            pd.Series(slates.item[slates.shown]).value_counts().index,
            int(np.median(slates.sizes)),
        )
        count = min(len(popular) // size, KEPT_TRACES)
        item = popular.to_numpy()[: count * size].reshape(count, size)
        made_up = replace(tables, people=pd.DataFrame(usual, index=["typical"]))
        states = States(made_up, np.zeros(count, dtype=int), History.empty(count))
        shown = Slates(item, np.full_like(item, ABSENT), np.zeros_like(item))
        # A copy, so that these replies are not counted among the real ones.
        copy = ReasoningPolicy(self.model, self.settings, self.can_decline, self.prompt_tokens, self.seed)
        copy.ask(INSTRUCTION, list(situations(states, shown, self.can_decline)))
        return copy._traces

    def _reason(self, instruction: str, asked: Sequence[Situation]) -> list[list[Reply]]:
        count, model = self.settings.samples, self.model
        prompts = [prompt for one in asked for prompt in [self.prompt(instruction, one)] * count]
        seeds = [derive_seed(self.seed, prompt, index % count) for index, prompt in enumerate(prompts)]
        thoughts = model.generate(prompts, seeds, Sampling(self.settings.completion_tokens, stop=STOPS))
        closed = [
            f"{start}{model.plain(one.text)}{CLOSING}" for start, one in zip(prompts, thoughts, strict=True)
        ]
        answers = model.generate(closed, [derive_seed(seed, "answer") for seed in seeds], Sampling(1))
        pairs = iter(zip(thoughts, answers, strict=True))
        replies = []
        for situation in asked:
            own = (next(pairs) for _ in range(count))
            replies.append([self.read(situation, thought.text, answer.text) for thought, answer in own])
            self._record(situation, replies[-1])
        return replies

    def _record(self, situation: Situation, replies: list[Reply]) -> None:
        self._replies += len(replies)
        self._unparsed += sum(reply["option"] is None for reply in replies)
        if len(self._traces) < KEPT_TRACES:
            prompt = situation.text(labels(self.model, len(situation.options)))
            self._traces.append({"prompt": prompt, "replies": replies})


def _frequencies(situation: Situation, replies: list[Reply]) -> np.ndarray:
    options = np.array([reply["option"] for reply in replies if reply["option"] is not None], dtype=int)
    return smoothed(np.bincount(options, minlength=len(situation.options)))
