"""A language model whose weights are trained, all of them or a LoRA adapter, and how they are stored."""

import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

import peft
import torch

from grail.core import weights
from grail.core.pretrained import lasting_name
from grail.core.store import Store
from grail.lm.local import TransformersModel
from grail.lm.network import unadaptable
from grail.lm.render import PROMPT_FORMAT
from grail.lm.settings import TuningSettings

MANIFEST = "language.json"
WEIGHTS = "weights"  # a standard adapter or model folder

Tuned = TypeVar("Tuned", bound="TunableModel")


class TunableModel:
    """A model to train. `model` reads prompts, and `network` holds its weights, with any adapter."""

    def __init__(
        self, name: str, settings: TuningSettings, seed: int = 0, prompt_format: int = PROMPT_FORMAT
    ) -> None:
        self.name, self.settings = name, settings
        # Small updates would vanish in bfloat16 weights, in training and again on loading.
        exact = settings.weights == "all"
        self.model = TransformersModel(
            name, settings.device, settings.precision, exact_weights=exact, prompt_format=prompt_format
        )
        self.network = self.model.network
        if settings.weights == "lora":
            lora = peft.LoraConfig(
                r=settings.lora_rank,
                lora_alpha=2 * settings.lora_rank,
                target_modules="all-linear",
                exclude_modules=unadaptable(self.network) or None,
                task_type="CAUSAL_LM",
            )
            with weights.seeded(seed):
                self.network = peft.get_peft_model(self.network, lora).eval()

    def write(self, store: Store, **more: object) -> None:
        """Stores the weights, and a manifest that also holds `more`."""
        renderer = self.model.renderer
        with tempfile.TemporaryDirectory() as folder:
            self.network.save_pretrained(folder)
            Path(folder, "README.md").unlink(missing_ok=True)  # an empty model card
            if self.settings.weights == "all":
                renderer.tokenizer.save_pretrained(folder)
            (store / WEIGHTS).upload(Path(folder))
        model = {"name": lasting_name(self.name), "settings": self.settings.model_dump(exclude={"device"})}
        prompts = {"prompt_format": renderer.prompt_format, "fingerprint": renderer.fingerprint}
        store.write_json(MANIFEST, model | prompts | more)


def read_tuned(store: Store, settings: TuningSettings, build: Callable[[str, int], Tuned]) -> Tuned:
    """The stored model, frozen. `build` makes an untrained one from a model's name and a prompt format."""
    stored = store.read_json(MANIFEST)
    prompt_format = stored.get("prompt_format", 1)
    if settings.weights == "lora":
        tuned, adapter = (
            build(stored["name"], prompt_format),
            (store / WEIGHTS).read_arrays("adapter_model.safetensors"),
        )
        peft.set_peft_model_state_dict(tuned.network, {k: torch.tensor(v) for k, v in adapter.items()})
    else:
        with tempfile.TemporaryDirectory() as folder:
            (store / WEIGHTS).download(Path(folder))
            tuned = build(folder, prompt_format)
        tuned.name = stored["name"]
    tuned.model.renderer.check(stored.get("fingerprint"))
    tuned.model.freeze()
    return tuned
