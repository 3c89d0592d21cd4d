"""From a version to its policies. One on a language model always runs on the cluster's own vLLM."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, cached_property, lru_cache

from grail.core import weights
from grail.core.errors import InputError, Unsupported
from grail.core.protocols import Policy
from grail.core.store import Store
from grail.jobs.model import BASELINES, Model
from grail.policies.compact import CompactPolicy
from grail.policies.registry import load_policy, policy_kind
from grail.policies.serving import Served
from grail.policies.unordered import as_stored
from grail_services.settings import Models
from grail_services.stages.adapters import ADAPTER_WEIGHTS, Vllm, VllmPolicy, adapter_files
from grail_services.storage.course import Course
from grail_services.storage.ids import SNAPSHOT
from grail_services.storage.storage import Storage

Which = int | str | None  # a refit, a baseline, or the policy itself
LANGUAGE_KINDS = ("language", "silicon", "reasoning")


@dataclass(frozen=True)
class Policies:
    get: Callable[[Which], Policy]
    can_decline: bool


class PolicyLoader:
    def __init__(self, models: Models, storage: Storage) -> None:
        self._models, self._storage = models, storage
        # The versions of one trainer share its encoder, which remembers the log's vectors.
        self._untrained = lru_cache(16)(lambda location: CompactPolicy.load(Store(location)))
        self._snapshot = lru_cache(16)(self._read_snapshot)

    def load(self, version: str) -> Policies:
        if snapshot := re.fullmatch(SNAPSHOT, version):
            return self._snapshot(*snapshot.groups())
        model = self._storage.inputs.model(version)
        return Policies(
            cache(lambda which: self._stored(_folder(model, which))), model.manifest.get("can_decline", False)
        )

    @cached_property
    def _vllm(self) -> Vllm:
        return Vllm(self._models)

    def _stored(self, folder: Store) -> Policy:
        if (kind := policy_kind(folder)) not in LANGUAGE_KINDS:
            return load_policy(folder, "cpu")
        served = Served(folder)
        self._models.check_serves(kind, served.base)
        adapter = None
        if kind == "language" and served.stored["settings"]["weights"] == "lora":
            trained = (folder / "weights").read_arrays(ADAPTER_WEIGHTS)
            adapter = adapter_files(folder / "weights", trained)
        stored: Policy = as_stored(VllmPolicy(self._vllm, served, adapter), folder)
        return stored

    def _read_snapshot(self, job_id: str, trainer: str, version: str) -> Policies:
        course = Course(self._storage.ledger.work(job_id), int(trainer))
        trained = course.weights(int(version))
        policy: CompactPolicy | VllmPolicy
        if policy_kind(course.untrained) == "compact":
            untrained = self._untrained(course.untrained.location)
            policy = CompactPolicy(untrained.encoder, untrained.widths, untrained.can_decline)
            weights.set_weights(policy.network, trained)
        else:
            served = Served(course.untrained)
            self._models.check_serves("language", served.base)
            # In memory, PEFT names a weight after its adapter too.
            as_stored = {name.replace(".default.", "."): array for name, array in trained.items()}
            policy = VllmPolicy(self._vllm, served, adapter_files(course.untrained / "weights", as_stored))

        def get(which: Which) -> Policy:
            if which is not None:
                raise Unsupported("A policy has no refits or baselines until its training has ended.")
            return policy

        return Policies(get, policy.can_decline)


def _folder(model: Model, which: Which) -> Store:
    policy = model.folder("policy")
    if which is None:
        return policy
    if which in BASELINES:
        return model.store / f"baselines/{which}"
    if isinstance(which, int) and which < model.manifest["refits"]:
        return model.store / f"refits/{which}"
    raise InputError(
        f"The model has {model.manifest['refits']} refits, and the baselines {' and '.join(BASELINES)}."
    )
