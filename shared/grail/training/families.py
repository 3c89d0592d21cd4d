"""The policies that gail.py trains. They differ only in their loss."""

from grail.core.install import has_pytorch
from grail.core.records import Choices
from grail.policies.registry import POLICIES, Family, Fitted, too_small
from grail.training.settings import TrainingContext


class NetworkFamily(Family):
    """A compact network or a language model, trained by gail.py. Its subclasses differ in their loss."""

    language_model = "optional"
    sees_order = False  # without positions, the compact network's encoding has none

    @classmethod
    def obstacle(cls, choices: Choices) -> str | None:
        return too_small(choices) if has_pytorch() else "It needs PyTorch, which the small install lacks."

    @classmethod
    def fit(cls, choices: Choices, context: TrainingContext) -> Fitted:  # type: ignore[override]
        from grail.training.networks import fit_network  # imports PyTorch

        return fit_network(choices, context)


@POLICIES.register("supervised")
class Supervised(NetworkFamily):
    """Cross-entropy on the logged choice."""

    training_defaults = {"reward_weight": 0, "cross_entropy": 1, "first_penalty": 60}  # noqa: RUF012
    pooled = True


@POLICIES.register("grpo")
class Grpo(NetworkFamily):
    """A reward for matching the logged choice."""

    training_defaults = {"accuracy_weight": 1, "kl": 0.2, "kl_target": 0.3, "entropy": 0.01}  # noqa: RUF012


@POLICIES.register("grail")
class Grail(NetworkFamily):
    """The discriminator's reward."""

    training_defaults = {}  # noqa: RUF012
