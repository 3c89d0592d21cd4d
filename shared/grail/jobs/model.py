"""A model folder: every stage that was fitted to one log."""

from functools import cached_property, reduce
from operator import getitem
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from grail.core.errors import NoSuchStage
from grail.core.lock import recover
from grail.core.privacy import TrainingPeople
from grail.core.protocols import Discriminator, Policy
from grail.core.results import Displayed
from grail.core.store import Store
from grail.core.untrusted import check_links, check_weights

if TYPE_CHECKING:
    from grail.logs.dataset import Dataset
    from grail.outcomes.predictor import OutcomeModel
    from grail.policies.serving import Served
    from grail.retrieval.learned import LearnedRetriever

MANIFEST = "model.json"
FORMAT_VERSION = 2
BASELINES = ("position", "logit")
# All that a model folder may hold
PARTS = (
    MANIFEST,
    "policy",
    "refits",
    "baselines",
    "discriminator",
    "retriever",
    "predictor",
    "people.safetensors",
    "seen.safetensors",
    "seen.json",
)
ENTRIES: dict[str, Any] = {
    "stages": list,
    "data.name": str,
    "data.synthetic": bool,
    "data.fingerprint": str,
    "audit.overridden": bool,
    "audit.findings": list,
    "config": dict,
    "seed": int,
    "refits": int,
    "versions": dict,
}
POLICY_ENTRIES = {
    "policy": str,
    "backbone": str | None,
    "can_decline": bool,
    "training": dict | None,
    "warnings": list,
    "minus_position": dict | None,
}
QUOTING_CHECKS = ("unlisted_people", "mixed_column", "similar_values")  # in format 1
NEEDS = {
    "policy": "recorded slates",
    "retriever": "sessions of several steps",
    "predictor": "enough people with an outcome_post",
}


class Model(Displayed):
    """Opens a model folder, or the folder of a run. A stage and its libraries load when it is first used.

    With `server`, the address of a vLLM server up to /v1, a language-model policy runs there. `trusted` lets
    the folder itself name a server to send prompts and a key to, or arguments for vLLM.
    """

    def __init__(
        self, location: str | Path, device: str = "auto", server: str | None = None, *, trusted: bool = False
    ) -> None:
        recover(location)
        store = Store(location)
        self.store = store / "model" if store.exists(f"model/{MANIFEST}") else store
        self.manifest: dict[str, Any] = self.store.read_manifest(MANIFEST, FORMAT_VERSION)
        _check_manifest(self.manifest, self.store)
        check_links(self.store)
        if self.manifest["format_version"] == 1:
            with self.store.decoding(MANIFEST):
                _drop_examples(self.manifest["audit"]["findings"])
        self._device, self._server, self._trusted = device, server, trusted

    def has(self, stage: str) -> bool:
        return stage in self.manifest["stages"]

    @cached_property
    def policy(self) -> Policy:
        if self._server:
            from grail.policies.unordered import as_stored

            served: Policy = as_stored(self.served.policy(self._server), self.folder("policy"))
            return served
        return self._load_policy(self.folder("policy"))

    @cached_property
    def served(self) -> "Served":
        from grail.policies.serving import Served

        folder = self.folder("policy")
        with folder.decoding():
            served = Served(folder)
            check_weights(folder / "weights")
            if served.base.startswith("-"):
                raise folder.damaged("", f"vLLM would take the model's name '{served.base}' for a flag")
        return served

    @cached_property
    def refits(self) -> list[Policy]:
        """The policy, fitted again to bootstrap samples of people."""
        return [self._load_policy(self.store / f"refits/{index}") for index in range(self.manifest["refits"])]

    def baseline(self, name: str) -> Policy:
        return self._load_policy(self.store / f"baselines/{name}")

    def adapted(self, policy: Policy, *, has_positions: bool) -> Policy:
        """One of its policies, for a log. If only training had positions, it is averaged over orders."""
        from grail.policies.unordered import over_orders

        return over_orders(policy) if self.manifest.get("has_positions") and not has_positions else policy

    @cached_property
    def discriminator(self) -> Discriminator:
        from grail.discriminator.storage import MANIFEST, load_discriminator

        if not self.store.exists(f"discriminator/{MANIFEST}"):
            raise NoSuchStage(f"{self.store.location} has no discriminator. Train it with --policy grail.")
        with self.store.decoding("discriminator"):
            return load_discriminator(self.store / "discriminator", self._device)

    @cached_property
    def retriever(self) -> "LearnedRetriever":
        from grail.retrieval.learned import load_retriever

        with self.store.decoding("retriever"):
            return load_retriever(self.folder("retriever"))

    @cached_property
    def predictor(self) -> "OutcomeModel":
        from grail.outcomes.predictor import load_predictor

        with self.store.decoding("predictor"):
            return load_predictor(self.folder("predictor"))

    @cached_property
    def people(self) -> TrainingPeople:
        manifest = self.manifest
        return TrainingPeople.load(self.store, manifest["data"]["fingerprint"], manifest["format_version"])

    @property
    def trained_on(self) -> np.ndarray:
        """Keyed hashes of the people's ids. The ids themselves are not stored."""
        return self.people.hashes

    def was_fitted_to(self, dataset: "Dataset") -> bool:
        return bool(dataset.fingerprint == self.manifest["data"]["fingerprint"])

    def knows(self, dataset: "Dataset") -> np.ndarray | None:
        """Whether it was trained on each of the log's people. None if that takes a missing key."""
        known = self.people.among(dataset.person_ids)
        return np.ones(len(dataset.members), bool) if known is None and self.was_fitted_to(dataset) else known

    def folder(self, stage: str) -> Store:
        if not self.has(stage):
            raise NoSuchStage(
                f"{self.store.location} has no {stage}, because its log lacked {NEEDS[stage]}. Train on a "
                "log that has them."
            )
        return self.store / stage

    def _sentences(self) -> list[str]:
        manifest = self.manifest
        fitted = f"{manifest.get('policy', 'A model')}, fitted to {manifest['data']['name']}"
        doubts = ["The audit of its log failed and was overridden."] * manifest["audit"]["overridden"]
        return [
            " ".join([f"{fitted}, in {self.store.location}.", *doubts]),
            *([str(manifest["kept"]["reason"])] if manifest.get("kept") else []),
            *map(str, manifest.get("warnings", [])),
            *map(str, manifest.get("personal_data", [])),
        ]

    def _frames(self) -> dict[str, pd.DataFrame]:
        stages = pd.DataFrame(
            {"stage": stage, "fitted": self.has(stage), "needs": NEEDS[stage]} for stage in NEEDS
        )
        checks = (self.manifest.get("training") or {}).get("checks")
        return {"stages": stages} | ({"training": pd.DataFrame(checks)} if checks else {})

    def _load_policy(self, store: Store) -> Policy:
        from grail.policies.registry import load_policy

        return load_policy(store, self._device, trusted=self._trusted)


def _drop_examples(findings: list[dict[str, str]]) -> None:
    """An old finding may quote someone's id or rare value, and new results would copy it."""
    for finding in findings:
        if finding["check"] in QUOTING_CHECKS:
            finding["message"] = f"The audit of the training log found {finding['check'].replace('_', ' ')}."


def _check_manifest(manifest: dict[str, Any], store: Store) -> None:
    """Before any work, since some entries are first read when the report is written."""
    has_policy = "policy" in str(manifest.get("stages"))
    for name, kind in (ENTRIES | (POLICY_ENTRIES if has_policy else {})).items():
        with store.decoding(MANIFEST):
            entry = reduce(getitem, name.split("."), manifest)
        if not isinstance(entry, kind):
            raise store.damaged(MANIFEST, f"'{name}' is of the wrong kind")
    kept = manifest.get("kept")
    if kept and not (isinstance(kept, dict) and "reason" in kept):
        raise store.damaged(MANIFEST, "'kept' is of the wrong kind")
    if not isinstance(manifest.get("personal_data", []), list):
        raise store.damaged(MANIFEST, "'personal_data' is of the wrong kind")
