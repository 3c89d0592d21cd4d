"""The revisions of the models that a job uses, which keep it from resuming on other models."""

from typing import TYPE_CHECKING, Any

from grail.core.pretrained import Sightings, digest, pretrained_revisions
from grail.core.store import Store
from grail.features.embeddings import DEFAULT_MODEL, titles
from grail.jobs.model import Model
from grail.lm.backends import probe, revision_of
from grail.lm.settings import SERVERS, Budget
from grail.logs.dataset import Dataset

if TYPE_CHECKING:  # it imports every family, which a job that fits nothing does without
    from grail.training.recipes import Recipe


def recipe_revisions(
    recipe: "Recipe", dataset: Dataset, replies: Store, budget: Budget | None = None
) -> dict[str, str | None]:
    """Of every pretrained model that fitting may load or ask. `replies` keeps what is known of a server."""
    revisions = pretrained_revisions(pretrained_names(recipe, dataset))
    if recipe.family.language_model != "prompted":
        return revisions
    settings = recipe.model_settings()
    return revisions | {"silicon": revision_of(settings, replies, budget).identity()}


def pretrained_names(recipe: "Recipe", dataset: Dataset) -> list[str | None]:
    """The models that fitting may load in this process."""
    names = [recipe.model]
    if recipe.family.language_model == "prompted":
        settings = recipe.model_settings()
        names = [None if settings.backend in SERVERS else settings.name]
    if _has_titles(dataset):
        names.append(recipe.embedding_model)
        names.append(recipe.retrieval.embedding_model if hasattr(recipe, "retrieval") else None)
    if recipe.training.discriminator == "text":
        names.append(recipe.training.discriminator_model)
    return names


def backbone_revisions(model: Model, replies: Store) -> list[str]:
    """Of the language model that a fitted model names and does not hold. Empty if it has none."""
    if not model.manifest.get("backbone"):
        return []

    from grail.lm.vllm import VllmServer  # slow to import

    # Loading the policy also refuses a folder that may not choose a server.
    policy: Any = model.policy
    if getattr(policy, "kind", None) == "silicon":
        return [revision_of(policy.settings, replies).identity()]
    if isinstance(served := getattr(policy, "model", None), VllmServer):
        return [Sightings(replies, served.name).recognise(None, probe(served.score))]
    return [digest(pretrained_revisions([model.served.base], ask_hub=False))]


def embedding_revisions(model: Model, dataset: Dataset) -> dict[str, str | None]:
    """A model embeds the titles that it has not seen with whatever now has its embedding model's name."""
    if not _has_titles(dataset):
        return {}
    config = model.manifest["config"]
    tables = (config, config.get("retrieval", {}))
    names = [table.get("embedding_model", DEFAULT_MODEL) for table in tables]
    # Most logs have no new title, so one that has never been downloaded is no reason to need the network.
    return pretrained_revisions(
        name for name, at_hand in pretrained_revisions(names, ask_hub=False).items() if at_hand
    )


def _has_titles(dataset: Dataset) -> bool:
    return bool(titles(dataset.tables.items).notna().any())
