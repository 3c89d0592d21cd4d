"""What every language-model back end offers."""

from collections.abc import Sequence
from typing import Protocol

import numpy as np


class LanguageModel(Protocol):
    name: str

    def score(self, prompts: Sequence[str], answers: Sequence[Sequence[str]]) -> np.ndarray:
        """[B, A] the log probability that each prompt goes on with each of its answers. -inf on padding."""
        ...
