"""A log's people as a predictor takes them."""

from collections.abc import Iterator

import numpy as np

from grail.core.records import States, batches
from grail.logs.dataset import Dataset

BATCH = 2048  # people; a batch is as wide as its longest history


def final_states(dataset: Dataset, people: np.ndarray | None = None) -> States:
    """These rows of `dataset.people`, or all of its members, each after their last action."""
    people = dataset.members if people is None else people
    actor = dataset.actions["person"].to_numpy()
    ends = np.searchsorted(actor, people, side="right")
    counts = ends - np.searchsorted(actor, people)
    last_session = np.append(-1, dataset.actions["session_number"])[ends]
    history = dataset.history(ends, counts, last_session, window=counts.max(initial=1))
    return States(dataset.tables, people, history)


def final_batches(dataset: Dataset) -> Iterator[tuple[States, np.ndarray | None]]:
    """The members' final states, with their arms where the log has them."""
    for rows in batches(len(dataset.members), BATCH):
        people = dataset.members[rows]
        arms = dataset.people["arm"].iloc[people].to_numpy() if "arm" in dataset.people else None
        yield final_states(dataset, people), arms


def numbers(dataset: Dataset, column: str) -> np.ndarray:
    """A column of the members. All NaN if the log lacks it."""
    # The tables that a model sees hide an outcome_pre that was measured after the treatment.
    people = dataset.tables.people if column == "outcome_pre" else dataset.people
    return people.reindex(columns=[column])[column].to_numpy(float)[dataset.members]


def answered(dataset: Dataset) -> Dataset:
    """The people who have an `outcome_post`."""
    return dataset.subset(dataset.members[~np.isnan(numbers(dataset, "outcome_post"))])
