"""A whole data set: its log, its answers, or both, as one `Dataset`."""

from collections.abc import Collection, Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from grail.core.answers import Answers, Question
from grail.core.records import Tables
from grail.logs.answer_audit import audit_answers
from grail.logs.answers import load_answers
from grail.logs.audit import Audit, audit
from grail.logs.dataset import Dataset
from grail.logs.events import no_events
from grail.logs.reading import Data, holds, load


def load_whole(
    data: Data | Answers, scales: Sequence[Question] = (), attributes: Collection[str] = ()
) -> Dataset:
    """As `load`, with `answers` if there are any. `scales` are those of `load_answers`."""
    held = holds(data)
    if "answers" not in held and not isinstance(data, Answers):
        return load(data, attributes=attributes)
    answers = load_answers(data, scales)
    if (
        held != {"answers"}
        and not isinstance(data, Answers)
        and has_log(log := load(data, attributes=attributes))
    ):
        return replace(log, answers=answers)
    people, description = answers.people, answers.description
    items = pd.DataFrame(index=pd.Index([], dtype="str", name="item_id"))
    tables = Tables(people, items, pd.DataFrame(), description.outcome)
    return Dataset(
        answers.name, description, tables, people, no_events(), np.arange(len(people)), (), answers
    )


def has_log(dataset: Dataset) -> bool:
    """Whether it has events or outcomes, as opposed to answers alone."""
    return len(dataset.actions) > 0 or "outcome_post" in dataset.people


def audit_whole(dataset: Dataset) -> Audit:
    if dataset.answers is None:
        return audit(dataset)
    found = audit_answers(dataset.answers)
    return audit(dataset).joined(found) if has_log(dataset) else found
