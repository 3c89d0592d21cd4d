"""What a family of respondent models provides, and the registry of families."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import Any, ClassVar, Self

import numpy as np

from grail.core.answers import Answers, Respondent, Unknown
from grail.core.registry import Registry
from grail.core.settings import Settings
from grail.core.store import Store


class RespondentFamily(ABC):
    """One way to model answers, with its settings, fitting and storage. It satisfies `Respondent`.

    A family that does not read text is always given the questions that it was fitted to, in the same order
    and on the same scales: `RespondentModel` sees to that.
    """

    settings_type: ClassVar[type[Settings]] = Settings
    reads_text: ClassVar[bool] = False  # and so can answer a question that nobody has been asked

    @classmethod
    @abstractmethod
    def fit(cls, answers: Answers, settings: Any, seed: int, work: Store | None = None) -> Self:
        """`settings` is a `settings_type`. `work` is for checkpoints, and survives an interruption."""

    @abstractmethod
    def probabilities(self, answers: Answers, rows: np.ndarray) -> np.ndarray: ...

    @abstractmethod
    def save(self, store: Store) -> None: ...

    @classmethod
    @abstractmethod
    def load(cls, store: Store) -> Self: ...

    def unknown(self, answers: Answers) -> list[Unknown]:
        """The traits and conditions of `answers` that it cannot use in full."""
        return []

    @property
    def window(self) -> int | None:
        """How many of the latest answers it reads, if not all. A long game then spares it the rest."""
        return None

    @property
    def members(self) -> Mapping[str, Respondent]:
        """The models that it pools, if it is a pool."""
        return {}

    @property
    def weights(self) -> Mapping[str, Mapping[str, float]]:
        """For each kind of row, the weight of each member."""
        return {}


RESPONDENTS = Registry[RespondentFamily]("RESPONDENTS", "respondent", "grail.respondents")
