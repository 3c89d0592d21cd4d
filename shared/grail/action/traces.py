"""Samples of a reasoning policy's thoughts that may be shown to anyone.

A real prompt holds a person's attributes and session, and a thought may quote them. This person is made up.
"""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from grail.action.reasoning import KEPT_TRACES, ReasoningPolicy
from grail.core.limits import SMALLEST_GROUP
from grail.core.records import ABSENT, Choices, History, Slates, States
from grail.text.prompts import INSTRUCTION, situations


def sample_traces(policy: Any, choices: Choices) -> list[dict[str, Any]]:
    """A person with the commonest value of each attribute meets the items that were shown most."""
    if getattr(policy, "kind", None) != "reasoning":
        return []
    tables, slates = choices.states.tables, choices.slates
    people = tables.people.iloc[np.unique(choices.states.person)]
    counts = {name: cells.value_counts() for name, cells in people.items()}
    usual = {name: [count.idxmax()] for name, count in counts.items() if count.max() >= SMALLEST_GROUP}
    popular, size = pd.Series(slates.item[slates.shown]).value_counts().index, int(np.median(slates.sizes))
    count = min(len(popular) // size, KEPT_TRACES)
    item = popular.to_numpy()[: count * size].reshape(count, size)
    made_up = replace(tables, people=pd.DataFrame(usual, index=["typical"]))
    states = States(made_up, np.zeros(count, dtype=int), History.empty(count))
    shown = Slates(item, np.full_like(item, ABSENT), np.zeros_like(item))
    # A copy, so that these replies are not counted among the real ones.
    copy = ReasoningPolicy(
        policy.model, policy.settings, policy.can_decline, policy.prompt_tokens, policy.seed
    )
    copy.ask(INSTRUCTION, list(situations(states, shown, policy.can_decline)))
    return list(copy.notes()["traces"])
