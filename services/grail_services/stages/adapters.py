"""Tuned policies and respondents on vLLM, each as an adapter whose name changes with its weights."""

import copy
import hashlib
import logging
import tempfile
import threading
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import numpy as np
import safetensors.numpy

from grail.core.answers import Answers
from grail.core.errors import Unsupported
from grail.core.records import Slates, States
from grail.core.store import Store
from grail.lm.backends import open_model
from grail.lm.endpoint import Endpoint, Refusal
from grail.lm.interface import LanguageModel
from grail.lm.settings import Budget
from grail.policies.serving import Served
from grail.respondents.language import LanguageRespondent
from grail.respondents.model import RespondentModel
from grail_services.monitoring import metrics
from grail_services.settings import Models

ADAPTER_CONFIG, ADAPTER_WEIGHTS = "adapter_config.json", "adapter_model.safetensors"
KEPT_ADAPTERS = 8

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Adapter:
    name: str  # vLLM would answer a reused name from the prefix cache of the old weights
    files: dict[str, bytes]


def adapter_files(folder: Store, weights: Mapping[str, np.ndarray] | None = None) -> Adapter:
    """The adapter in a folder, with `weights` in place of its own."""
    files = {
        ADAPTER_CONFIG: folder.read_bytes(ADAPTER_CONFIG),
        ADAPTER_WEIGHTS: safetensors.numpy.save(dict(weights or folder.read_arrays(ADAPTER_WEIGHTS))),
    }
    return Adapter(f"grail-{hashlib.sha256(b''.join(files.values())).hexdigest()[:16]}", files)


class Vllm:
    """Loads adapters as they are needed, and unloads the oldest that no call is using."""

    def __init__(self, models: Models) -> None:
        assert models.action, "check_serves comes first"
        self.base, self._endpoint = open_model(models.action), Endpoint(models.action, None, Budget())
        self._folder = Store(
            (models.adapter_folder or Path(tempfile.gettempdir(), "grail-adapters")).resolve()
        )
        self._loaded: dict[str, None] = {}  # the last used is last
        self._users, self._changing = Counter[str](), threading.Lock()

    def named(self, name: str) -> LanguageModel:
        """The base model's client, asking for an adapter or another served name."""
        model = copy.copy(self.base)
        model.name = name
        return model

    def run(self, adapter: Adapter | None, work: Callable[[], np.ndarray]) -> np.ndarray:
        """Does `work` while vLLM has the adapter."""
        if adapter is None:
            return work()
        try:
            with self._holding(adapter, reload=False):
                return work()
        except Refusal:
            log.warning("vLLM refused %s. It may have restarted, so it is loaded again.", adapter.name)
            with self._holding(adapter, reload=True):
                return work()

    @contextmanager
    def _holding(self, adapter: Adapter, *, reload: bool) -> Iterator[None]:
        with self._changing:
            if reload or adapter.name not in self._loaded:
                self._load(adapter)
            self._loaded.pop(adapter.name, None)
            for idle in [name for name in list(self._loaded)[:-KEPT_ADAPTERS] if not self._users[name]]:
                self._unload(idle)
            self._loaded[adapter.name] = None
            self._users[adapter.name] += 1
        try:
            yield
        finally:
            with self._changing:
                self._users -= Counter([adapter.name])

    def _load(self, adapter: Adapter) -> None:
        if adapter.name in self._endpoint.served_names():
            return
        folder = self._folder / adapter.name
        for name, content in adapter.files.items():
            folder.write_bytes(name, content)
        try:
            self._endpoint.command(
                "/load_lora_adapter", {"lora_name": adapter.name, "lora_path": folder.location}
            )
        except Refusal as error:
            raise Unsupported(
                "vLLM would not load the model's adapter. It needs --enable-lora, a --max-lora-rank as "
                "high as the model's, VLLM_ALLOW_RUNTIME_LORA_UPDATING=True, and to see "
                "models.adapter_folder.\n"
                f"{str(error).partition(chr(10))[0]}"
            ) from error

    def _unload(self, name: str) -> None:
        if name in self._endpoint.served_names():
            self._endpoint.command("/unload_lora_adapter", {"lora_name": name})
        del self._loaded[name]
        self._folder.remove(name)


class VllmPolicy:
    """Without an adapter, the server must already have the policy's weights under `served.name`."""

    batch_size = 32

    def __init__(self, vllm: Vllm, served: Served, adapter: Adapter | None) -> None:
        self._vllm, self._served, self._adapter = vllm, served, adapter
        self._model = vllm.named(adapter.name if adapter else served.name)
        self.can_decline: bool = served.stored["can_decline"]

    def probabilities(self, states: States, slates: Slates) -> np.ndarray:
        policy = self._served.prompted(self._model)
        probabilities = self._vllm.run(self._adapter, lambda: policy.probabilities(states, slates))
        metrics.count_answers("action", len(states), policy.valid_mass)
        return probabilities


@dataclass(frozen=True, eq=False, kw_only=True)
class VllmRespondent(LanguageRespondent):
    """A tuned respondent whose adapter vLLM is given when it is needed."""

    vllm: Vllm
    adapter: Adapter

    def masses(self, answers: Answers, rows: np.ndarray) -> np.ndarray:
        masses = self.vllm.run(self.adapter, partial(super().masses, answers, rows))
        metrics.count_answers("action", len(rows), masses.sum())
        return masses


def vllm_respondent(folder: Store, vllm: Vllm) -> RespondentModel:
    adapter = adapter_files(folder / "weights")
    stored = RespondentModel.load(folder, model=vllm.named(adapter.name))
    fitted = VllmRespondent(stored.fitted.model, stored.fitted.training, vllm=vllm, adapter=adapter)
    return replace(stored, fitted=fitted)
