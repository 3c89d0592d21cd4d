"""Rewards for sampled answers: accuracy, an online discriminator, or a mixture that learns its balance."""

import numpy as np
from scipy.special import expit

from grail.core.records import DECLINED, Choices, NamedArrays, branch, nest
from grail.training.gail import DiscriminatorTrainer, Experience

UNPARSED = -1
MIXTURE_RATE = 0.5
MIXTURE_LIMIT = 4.0  # as log odds, so that neither reward is ever lost for good


class RewardFunction:
    """An answer that names no option earns 0, which no other answer falls below."""

    def __init__(self, adversary: DiscriminatorTrainer | None, penalty: float, *, mixed: bool) -> None:
        self.adversary, self._penalty, self._mixed = adversary, penalty, mixed
        self._odds = 0.0

    @property
    def accuracy_weight(self) -> float:
        return float(expit(self._odds)) if self._mixed else float(self.adversary is None)

    def rewards(self, choices: Choices, options: np.ndarray) -> tuple[np.ndarray, dict[str, float]]:
        """`options` [B, G] holds each reply's place among the options of its prompt, or UNPARSED."""
        parsed = options != UNPARSED
        columns = np.where(options == choices.slates.sizes[:, None], DECLINED, options)
        slate = np.arange(len(choices))[:, None].repeat(options.shape[1], axis=1)
        counts = np.zeros(choices.allowed.shape)
        np.add.at(counts, (slate, columns), parsed)
        measures = {"unparsed": 1 - parsed.mean(), "accuracy": (counts * choices.one_hot).sum() / parsed.size}
        if self._mixed:
            self._rebalance(counts, choices.one_hot)
            measures["accuracy_weight"] = self.accuracy_weight
        table = self.accuracy_weight * choices.one_hot
        if self.adversary and (answered := parsed.any(axis=1)).any():
            shares = counts[answered] / counts[answered].sum(axis=1, keepdims=True)
            examples = self.adversary.examples(Experience(choices[answered], shares, shares))
            measures["discriminator_loss"] = self.adversary.learn([examples], self._penalty)
            table = table + (1 - self.accuracy_weight) * self.adversary.rewards(choices)
        return table[slate, columns] * parsed, {name: float(value) for name, value in measures.items()}

    def state(self) -> NamedArrays:
        return nest(
            mixture={"odds": np.array([self._odds])},
            adversary=self.adversary.optimiser.state() if self.adversary else {},
        )

    def restore(self, state: NamedArrays) -> None:
        self._odds = float(state["mixture/odds"][0])
        if self.adversary:
            self.adversary.optimiser.restore(branch(state, "adversary"))

    def _rebalance(self, counts: np.ndarray, one_hot: np.ndarray) -> None:
        """A calibrated policy agrees with itself as often as with people.

        Accuracy sharpens a policy, so it gains weight while people's side is ahead, and loses it after.
        """
        total = counts.sum(axis=1)
        if (rows := total > 1).any():
            with_people = (counts * one_hot).sum(axis=1)[rows] / total[rows]
            with_itself = (counts * (counts - 1)).sum(axis=1)[rows] / (total * (total - 1))[rows]
            odds = self._odds + MIXTURE_RATE * (with_people - with_itself).mean()
            self._odds = float(np.clip(odds, -MIXTURE_LIMIT, MIXTURE_LIMIT))
