"""Silicon sampling: any language model, asked as it is."""

import logging
from collections.abc import Sequence
from typing import Any, Self

import numpy as np

from grail.action.prompting import batch_size, by_column, labels, smoothed, write_prompt
from grail.core.errors import GrailError
from grail.core.pretrained import lasting_name
from grail.core.randomness import derive_seed
from grail.core.records import Slates, States
from grail.core.store import Store
from grail.lm.answers import shares
from grail.lm.backends import open_model
from grail.lm.interface import LanguageModel
from grail.lm.settings import SERVERS, ModelSettings
from grail.lm.spending import Budget
from grail.text.prompts import ANSWER_START, INSTRUCTION, Situation, situations

log = logging.getLogger(__name__)


class PromptedPolicy:
    """Reads the chance of each label where the model can be scored, and otherwise counts its replies."""

    def __init__(
        self, model: LanguageModel, can_decline: bool, prompt_tokens: int | None = None, seed: int = 0
    ) -> None:
        self.model, self.can_decline, self.prompt_tokens, self.seed = model, can_decline, prompt_tokens, seed
        self.batch_size = batch_size(model)
        self._asked, self.valid_mass = 0, 0.0

    def probabilities(self, states: States, slates: Slates) -> np.ndarray:
        answers = self.ask(INSTRUCTION, list(situations(states, slates, self.can_decline)))
        return by_column(answers, slates, self.can_decline)

    def ask(self, instruction: str, asked: Sequence[Situation]) -> list[np.ndarray]:
        model = self.model
        prompts = [write_prompt(model, instruction, one, ANSWER_START, self.prompt_tokens) for one in asked]
        answers = [[f" {label}" for label in labels(model, len(one.options))] for one in asked]
        table = shares(model, prompts, answers, [derive_seed(self.seed, prompt) for prompt in prompts])
        self._asked += len(asked)
        self.valid_mass += float(table.sum())
        rows = [row[: len(options)] for row, options in zip(table, answers, strict=True)]
        if model.samples:
            return [smoothed(row * model.samples) for row in rows]
        if not (table.sum(axis=1) > 0).all():
            raise GrailError(f"'{model.name}' gives no chance to any option's label. Try another model.")
        return [row / row.sum() for row in rows]

    def notes(self) -> dict[str, Any]:
        if not self.model.samples:
            return {"prompts": self._asked, "valid_mass": self.valid_mass}
        replies = self._asked * self.model.samples
        return {"replies": replies, "unparsed": replies - round(self.valid_mass * self.model.samples)}


class SiliconPolicy(PromptedPolicy):
    kind = "silicon"

    def __init__(
        self,
        settings: ModelSettings,
        can_decline: bool,
        prompt_tokens: int | None,
        seed: int,
        cache: Store | None = None,
        budget: Budget | None = None,
    ) -> None:
        super().__init__(open_model(settings, cache, budget), can_decline, prompt_tokens, seed)
        self.settings = settings

    def save(self, store: Store) -> None:
        model = self.settings.model_dump(mode="json", exclude_defaults=True, exclude={"device", "device_map"})
        model["prompt_format"] = self.settings.prompt_format
        stored = {"can_decline": self.can_decline, "prompt_tokens": self.prompt_tokens, "seed": self.seed}
        store.write_json(
            "silicon.json", {"model": model | {"name": lasting_name(self.settings.name)}, **stored}
        )

    @classmethod
    def load(cls, store: Store, *, device: str = "auto", **_: Any) -> Self:
        stored = store.read_json("silicon.json")
        values = {"prompt_format": 1, **stored.pop("model"), "device": device}
        settings = ModelSettings.parse(values, store.location)
        if settings.backend in SERVERS:
            log.info("This policy sends prompts to %s.", settings.base_url or "the openai client's server")
        return cls(settings, **stored)
