"""How a language model is run and trained as a policy."""

from typing import Literal

import pydantic

from grail.core.settings import Settings


class LanguageSettings(Settings):
    weights: Literal["lora", "all"] = "lora"
    lora_rank: pydantic.PositiveInt = 16
    prompt_tokens: pydantic.PositiveInt | None = None  # unset: 2,048, or more if the options need it
    device: str = "auto"
    precision: Literal["auto", "float32", "bfloat16"] = "auto"
