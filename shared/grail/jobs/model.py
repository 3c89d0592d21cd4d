"""A model folder: every stage that was fitted to one log, and how much of another log is new to it."""

import logging
from collections.abc import Iterator
from functools import cached_property, reduce
from operator import getitem
from pathlib import Path
from typing import TYPE_CHECKING, Any, NotRequired, TypedDict, cast

import numpy as np
import pandas as pd

from grail.core.errors import NoSuchStage
from grail.core.limits import SMALLEST_GROUP
from grail.core.lock import recover
from grail.core.privacy import TrainingPeople
from grail.core.protocols import Discriminator, Policy
from grail.core.randomness import id_keys
from grail.core.records import ABSENT, runs
from grail.core.results import Displayed
from grail.core.store import Store
from grail.core.untrusted import check_links, check_weights
from grail.report.results import Provenance

if TYPE_CHECKING:
    from grail.core.answers import Answers
    from grail.evaluation.measures import Estimate
    from grail.logs.dataset import Dataset
    from grail.logs.running_counts import CountLedger
    from grail.outcomes.predictor import OutcomeModel
    from grail.policies.pool import Weighting
    from grail.policies.registry import TrainingRecord
    from grail.policies.serving import Served
    from grail.respondents.model import RespondentModel
    from grail.retrieval.learned import LearnedRetriever

MANIFEST = "model.json"
RESPONDENT, SHARES = "respondent", "baselines/shares"
COUNTS = "running-counts"
KEYS, COLUMNS = "seen.safetensors", "seen.json"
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
    RESPONDENT,
    COUNTS,
    "people.safetensors",
    KEYS,
    COLUMNS,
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
RESPONDENT_ENTRIES = {
    "respondent.family": str,
    "respondent.questions": list,
    "respondent.fingerprint": str,
    "respondent.scores": dict | None,
}
QUOTING_CHECKS = ("unlisted_people", "mixed_column", "similar_values")  # in format 1
NEEDS = {
    "policy": "recorded slates",
    "retriever": "sessions of several steps",
    "predictor": "enough people with an outcome_post",
    RESPONDENT: "answers",
}
ROWS = {"people": "people", "items": "items", "events": "rows of the events"}
MORE_OFTEN = 0.05  # empty than in training, to be worth a note

log = logging.getLogger(__name__)


class PolicyEntries(TypedDict, total=False):
    policy: str
    backbone: str | None
    can_decline: bool
    has_positions: bool
    training: "TrainingRecord | None"
    weighting: "Weighting | None"  # of a pool
    warnings: list[str]
    minus_position: "Estimate | None"  # the policy's log-loss minus that of position, on held-out people
    kept: dict[str, str] | None  # why `run` saved another policy than the default


class HeldOut(TypedDict):
    """How a respondent did in `run`, given the answers that may be seen."""

    by: str  # what was held out
    people: int
    log_loss: float
    baseline: str
    baseline_log_loss: float
    minus_baseline: "Estimate"
    headline: str


class RespondentEntry(TypedDict):
    family: str
    backbone: str | None
    questions: list[str]
    fingerprint: str  # of the answers that it was fitted to
    scores: HeldOut | None  # None after `train`


class Manifest(Provenance, PolicyEntries):
    """What `model.json` holds, which is the result of `train`."""

    format_version: int
    stages: list[str]
    trained_until: float | None
    config: dict[str, Any]  # the settings, as given
    refits: int
    personal_data: list[str]  # warnings of parts that keep people's rows
    respondent: NotRequired[RespondentEntry]
    folder: NotRequired[str]  # in the results of `evaluate`


class UnseenColumn(TypedDict):
    table: str
    column: str
    of: int
    absent: bool
    empty: int
    empty_share_in_training: float
    unseen: int
    example: str | None


class Unseen(TypedDict):
    """What in a log is new to a model. The first three give the count `unseen`, and what it is `of`."""

    people: dict[str, int | None]  # unseen is None without the model's key
    items: dict[str, int]
    events: dict[str, int]
    columns: list[UnseenColumn]
    notes: list[str]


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
        self.manifest = cast(Manifest, self.store.read_manifest(MANIFEST, FORMAT_VERSION))
        _check_manifest(self.manifest, self.store)
        check_links(self.store)
        if self.manifest["format_version"] == 1:
            with self.store.decoding(MANIFEST):
                _drop_examples(self.manifest)
        self._device, self._server, self._trusted = device, server, trusted

    @staticmethod
    def is_at(location: str | Path) -> bool:
        """Whether this is the folder of `train` or `run`, as opposed to a language model's folder or name."""
        return any(Store(location).exists(name) for name in (MANIFEST, f"model/{MANIFEST}"))

    def has(self, stage: str) -> bool:
        """Whether this stage was fitted."""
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
        """The policy `position` or `logit`, fitted to the same log."""
        return self._load_policy(self.store / f"baselines/{name}")

    def adapted(self, policy: Policy, *, has_positions: bool) -> Policy:
        """One of its policies, made fit for a log: averaged over orders if only training had positions."""
        from grail.policies.unordered import over_orders

        return over_orders(policy) if self.manifest.get("has_positions") and not has_positions else policy

    @cached_property
    def attributes(self) -> list[str]:
        """The columns of the events that described options in its log."""
        if not self.store.exists(COLUMNS):  # it was fitted to answers alone
            return []
        with self.store.decoding(COLUMNS):
            return list(self.store.read_json(COLUMNS)["events"])

    @cached_property
    def ledger(self) -> "CountLedger | None":
        """The running counts of its log, if that had times."""
        from grail.logs import running_counts

        is_kept = self.store.exists(f"{COUNTS}/{running_counts.MANIFEST}")
        return running_counts.CountLedger.load(self.store / COUNTS) if is_kept else None

    def counted(self, dataset: "Dataset") -> "Dataset":
        """The log, with running counts that go on from those of training."""
        from grail.logs.running_counts import with_running_counts

        if self.ledger is None or self.was_fitted_to(dataset):
            return dataset
        return with_running_counts(dataset, self.ledger)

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
    def respondent(self) -> "RespondentModel":
        """What was fitted to the answers."""
        from grail.respondents.model import RespondentModel

        with self.store.decoding(RESPONDENT):
            return RespondentModel.load(self.folder(RESPONDENT))

    def was_fitted_to_answers(self, answers: "Answers") -> np.ndarray | None:
        """For each row, whether the respondent was fitted to that person and to that question.

        None if that takes a missing key.
        """
        folder, entry = self.folder(RESPONDENT), self.manifest["respondent"]
        asked = np.array([one.name in set(entry["questions"]) for one in answers.questions])[answers.question]
        if not asked.any() or answers.fingerprint == entry["fingerprint"]:
            return asked & np.isin(answers.person, answers.person[answers.known])
        known = TrainingPeople.load(folder, entry["fingerprint"], FORMAT_VERSION).among(answers.people.index)
        return None if known is None else asked & known[answers.person]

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
        """Where a stage is stored."""
        if not self.has(stage):
            raise NoSuchStage(
                f"{self.store.location} has no {stage}, because its log lacked {NEEDS[stage]}. Train on a "
                "log that has them."
            )
        return self.store / stage

    def _sentences(self) -> list[str]:
        manifest = self.manifest
        name = manifest["respondent"]["family"] if "respondent" in manifest else "A model"
        fitted = f"{manifest.get('policy', name)}, fitted to {manifest['data']['name']}"
        doubts = ["The audit of its log failed and was overridden."] * manifest["audit"]["overridden"]
        return [
            " ".join([f"{fitted}, in {self.store.location}.", *doubts]),
            *([str(kept["reason"])] if (kept := manifest.get("kept")) else []),
            *map(str, manifest.get("warnings", [])),
            *map(str, manifest.get("personal_data", [])),
        ]

    def _frames(self) -> dict[str, pd.DataFrame]:
        stages = pd.DataFrame(
            {"stage": stage, "fitted": self.has(stage), "needs": NEEDS[stage]} for stage in NEEDS
        )
        checks = training.get("checks") if (training := self.manifest.get("training")) else None
        frames = {"stages": stages} | ({"training": pd.DataFrame(checks)} if checks else {})
        if weighting := self.manifest.get("weighting"):
            with self.store.decoding(MANIFEST):
                members = [{"member": name, **own} for name, own in weighting["members"].items()]
            frames["members"] = pd.DataFrame(members)
        return frames

    def _load_policy(self, store: Store) -> Policy:
        from grail.policies.registry import load_policy

        return load_policy(store, self._device, trusted=self._trusted)


def _drop_examples(manifest: Manifest) -> None:
    """Rewords the findings of format 1 that may quote someone's id or rare value, as results copy them."""
    for finding in manifest["audit"]["findings"]:
        if finding["check"] in QUOTING_CHECKS:
            finding["message"] = f"The audit of the training log found {finding['check'].replace('_', ' ')}."


def _check_manifest(manifest: Any, store: Store) -> None:
    """Refuses damage before any work, since some entries are first read when the report is written."""
    stages = str(manifest.get("stages"))
    entries = ENTRIES | (POLICY_ENTRIES if "policy" in stages else {})
    for name, kind in (entries | (RESPONDENT_ENTRIES if RESPONDENT in stages else {})).items():
        with store.decoding(MANIFEST):
            entry = reduce(getitem, name.split("."), manifest)
        if not isinstance(entry, kind):
            raise store.damaged(MANIFEST, f"'{name}' is of the wrong kind")
    kept = manifest.get("kept")
    if kept and not (isinstance(kept, dict) and "reason" in kept):
        raise store.damaged(MANIFEST, "'kept' is of the wrong kind")
    if not isinstance(manifest.get("personal_data", []), list):
        raise store.damaged(MANIFEST, "'personal_data' is of the wrong kind")


def save_seen(dataset: "Dataset", store: Store) -> None:
    """Stores what training met. Categories are plain hashes, which hide nothing, so no rare one is kept."""
    tables = _tables(dataset)
    tables["items"] = tables["items"].iloc[np.unique(dataset.events.options.item)]
    keys = {"items": id_keys(tables["items"].index)}
    empty_shares: dict[str, dict[str, float]] = {table: {} for table in tables}
    for table, name in ((kind, name) for kind, rows in tables.items() for name in rows):
        cells = tables[table][name]
        if cells.nunique(dropna=False) < 2:
            continue
        is_text = not pd.api.types.is_float_dtype(cells) and name != "title"
        if is_text:
            values = _public_values(table, cells, dataset)
            if cells[cells.isin(values)].is_unique:
                continue  # such as an address, which is new for everyone
            keys[f"{table}/{name}"] = id_keys(values)
        empty_shares[table][name] = float(cells.isna().mean())
    store.write_arrays(KEYS, {name: np.sort(values) for name, values in keys.items()})
    store.write_json(COLUMNS, empty_shares)


def unseen(model: Model, dataset: "Dataset") -> Unseen:
    keys = model.store.read_arrays(KEYS)
    with model.store.decoding(KEYS):
        known_items = keys["items"]
    with model.store.decoding(COLUMNS):
        columns = list(_columns(model.store.read_json(COLUMNS), keys, dataset))
    known_people = model.knows(dataset)
    new_items, shown = ~np.isin(id_keys(dataset.tables.items.index), known_items), dataset.events.options.item
    found: Unseen = {
        "people": {
            "unseen": None if known_people is None else int((~known_people).sum()),
            "of": len(dataset.members),
        },
        "items": {"unseen": int(new_items.sum()), "of": len(new_items)},
        "events": {"unseen": int(new_items[shown].sum()), "of": len(shown)},
        "columns": columns,
        "notes": [],
    }
    found["notes"] += [] if model.was_fitted_to(dataset) else _notes(found)
    return found


def tell_unseen(model: Model, dataset: "Dataset") -> Unseen:
    found = unseen(model, dataset)
    for note in found["notes"]:
        log.warning("Note: %s", note)
    return found


def _tables(dataset: "Dataset") -> dict[str, pd.DataFrame]:
    tables = dataset.tables
    people = tables.people.iloc[dataset.members]
    return {"people": people, "items": tables.items, "events": tables.offer_attributes}


def _public_values(kind: str, cells: pd.Series, dataset: "Dataset") -> pd.Index:
    """The values that may be stored or quoted: any of an item's, and what enough people have."""
    if kind == "items":
        return pd.Index(cells.dropna().unique())
    if kind == "people":
        people = cells.value_counts()
    else:
        # A person's attribute may be repeated on each of their events.
        people = pd.Series(_person_of_offer(dataset)).replace(ABSENT, np.nan).groupby(cells).nunique()
    return people.index[people >= SMALLEST_GROUP]


def _person_of_offer(dataset: "Dataset") -> np.ndarray:
    slates = dataset.actions.drop_duplicates("start")
    sizes = slates["size"].clip(lower=1).to_numpy()
    rows = runs(slates["start"], sizes)
    person = np.full(len(dataset.tables.offers), ABSENT)
    person[dataset.events.options.offer[rows]] = slates["person"].to_numpy().repeat(sizes)
    return person


def _columns(
    empty_shares: dict[str, dict[str, float]], keys: dict[str, np.ndarray], dataset: "Dataset"
) -> Iterator[UnseenColumn]:
    from grail.features.columns import as_text  # slow to import

    for kind, table in _tables(dataset).items():
        for name, share in empty_shares[kind].items() if len(table) else ():
            cells = table[name].dropna() if name in table else pd.Series()
            known = keys.get(f"{kind}/{name}")
            counts = as_text(cells.head(0) if known is None else cells).value_counts()
            new = counts[~np.isin(id_keys(counts.index), [] if known is None else known)]
            quotable = (
                new.index.intersection(_public_values(kind, as_text(cells), dataset)) if len(new) else []
            )
            yield {
                "table": kind,
                "column": name,
                "of": len(table),
                "absent": name not in table,
                "empty": len(table) - len(cells),
                "empty_share_in_training": share,
                "unseen": int(new.sum()),
                "example": quotable[0][:60] if len(quotable) else None,
            }


def _notes(found: Unseen) -> Iterator[str]:
    people, items, events = found["people"], found["items"], found["events"]
    if people["unseen"] is None:
        yield "Which people are new to the model is not known, because the key to its hashed ids is not here."
    elif people["unseen"]:
        yield (
            f"{people['unseen']:,} of the {people['of']:,} people are new to the model. It goes by their "
            "attributes and earlier steps."
        )
    if items["unseen"]:
        share = f", and make up {events['unseen'] / events['of']:.1%} of the events" if events["of"] else ""
        yield (
            f"{items['unseen']:,} of the {items['of']:,} items never appeared in training{share}. The model "
            "goes by their titles and attributes, and by their running counts where a log has times."
        )
    for kind in ROWS:
        if absent := [one["column"] for one in found["columns"] if one["table"] == kind and one["absent"]]:
            yield f"The {kind} lack columns that training had, which count as unknown: {', '.join(absent)}."
    for column in (one for one in found["columns"] if not one["absent"]):
        name, rows, usual = column["column"], ROWS[column["table"]], column["empty_share_in_training"]
        if column["empty"] / column["of"] > (usual + MORE_OFTEN if usual else 0):
            yield (
                f"'{name}' is empty for {column['empty']:,} of the {column['of']:,} {rows}, against "
                f"{usual:.1%} in training. It counts as unknown there."
            )
        if column["unseen"]:
            example = f", such as '{column['example']}'" if column["example"] else ""
            had = "never had" if column["table"] == "items" else "had seldom or never"
            yield (
                f"{column['unseen']:,} of the {column['of']:,} {rows} have a value of '{name}' that training "
                f"{had}{example}. It counts as none of the known ones."
            )
