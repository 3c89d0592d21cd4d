"""Silicon sampling: any language model on any backend, asked as it is, in the words that training uses."""

import logging
import math
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from grail.core.errors import GrailError, InputError
from grail.core.pretrained import lasting_name
from grail.core.progress import track
from grail.core.randomness import derive_seed
from grail.core.records import ABSENT, Choices, Scale, Slates, States, batches
from grail.core.store import Store
from grail.core.untrusted import check_stays_here
from grail.features.prompts import ANSWER_START, INSTRUCTION, Situation, fit_prompt, situations
from grail.lm.answers import LETTERS, shares
from grail.lm.backends import open_model
from grail.lm.interface import LanguageModel, TokenModel
from grail.lm.settings import SERVERS, Budget, ModelSettings
from grail.policies.notes import FitNotes
from grail.policies.registry import POLICIES, Context, Family

if TYPE_CHECKING:
    from grail.lm.local import TransformersModel

USUAL_TOKENS = 2048
SMOOTHING = 0.5  # replies added to each option, so that one never drawn is not called impossible
QUESTION = (
    "This person answered a survey before and after the activity below. Predict which option describes "
    "their second answer. Reply with its label."
)

log = logging.getLogger(__name__)


def labels(model: LanguageModel, count: int) -> list[str]:
    if isinstance(model, TokenModel):
        return model.renderer.labels(count)
    if count > len(LETTERS):
        raise InputError(
            f"A slate has {count} options, and a model with no tokenizer here has {len(LETTERS)} labels. "
            "Use the backend transformers or vllm-server."
        )
    return list(LETTERS[:count])


def write_prompt(
    model: LanguageModel,
    instruction: str,
    situation: Situation,
    opening: str,
    budget: int | None,
    reply_tokens: int = 0,
) -> str:
    """The fullest prompt within `budget` tokens: by default 2,048, or more if the options need it."""
    write = partial(_full_prompt, model, instruction, opening)

    def count(text: str) -> int:
        return model.renderer.count(text) if isinstance(model, TokenModel) else len(text) // 3

    budget = budget or max(USUAL_TOKENS, count("\n".join(situation.options)) * 3 // 2 + 512)
    if isinstance(model, TokenModel) and model.context_tokens:
        budget = min(budget, model.context_tokens - reply_tokens)
    return fit_prompt(situation, write, count, budget)


def encode_prompts(
    model: "TransformersModel", asked: Sequence[Situation], budget: int | None
) -> list[list[int]]:
    """What `write_prompt` gives for a choice, as tokens. Most prompts fit, and are tokenised just once."""
    renderer = model.renderer
    encoded = renderer.encode_all([_full_prompt(model, INSTRUCTION, ANSWER_START, one) for one in asked])
    surely_fits = min(budget or USUAL_TOKENS, model.context_tokens or math.inf)
    return [
        tokens
        if len(tokens) <= surely_fits
        else renderer.encode(write_prompt(model, INSTRUCTION, one, ANSWER_START, budget))
        for tokens, one in zip(encoded, asked, strict=True)
    ]


def _full_prompt(model: LanguageModel, instruction: str, opening: str, situation: Situation) -> str:
    return model.frame(instruction, situation.text(labels(model, len(situation.options))), opening)


def smoothed(counts: np.ndarray) -> np.ndarray:
    return (counts + SMOOTHING) / (counts + SMOOTHING).sum()


def by_column(answers: Sequence[np.ndarray], slates: Slates, can_decline: bool) -> np.ndarray:
    """[B, M + 1] from each situation's chances, where declining follows the slate's last option."""
    allowed = slates.allowed(can_decline)
    table = np.zeros(allowed.shape)
    table[allowed] = np.concatenate(answers)
    return table


def batch_size(model: LanguageModel) -> int:
    """How many slates to score at once. Few on a processor, so that progress is seen."""
    return 8 if str(getattr(model, "device", "")) == "cpu" else 128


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

    def notes(self) -> FitNotes:
        if not self.model.samples:
            return {"prompts": self._asked, "valid_mass": self.valid_mass}
        replies = self._asked * self.model.samples
        return {"replies": replies, "unparsed": replies - round(self.valid_mass * self.model.samples)}


@POLICIES.register("silicon")
class SiliconPolicy(PromptedPolicy, Family):
    """The paper's prompted baseline (Appendix C.3). It learns nothing, and stores only its settings."""

    language_model = "prompted"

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

    @classmethod
    def fit(cls, choices: Choices, context: Context) -> Self:
        assert context.prompted
        paying = context.scratch, context.budget
        return cls(context.prompted, choices.can_decline, context.prompt_tokens, context.seed, *paying)

    def save(self, store: Store) -> None:
        model = self.settings.model_dump(mode="json", exclude_defaults=True, exclude={"device", "device_map"})
        model["prompt_format"] = self.settings.prompt_format
        stored: dict[str, object] = {
            "can_decline": self.can_decline,
            "prompt_tokens": self.prompt_tokens,
            "seed": self.seed,
        }
        if isinstance(self.model, TokenModel):
            stored |= {"fingerprint": self.model.renderer.fingerprint}
        store.write_json(
            "silicon.json", {"model": model | {"name": lasting_name(self.settings.name)}, **stored}
        )

    @classmethod
    def load(cls, store: Store, *, device: str = "auto", trusted: bool = False, **_: Any) -> Self:
        stored = store.read_json("silicon.json")
        if not trusted:  # checked as they will be read, since a key has many spellings
            check_stays_here(ModelSettings.layer(stored["model"], store.location), store.location)
        values = {"prompt_format": 1, **stored.pop("model"), "device": device}
        settings = ModelSettings.parse(values, store.location)
        if settings.backend in SERVERS:
            log.info("This policy sends prompts to %s.", settings.base_url or "the openai client's server")
        fingerprint = stored.pop("fingerprint", None)
        policy = cls(settings, **stored)
        if isinstance(policy.model, TokenModel):
            policy.model.renderer.check(fingerprint)
        return policy


def scale_obstacle(scale: Scale) -> str | None:
    """Why a language model cannot be asked about opinion change, if it cannot."""
    if scale.low and scale.high:
        return None
    return (
        "No language model was asked about opinion, because nothing says which way the scale runs. Give low "
        "and high in dataset.toml, under [outcome]."
    )


def direction_options(scale: Scale) -> tuple[str, ...]:
    """The options, in the order of DIRECTIONS. Each names an end of the scale, so none can be misread."""
    name, low, high = (" ".join(str(text).split()) for text in (scale.name, scale.low, scale.high))
    return (
        f"Their {name} is lower than before: closer to '{low}'",
        f"Their {name} is the same as before",
        f"Their {name} is higher than before: closer to '{high}'",
    )


def directions(policy: Any, states: States) -> np.ndarray:
    """[B, 3] a language policy's chances of each direction of opinion change, at the end of trajectories."""
    if policy.kind == "language":
        policy = PromptedPolicy(policy.model, policy.can_decline, policy.settings.prompt_tokens)
    nothing = np.full((len(states), 1), ABSENT)
    seen = situations(states, Slates(nothing, nothing, np.zeros_like(nothing)), can_decline=False)
    asked = [replace(situation, options=direction_options(states.tables.scale)) for situation in seen]
    parts = track(batches(len(asked), policy.batch_size), "Asking about opinions")
    return np.array([chances for rows in parts for chances in policy.ask(QUESTION, asked[rows])])
