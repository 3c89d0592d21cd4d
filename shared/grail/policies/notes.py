"""What a policy can tell of its own work: settings that it chose, replies that did not parse, and traces."""

import logging
from collections.abc import Iterable, Mapping
from typing import Any

from grail.core.protocols import Policy
from grail.core.records import Choices
from grail.policies.reasoning import sample_traces

COUNTS = ("prompts", "valid_mass", "replies", "unparsed")
SHOWN_TRACES = 10
LITTLE_MASS = 0.5

log = logging.getLogger(__name__)


def notes_of(policy: Policy, choices: Choices | None = None) -> dict[str, Any]:
    """Without its traces of real people. Given the `choices` that it answered, others take their place."""
    notes = dict(getattr(policy, "notes", dict)())
    return notes | {"traces": sample_traces(policy, choices) if choices else []}


def pooled(notes: Iterable[Mapping[str, Any]]) -> dict[str, Any]:
    """The notes of several fits of one policy."""
    notes = list(notes)
    return {
        **{count: sum(note.get(count, 0) for note in notes) for count in COUNTS},
        "chosen": [note["chosen"] for note in notes if "chosen" in note],
        "traces": [trace for note in notes for trace in note.get("traces", [])][:SHOWN_TRACES],
    }


def note_warnings(name: str, notes: Mapping[str, Any]) -> list[str]:
    if notes.get("unparsed"):
        return [
            f"{notes['unparsed']:,} of {notes['replies']:,} replies of {name} named no option. They are left "
            "out of its probabilities."
        ]
    if notes.get("prompts") and (mass := notes["valid_mass"] / notes["prompts"]) < LITTLE_MASS:
        return [f"{name} puts only {mass:.0%} of its probability on the labels, and that is rescaled."]
    return []


def log_warnings(policy: Policy) -> None:
    for warning in note_warnings("the policy", notes_of(policy)):
        log.warning("Warning: %s", warning)
