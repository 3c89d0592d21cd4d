"""Scoring a policy on logged choices, and holding people out to do so while it is fitted."""

from itertools import pairwise

import numpy as np
from numpy.typing import ArrayLike

from grail.core.errors import InputError
from grail.core.progress import track
from grail.core.protocols import Policy
from grail.core.randomness import assign_folds, derive_seed
from grail.core.records import Choices, Rows, batches

SMALLEST = 1e-12  # keeps the log-loss of a policy that rules out the real choice finite
OPTIONS_AT_ONCE = 8192
NARROW = 8  # options. Padding up to here costs too little to be worth avoiding.
MANY_OPTIONS = 50  # in the mean slate of a log whose slates are wide
INNER_FOLDS = 5
FEWEST_SPLITS, MOST_SPLITS = 3, 10
ENOUGH_HELD_OUT = 4000  # slates, past which another inner split adds little
MOST_HELD_OUT = 20_000  # slates of one split, which are thinned past this
LATER_SHARES = (0.15, 0.3, 0.45)  # of the slates, that lie after each cut in time
NEW_SHARE = 0.3  # of the latest options, from which the items count as turning over
TOLERANCE = 1e-4  # of a sum of chances


def predict(policy: Policy, choices: Choices) -> np.ndarray:
    """[N, M + 1] checked chances, in batches of bounded size. The policy is not shown what was chosen."""
    name, width = getattr(policy, "kind", "") or type(policy).__name__, choices.slates.item.shape[1]
    trims = width > NARROW and not getattr(policy, "batch_size", None)
    pieces = (
        like_sized(choices, OPTIONS_AT_ONCE) if trims else batches(len(choices), batch_size(policy, choices))
    )
    chances = np.zeros((len(choices), width + 1))
    for rows in track(list[Rows](pieces), "Scoring slates"):
        slates = choices.slates[rows].trimmed() if trims else choices.slates[rows]
        # A policy that has learned of declining may expect it in a log where nobody does.
        part = checked(policy.probabilities(choices.states[rows], slates), slates.allowed(True), name)
        chances[rows, : part.shape[1] - 1], chances[rows, -1] = part[:, :-1], part[:, -1]
    return chances


def like_sized(choices: Choices, options_at_once: int) -> list[np.ndarray]:
    """The rows in batches of at most that many options, with little padding once they are `trimmed`."""
    sizes = choices.slates.sizes
    order, pieces = np.argsort(-sizes, kind="stable"), []
    while len(order):
        widest = sizes[order[0]]
        rows = order[: max(options_at_once // widest, 1)]
        rows = rows[(2 * sizes[rows] >= widest) | (widest <= NARROW)]
        pieces.append(np.sort(rows))
        order = order[len(rows) :]
    return pieces


def checked(chances: ArrayLike, allowed: np.ndarray, name: str) -> np.ndarray:
    """Refuses a policy's answer unless each row is a distribution, since any score of it would mislead."""
    chances = np.asarray(chances, dtype=float)
    if chances.shape != allowed.shape:
        raise InputError(
            f"The policy {name} gave the shape {chances.shape}, and not {allowed.shape}. It must give a row "
            "for each slate, with a column for each option and a last one for declining."
        )
    if not (chances >= 0).all() or chances[~allowed].any() or abs(chances.sum(axis=1) - 1).max() > TOLERANCE:
        raise InputError(
            f"The policy {name} must give chances that sum to 1 in each row, with 0 for a choice that is not "
            "open. slates.allowed(can_decline) says which are."
        )
    return chances


def score_in_pieces(policy: Policy, choices: Choices, size: int) -> np.ndarray:
    """As `predict`, with `size` slates at a time, unchecked, and showing no progress."""
    # A policy keeps a batch's features while the batch exists, so one that fits is not copied.
    parts = [choices] if len(choices) <= size else (choices[rows] for rows in batches(len(choices), size))
    return np.concatenate([policy.probabilities(part.states, part.slates) for part in parts])


def batch_size(policy: Policy, choices: Choices) -> int:
    """A slow policy names a small size of its own, so that progress is seen."""
    return getattr(policy, "batch_size", None) or max(OPTIONS_AT_ONCE // choices.slates.item.shape[1], 1)


def log_losses(probabilities: np.ndarray, chosen: np.ndarray) -> np.ndarray:
    return -np.log(probabilities[np.arange(len(chosen)), chosen].clip(min=SMALLEST))


def inner_folds(choices: Choices, seed: int, count: int = INNER_FOLDS) -> np.ndarray:
    """[N] each slate's fold, by person, for choosing settings within the training data."""
    people, person = np.unique(choices.states.person, return_inverse=True)
    ids = choices.states.tables.people.index[people]
    return assign_folds(ids, count, derive_seed(seed, "inner"))[person]


def inner_splits(choices: Choices, seed: int, *, forward: bool) -> list[tuple[np.ndarray, np.ndarray]]:
    """The rows that each inner fit learns from, and those that it is scored on. No row is scored twice.

    They are split by person, or with `forward` by time. One person's slates are split in their own order.
    """
    splits = _later_splits(choices.time) if forward and choices.time is not None else []
    if not splits:
        count = int(np.clip(len(choices) // ENOUGH_HELD_OUT, FEWEST_SPLITS, MOST_SPLITS))
        fold = inner_folds(choices, seed, count)
        splits = [(fold != held, fold == held) for held in np.unique(fold) if fold.any()]
    splits = splits or _later_splits(np.arange(len(choices), dtype=float))
    before = np.cumsum([0, *(held.sum() for _, held in splits)])
    return [
        (np.flatnonzero(kept), np.flatnonzero(held)[:: held.sum() // MOST_HELD_OUT + 1])
        for (kept, held), scored in zip(splits, before, strict=False)
        if scored < ENOUGH_HELD_OUT
    ]


def _later_splits(time: np.ndarray) -> list[tuple[np.ndarray, np.ndarray]]:
    """Masks of the past and of the period that follows it, the latest period first."""
    if np.isnan(time).all():
        return []
    cuts = np.nanquantile(time, 1 - np.array(LATER_SHARES), method="higher")
    splits = [(time < cut, (time >= cut) & (time < end)) for end, cut in pairwise([np.inf, *cuts])]
    return [(past, later) for past, later in splits if past.any() and later.any()]


def items_turn_over(choices: Choices, share: float = NEW_SHARE) -> bool:
    """Whether many of the latest options are new since the first half of the log, as they are in news."""
    if choices.time is None or np.isnan(choices.time).all():
        return False
    middle, late = np.nanquantile(choices.time, [0.5, 1 - LATER_SHARES[0]])
    early, latest = choices.slates[choices.time <= middle], choices.slates[choices.time >= late]
    known = np.isin(latest.item[latest.shown], early.item[early.shown])
    return bool(known.mean() < 1 - share)
