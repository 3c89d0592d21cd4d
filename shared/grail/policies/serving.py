"""A stored language-model policy, answered by a vLLM server that holds its weights."""

import hashlib
import shlex
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from grail.core.errors import InputError
from grail.core.protocols import Policy
from grail.core.store import Store
from grail.lm.backends import open_model
from grail.lm.endpoint import Refusal
from grail.lm.interface import LanguageModel, prompted_as
from grail.lm.settings import ModelSettings
from grail.policies.reasoning import ReasoningPolicy, ReasoningSettings
from grail.policies.registry import policy_kind
from grail.policies.silicon import PromptedPolicy

REQUESTS_IN_FLIGHT = 32
LORA_RANKS = (1, 8, 16, 32, 64, 128, 256, 320, 512)  # the only values of vLLM's --max-lora-rank


@dataclass(frozen=True)
class Served:
    """A stored language policy, with the name, arguments and prompts by which a server runs it."""

    store: Store

    def __post_init__(self) -> None:
        if self._kind not in ("language", "reasoning", "silicon"):
            raise InputError(
                f"{self.store.location} holds no language model, so a server has nothing to run. Do without "
                "one, or train with --model."
            )

    @cached_property
    def name(self) -> str:
        """The served name. It holds a hash of the weights, so that older ones cannot answer for them."""
        if self._kind == "silicon":
            return self.base
        digest, weights = hashlib.sha256(self.base.encode()), self.store / "weights"
        for name in sorted(weights.names()):
            if name.endswith(".safetensors"):
                digest.update(weights.read_bytes(name))
        return f"grail-{digest.hexdigest()[:12]}"

    def arguments(self) -> list[str]:
        """What follows `vllm serve`."""
        if self._kind == "silicon":
            return [self.base]
        location, settings = (self.store / "weights").location, self.stored["settings"]
        folder = location if "://" in location else str(Path(location).resolve())
        if settings["weights"] == "all":
            return [folder, "--served-model-name", self.name]
        rank = next((rank for rank in LORA_RANKS if rank >= settings["lora_rank"]), settings["lora_rank"])
        lora = ["--enable-lora", "--max-lora-rank", str(rank), "--lora-modules", f"{self.name}={folder}"]
        return [self.base, *lora]

    def command(self) -> str:
        """The shell command that starts such a server."""
        return shlex.join(["vllm", "serve", *self.arguments()])

    def policy(self, server: str) -> Policy:
        values = {"name": self.name, "tokenizer": self.base, "backend": "vllm-server", "base_url": server}
        more = {"concurrency": REQUESTS_IN_FLIGHT, "prompt_format": self._prompt_format}
        model = open_model(ModelSettings.parse(values | more, "--server"))
        try:
            model.score(["Option"], [[" A"]])
        except Refusal as error:
            raise InputError(
                f"The server does not serve this policy. Check that its address ends in /v1, and start it "
                f"with:\n  {self.command()}\n{str(error).partition(chr(10))[0]}"
            ) from error
        if self._kind != "reasoning":
            return self.prompted(model)
        own, stored = self.store.read_json("reasoning.json"), self.stored
        model = self.prompted(model).model
        settings = ReasoningSettings.parse(own["settings"], self.store.location)
        return ReasoningPolicy(
            model, settings, stored["can_decline"], stored["settings"]["prompt_tokens"], own["seed"]
        )

    def prompted(self, model: LanguageModel) -> PromptedPolicy:
        """The policy, on a model that has its weights."""
        stored = self.stored
        model = prompted_as(model, self._prompt_format, stored.get("fingerprint"))
        if self._kind == "silicon":
            return PromptedPolicy(model, stored["can_decline"], stored["prompt_tokens"], stored["seed"])
        return PromptedPolicy(model, stored["can_decline"], stored["settings"]["prompt_tokens"])

    @property
    def _prompt_format(self) -> int:
        return int((self.stored["model"] if self._kind == "silicon" else self.stored).get("prompt_format", 1))

    @cached_property
    def _kind(self) -> str:
        return policy_kind(self.store)

    @cached_property
    def stored(self) -> Any:
        return self.store.read_json("silicon.json" if self._kind == "silicon" else "language.json")

    @property
    def base(self) -> str:
        return str(self.stored["model"]["name"] if self._kind == "silicon" else self.stored["name"])
