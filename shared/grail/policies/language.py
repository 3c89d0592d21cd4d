"""A causal language model as a policy: a softmax over the logits of the options' labels."""

from typing import Any, Self

import numpy as np
import torch

from grail.core import weights
from grail.core.records import Slates, States
from grail.core.store import Store
from grail.features.prompts import situations
from grail.lm.render import PROMPT_FORMAT
from grail.lm.tuning import MANIFEST, TunableModel, read_tuned
from grail.policies.registry import BACKBONES, Family, LanguageSettings
from grail.policies.silicon import batch_size, encode_prompts


@BACKBONES.register("language")
class LanguagePolicy(TunableModel, Family):
    """Trains a LoRA adapter or all weights. One forward pass scores the whole slate."""

    settings: LanguageSettings

    def __init__(
        self,
        name: str,
        settings: LanguageSettings,
        can_decline: bool,
        seed: int = 0,
        prompt_format: int = PROMPT_FORMAT,
    ) -> None:
        super().__init__(name, settings, seed, prompt_format)
        self.can_decline, self.batch_size = can_decline, batch_size(self.model)

    def prompts(self, states: States, slates: Slates) -> list[list[int]]:
        asked = list(situations(states, slates, self.can_decline))
        return encode_prompts(self.model, asked, self.settings.prompt_tokens)

    def logits(self, states: States, slates: Slates) -> torch.Tensor:
        """[B, M + 1] z of Algorithm 1: the logit of each choice's label, as the prompt's next token."""
        renderer, width = self.model.renderer, slates.item.shape[1]
        labels = renderer.labels(int(slates.sizes.max()) + self.can_decline)
        candidates = [renderer.encode_answer(f" {label}")[0] for label in labels]
        logits = self.model.next_token_logits(self.prompts(states, slates), candidates).cpu()
        # Declining has the label after a slate's last option, and the last column whatever the size.
        label = np.column_stack([np.tile(np.arange(width), (len(states), 1)), slates.sizes])
        return logits.gather(1, torch.from_numpy(label.clip(max=len(labels) - 1)))

    @torch.no_grad()
    def probabilities(self, states: States, slates: Slates) -> np.ndarray:
        return weights.probabilities(self.logits(states, slates), slates.allowed(self.can_decline))

    def penalty(self) -> torch.Tensor:
        """None: small pretrained weights are no simpler. Stopping and the KL term hold it back."""
        return torch.zeros(())

    def save(self, store: Store) -> None:
        self.write(store, can_decline=self.can_decline)

    @classmethod
    def load(cls, store: Store, *, device: str = "auto", **_: Any) -> Self:
        stored = store.read_json(MANIFEST)
        settings = LanguageSettings.parse({**stored["settings"], "device": device}, store.location)
        can_decline = stored["can_decline"]
        return read_tuned(store, settings, lambda name, version: cls(name, settings, can_decline, 0, version))
