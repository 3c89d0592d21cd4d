"""A causal language model as a policy: a softmax over the logits of the options' labels."""

import tempfile
from pathlib import Path
from typing import Any, Self

import numpy as np
import peft
import torch

from grail.core import weights
from grail.core.pretrained import lasting_name
from grail.core.records import Slates, States
from grail.core.store import Store
from grail.features.prompts import situations
from grail.lm.local import TransformersModel
from grail.lm.network import unadaptable
from grail.lm.render import PROMPT_FORMAT
from grail.policies.registry import BACKBONES, Family, LanguageSettings
from grail.policies.silicon import batch_size, encode_prompts

WEIGHTS = "weights"  # a standard adapter or model folder


@BACKBONES.register("language")
class LanguagePolicy(Family):
    """Trains a LoRA adapter or all weights. One forward pass scores the whole slate."""

    def __init__(
        self,
        name: str,
        settings: LanguageSettings,
        can_decline: bool,
        seed: int = 0,
        prompt_format: int = PROMPT_FORMAT,
    ) -> None:
        self.name, self.settings, self.can_decline = name, settings, can_decline
        # Small updates would vanish in bfloat16 weights, in training and again on loading.
        exact = settings.weights == "all"
        self.model = TransformersModel(
            name, settings.device, settings.precision, exact_weights=exact, prompt_format=prompt_format
        )
        self.batch_size = batch_size(self.model)
        if settings.weights == "lora":
            lora = peft.LoraConfig(
                r=settings.lora_rank,
                lora_alpha=2 * settings.lora_rank,
                target_modules="all-linear",
                exclude_modules=unadaptable(self.model.network) or None,
                task_type="CAUSAL_LM",
            )
            with weights.seeded(seed):
                self.network = peft.get_peft_model(self.model.network, lora).eval()
        else:
            self.network = self.model.network

    def prompts(self, states: States, slates: Slates) -> list[list[int]]:
        asked = list(situations(states, slates, self.can_decline))
        return encode_prompts(self.model, asked, self.settings.prompt_tokens)

    def logits(self, states: States, slates: Slates) -> torch.Tensor:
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
        with tempfile.TemporaryDirectory() as folder:
            self.network.save_pretrained(folder)
            Path(folder, "README.md").unlink(missing_ok=True)  # an empty model card
            if self.settings.weights == "all":
                self.model.renderer.tokenizer.save_pretrained(folder)
            (store / WEIGHTS).upload(Path(folder))
        name = lasting_name(self.name)
        settings = self.settings.model_dump(exclude={"device"})
        prompts: dict[str, object] = {
            "can_decline": self.can_decline,
            "prompt_format": self.model.renderer.prompt_format,
        }
        prompts["fingerprint"] = self.model.renderer.fingerprint
        store.write_json("language.json", {"name": name, "settings": settings, **prompts})

    @classmethod
    def load(cls, store: Store, *, device: str = "auto", **_: Any) -> Self:
        stored = store.read_json("language.json")
        settings = LanguageSettings.parse({**stored["settings"], "device": device}, store.location)
        prompt_format = stored.get("prompt_format", 1)
        if settings.weights == "lora":
            policy = cls(stored["name"], settings, stored["can_decline"], prompt_format=prompt_format)
            adapter = (store / WEIGHTS).read_arrays("adapter_model.safetensors")
            peft.set_peft_model_state_dict(policy.network, {k: torch.tensor(v) for k, v in adapter.items()})
        else:
            with tempfile.TemporaryDirectory() as folder:
                (store / WEIGHTS).download(Path(folder))
                policy = cls(folder, settings, stored["can_decline"], prompt_format=prompt_format)
            policy.name = stored["name"]
        policy.model.renderer.check(stored.get("fingerprint"))
        policy.model.freeze()
        return policy
