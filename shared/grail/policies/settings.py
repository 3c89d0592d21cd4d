"""The settings of the policies that GRAIL is compared with. docs/compare.md explains each."""

from typing import Literal

import pydantic
from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt

from grail.core.settings import Settings
from grail.features.embeddings import TextFeatures


class NeighbourSettings(Settings):
    features: TextFeatures = "tfidf"
    k: tuple[PositiveInt, ...] = Field(default=(1, 2, 3, 4, 5, 10, 25, 50), min_length=1)
    position: bool = True  # similar texts say nothing of position, so its pull is fitted beside them


class TreeSettings(Settings):
    features: TextFeatures = "tfidf"
    objective: Literal["pairwise", "multi-class"] = "pairwise"
    learning_rate: tuple[PositiveFloat, ...] = Field(default=(0.03, 0.06), min_length=1)
    depth: tuple[PositiveInt, ...] = Field(default=(3, 4), min_length=1)
    rounds: PositiveInt = 350
    patience: PositiveInt = 50


class ReasoningSettings(Settings):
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


# MERGED: How a language model is run and trained as a policy.
class LanguageSettings(Settings):
    weights: Literal["lora", "all"] = "lora"
    lora_rank: pydantic.PositiveInt = 16
    prompt_tokens: pydantic.PositiveInt | None = None  # unset: 2,048, or more if the options need it
    device: str = "auto"
    precision: Literal["auto", "float32", "bfloat16"] = "auto"
