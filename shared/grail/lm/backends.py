"""Opening the backend that the settings name."""

import logging

from grail.core.store import Store
from grail.lm.interface import LanguageModel
from grail.lm.settings import SERVERS, ModelSettings, size_in_name
from grail.lm.spending import Budget

log = logging.getLogger(__name__)


def open_model(
    settings: ModelSettings, cache: Store | None = None, budget: Budget | None = None
) -> LanguageModel:
    """`cache` keeps a server's replies, and `budget` pays for them."""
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
    from grail.lm.placement import share_gpu

    return share_gpu(model, critic)


def _open(settings: ModelSettings, cache: Store | None, budget: Budget) -> LanguageModel:
    # Imported here, since a server needs no PyTorch and a local model no client.
    if settings.backend == "transformers":
        from grail.lm.local import TransformersModel
        from grail.lm.placement import device_map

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
