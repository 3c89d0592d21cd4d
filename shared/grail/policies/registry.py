"""Saving any policy, and loading it without knowing its kind."""

import pkgutil

from grail.core.errors import InputError
from grail.core.protocols import StoredPolicy
from grail.core.store import Store
from grail.core.untrusted import check_finite, check_stays_here, check_weights
from grail.lm.settings import ModelSettings
from grail.policies.unordered import as_stored

FORMAT_VERSION = 2
MANIFEST = "policy.json"
# By name, so that opening a small policy does not import a language model's libraries.
CLASSES = {
    "uniform": "grail.policies.baselines:UniformPolicy",
    "position": "grail.policies.baselines:PositionPolicy",
    "item-shares": "grail.policies.baselines:ItemSharesPolicy",
    "logit": "grail.policies.logit:LogitPolicy",
    "compact": "grail.policies.compact:CompactPolicy",
    "language": "grail.policies.language:LanguagePolicy",
    "most-frequent": "grail.policies.baselines:MostFrequentPolicy",
    "position-by-size": "grail.policies.baselines:PositionBySizePolicy",
    "knn": "grail.policies.neighbours:NeighbourPolicy",
    "xgboost": "grail.policies.trees:TreePolicy",
    "silicon": "grail.policies.silicon:SiliconPolicy",
    "reasoning": "grail.policies.reasoning:StoredReasoningPolicy",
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
