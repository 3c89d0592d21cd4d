"""Opening the backend that the settings name, and telling which model stands behind that name."""

import logging
import os
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from grail.core.errors import Unavailable
from grail.core.pretrained import Sightings, digest, pretrained_revisions
from grail.core.store import Store
from grail.lm.interface import LanguageModel
from grail.lm.settings import SERVERS, Budget, ModelSettings, size_in_name

if TYPE_CHECKING:
    from grail.lm.endpoint import Endpoint

LISTED = ("root", "parent", "owned_by", "meta", "created")  # what /models says that may tell two apart
# Open questions, on which two models are unlikely to agree.
PROBES = {
    "Question: Which would you watch next?\nA. News\nB. Sport\nC. Music\nAnswer:": [" A", " B", " C"],
    "Out of ten dollars, I would give a stranger": [" five", " nothing", " half"],
    "Question: Tell me about yourself.\nAnswer: I grew up in": [" a", " Texas", " the"],
}

log = logging.getLogger(__name__)


def open_model(
    settings: ModelSettings, cache: Store | None = None, budget: Budget | None = None
) -> LanguageModel:
    """The model, on its backend. `cache` keeps a server's replies, and `budget` pays for them."""
    model = _open(settings, cache, budget or Budget())
    if settings.chat is not None:
        model.is_tuned = settings.chat
    model.parameters = settings.parameters or model.parameters or size_in_name(settings.name)
    model.samples = settings.samples or model.samples
    if model.samples:
        log.info("A distribution from '%s' is %d sampled replies.", settings.name, model.samples)
    return model


def side_by_side(model: ModelSettings, critic: ModelSettings) -> tuple[ModelSettings, ModelSettings]:
    """Settings under which both fit in this process. Left alone, vLLM takes nearly all of a GPU."""
    backends = {model.backend, critic.backend}
    if "vllm" not in backends or backends & set(SERVERS):
        return model, critic
    from grail.lm.network import share_gpu

    return share_gpu(model, critic)


def _open(settings: ModelSettings, cache: Store | None, budget: Budget) -> LanguageModel:
    # Imported here, since a server needs no PyTorch and a local model no client.
    if settings.backend == "transformers":
        from grail.lm.local import TransformersModel
        from grail.lm.network import device_map

        return TransformersModel(
            settings.name,
            settings.device,
            settings.precision,
            frozen=True,
            device_map=device_map(settings),
            prompt_format=settings.prompt_format,
        )

    from grail.lm.compatible import CompatibleModel
    from grail.lm.endpoint import Endpoint

    if settings.backend in ("openai", "openai-chat"):
        return CompatibleModel(settings, Endpoint(settings, cache, budget))

    from grail.lm.vllm import VllmEngine, VllmServer

    if settings.backend == "vllm":
        return VllmEngine(settings)
    return VllmServer(settings, Endpoint(settings, cache, budget))


@dataclass(frozen=True)
class Revision:
    """The version of a model that its name now gives: in a folder, on the hub or on a server."""

    settings: ModelSettings
    replies: Store  # where to cache this model's replies, apart from those of others of its name
    on_server: str | None = None

    def identity(self) -> str:
        """Its digest. Call this once the model is open, when the hub's cache holds the loaded commit."""
        return digest([self.on_server, local_identity(self.settings, ask_hub=False)])


def revision_of(settings: ModelSettings, replies: Store, budget: Budget | None = None) -> Revision:
    """Finds the revision. `replies` is the cache, which also remembers each server's earlier models."""
    if settings.backend not in SERVERS:
        return Revision(settings, replies)
    seen = Sightings(replies, [_address(settings), settings.name])
    try:
        revision = seen.recognise(*ask_server(settings, budget))
    except Unavailable:
        if (last := seen.marked("last")) is None and not seen.are_unrecorded():
            raise
        log.warning("The server of '%s' does not answer, so its cached replies are used.", settings.name)
        if last is None:
            return Revision(settings, replies)
        revision = last
    return Revision(settings, replies if revision == seen.marked("first") else replies / revision, revision)


def local_identity(settings: ModelSettings, *, ask_hub: bool = True) -> list[Any]:
    """All that decides the answers and can be read here: the settings, and the files that are loaded."""
    names = [] if settings.backend in SERVERS else [settings.name, settings.tokenizer]
    return [settings.identity, repr(settings.engine), pretrained_revisions(names, ask_hub=ask_hub)]


def ask_server(settings: ModelSettings, budget: Budget | None = None) -> tuple[str, list[float]]:
    """A digest of where it is and what it says of its model, and that model's answers to `PROBES`."""
    from grail.lm.endpoint import Endpoint  # a local model needs no client

    endpoint = Endpoint(settings, None, budget or Budget())
    return digest([_address(settings), _listed(endpoint)]), _answers(settings, endpoint).ravel().tolist()


def probe(score: Callable[..., np.ndarray]) -> np.ndarray:
    """A model's log probabilities for a few fixed answers."""
    return score(list(PROBES), list(PROBES.values()), whole_numbers=False)


def _address(settings: ModelSettings) -> str:
    return (settings.base_url or os.environ.get("OPENAI_BASE_URL", "")).rstrip("/")


def _listed(endpoint: "Endpoint") -> dict[str, Any]:
    """What /models says of the model. `created` may be the present time, so it is asked for twice."""
    first = again = endpoint.listing()
    if "created" in first:
        time.sleep(1)
        again = endpoint.listing()
    return {key: first[key] for key in LISTED if key in first and first[key] == again.get(key)}


def _answers(settings: ModelSettings, endpoint: "Endpoint") -> np.ndarray:
    """The scores of `PROBES`. Empty for a server that is only sampled, whose replies always differ."""
    if settings.backend == "vllm-server":
        from grail.lm.vllm import VllmServer

        return probe(VllmServer(settings, endpoint).score)
    if settings.backend == "openai" and not settings.samples:
        from grail.lm.compatible import EchoScorer

        scorer = EchoScorer(settings.name, endpoint)
        if not scorer.obstacle():
            return probe(scorer.score)
    return np.empty(0)
