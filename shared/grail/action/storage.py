"""Saving any policy, and loading it without knowing its kind."""

import pkgutil

from grail.action.unordered import as_stored
from grail.core.errors import InputError
from grail.core.protocols import StoredPolicy
from grail.core.store import Store
from grail.core.strangers import check_finite, check_stays_here, check_weights
from grail.lm.settings import ModelSettings

FORMAT_VERSION = 2
MANIFEST = "policy.json"
# By name, so that opening a small policy does not import a language model's libraries.
CLASSES = {
    "uniform": "grail.action.position:UniformPolicy",
    "position": "grail.action.position:PositionPolicy",
    "item-shares": "grail.action.item_shares:ItemSharesPolicy",
    "logit": "grail.action.logit:LogitPolicy",
    "compact": "grail.action.compact:CompactPolicy",
    "language": "grail.action.language:LanguagePolicy",
    "most-frequent": "grail.action.counting:MostFrequentPolicy",
    "position-by-size": "grail.action.counting:PositionBySizePolicy",
    "knn": "grail.action.neighbours:NeighbourPolicy",
    "xgboost": "grail.action.trees:TreePolicy",
    "silicon": "grail.action.silicon:SiliconPolicy",
    "reasoning": "grail.action.reasoning:StoredReasoningPolicy",
}


def save_policy(policy: StoredPolicy, store: Store) -> None:
    policy.save(store)
    store.write_json(MANIFEST, {"format_version": FORMAT_VERSION, "kind": policy.kind})


def policy_kind(store: Store) -> str:
    kind = str(store.read_manifest(MANIFEST, FORMAT_VERSION).get("kind"))
    if kind not in CLASSES:
        raise InputError(f"{store.location} holds a policy of the unknown kind '{kind}'. Upgrade GRAIL.")
    return kind


def load_policy(store: Store, device: str = "auto", *, trusted: bool = False) -> StoredPolicy:
    """Only a `trusted` policy may choose a server, or the arguments of vLLM."""
    kind = policy_kind(store)
    policy_class = pkgutil.resolve_name(CLASSES[kind])
    with store.decoding():
        check_weights(store / "weights")
        if kind == "silicon" and not trusted:
            # As they will be read, since a key has many spellings.
            settings = ModelSettings.layer(store.read_json("silicon.json")["model"], store.location)
            check_stays_here(settings, store.location)
        policy: StoredPolicy = as_stored(policy_class.load(store, device=device), store)
        if kind == "compact":
            check_finite(store, "weights.safetensors")
    return policy
