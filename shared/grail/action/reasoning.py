"""The sampled policy of the GRAIL paper: a language model thinks aloud, then answers."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from grail.action.baseline_settings import ReasoningSettings
from grail.action.memory import Memory, turns
from grail.action.prompting import batch_size, by_column, labels, smoothed, write_prompt
from grail.core.randomness import derive_seed
from grail.core.records import Slates, States
from grail.core.store import Store
from grail.lm.interface import LanguageModel, Sampling
from grail.text.prompts import ANSWER_START, INSTRUCTION, Situation, situations

if TYPE_CHECKING:
    from grail.action.language import LanguagePolicy

THINK_FIRST = "Before that, give your reasons in a sentence or two, between <think> and </think>."
OPENING = "<think>"
STOPS = ("</think", "<answer")
# Written for the model. Left to write the tags itself, a small one almost never does, and earns no reward.
CLOSING = f"</think>\n<answer>{ANSWER_START}"
CLOSING_TOKENS = 32  # room for it and the label
KEPT_TRACES = 4


@dataclass(frozen=True)
class Trace:
    thought: str
    answer: str  # one token
    option: int | None  # None where the answer is no option's label


class ReasoningPolicy:
    kind = "reasoning"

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
        self._traces: list[dict[str, Any]] = []

    def probabilities(self, states: States, slates: Slates) -> np.ndarray:
        """Give a person's steps in order: each sees the thoughts of those before."""
        answers: dict[int, np.ndarray] = {}
        for rows in turns(states):
            asked = self.situations(states[rows], slates[rows])
            traces = self._reason(INSTRUCTION, asked)
            self.memory.keep(states[rows], slates[rows], [replies[0].thought for replies in traces])
            answers.update(zip(rows, map(_frequencies, asked, traces), strict=True))
        return by_column([answers[row] for row in range(len(states))], slates, self.can_decline)

    def ask(self, instruction: str, asked: Sequence[Situation]) -> list[np.ndarray]:
        return list(map(_frequencies, asked, self._reason(instruction, asked)))

    def situations(self, states: States, slates: Slates) -> list[Situation]:
        seen = zip(situations(states, slates, self.can_decline), self.memory.recall(states), strict=True)
        return [replace(situation, thoughts=thoughts) for situation, thoughts in seen]

    def prompt(self, instruction: str, situation: Situation) -> str:
        reply_tokens = self.settings.completion_tokens + CLOSING_TOKENS
        instruction = f"{instruction} {THINK_FIRST}"
        return write_prompt(self.model, instruction, situation, OPENING, self.prompt_tokens, reply_tokens)

    def read(self, situation: Situation, thought: str, answer: str) -> Trace:
        marks = labels(self.model, len(situation.options))
        return Trace(thought, answer, marks.index(answer.strip()) if answer.strip() in marks else None)

    def notes(self) -> dict[str, Any]:
        return {"replies": self._replies, "unparsed": self._unparsed, "traces": self._traces}

    def _reason(self, instruction: str, asked: Sequence[Situation]) -> list[list[Trace]]:
        count, model = self.settings.samples, self.model
        prompts = [prompt for one in asked for prompt in [self.prompt(instruction, one)] * count]
        seeds = [derive_seed(self.seed, prompt, index % count) for index, prompt in enumerate(prompts)]
        thoughts = model.generate(prompts, seeds, Sampling(self.settings.completion_tokens, stop=STOPS))
        closed = [
            f"{start}{model.plain(one.text)}{CLOSING}" for start, one in zip(prompts, thoughts, strict=True)
        ]
        answers = model.generate(closed, [derive_seed(seed, "answer") for seed in seeds], Sampling(1))
        replies = iter(zip(thoughts, answers, strict=True))
        traces = []
        for situation in asked:
            own = (next(replies) for _ in range(count))
            traces.append([self.read(situation, thought.text, answer.text) for thought, answer in own])
            self._record(situation, traces[-1])
        return traces

    def _record(self, situation: Situation, traces: list[Trace]) -> None:
        self._replies += len(traces)
        self._unparsed += sum(trace.option is None for trace in traces)
        if len(self._traces) < KEPT_TRACES:
            prompt = situation.text(labels(self.model, len(situation.options)))
            self._traces.append({"prompt": prompt, "replies": [vars(trace) for trace in traces]})


class StoredReasoningPolicy(ReasoningPolicy):
    """With its weights in this process. They are stored as those of any language policy are."""

    def __init__(self, language: "LanguagePolicy", settings: ReasoningSettings, seed: int) -> None:
        super().__init__(
            language.model, settings, language.can_decline, language.settings.prompt_tokens, seed
        )
        language.model.freeze()
        self._language = language

    def save(self, store: Store) -> None:
        self._language.save(store)
        store.write_json("reasoning.json", {"settings": self.settings.model_dump(), "seed": self.seed})

    @classmethod
    def load(cls, store: Store, *, device: str = "auto", **_: Any) -> Self:
        from grail.action.language import LanguagePolicy  # slow to import, and a served policy does without

        stored = store.read_json("reasoning.json")
        settings = ReasoningSettings.parse(stored["settings"], store.location)
        return cls(LanguagePolicy.load(store, device=device), settings, stored["seed"])


def _frequencies(situation: Situation, traces: list[Trace]) -> np.ndarray:
    options = np.array([trace.option for trace in traces if trace.option is not None], dtype=int)
    return smoothed(np.bincount(options, minlength=len(situation.options)))
