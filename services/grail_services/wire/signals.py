"""Training signals as arrays."""

import numpy as np

from grail.core.protocols import Step
from grail.core.records import Choices, Tables, branch, nest
from grail.training.gail import Batch, Rewards, Rollouts
from grail.v1.events_pb2 import Signal
from grail.v1.states_pb2 import Arrays
from grail_services.wire.packed import Named, batch_arrays, pack, read_slates, read_states, unpack


def signal_key(signal: Signal) -> str:
    """One trainer's steps share a partition, and so reach the discriminator in order."""
    return f"{signal.job_id}.{signal.trainer}"


def pack_task(task: Batch) -> Arrays:
    starts = {} if task.starts is None else batch_arrays(task.starts)
    numbers = {"penalty": np.array(task.penalty), "first_replicate": np.array(task.first_replicate)}
    return pack(numbers | nest(choices=_choice_arrays(task.choices), starts=starts))


def read_task(signal: Signal, tables: Tables) -> Batch:
    arrays = unpack(signal.task)
    choices, starts = _choices(branch(arrays, "choices"), tables), branch(arrays, "starts")
    first = int(arrays["first_replicate"])
    return Batch(
        signal.step, choices, float(arrays["penalty"]), read_states(starts, tables) if starts else None, first
    )


def pack_collected(collected: Rollouts) -> Arrays:
    steps = {
        str(number): {"rows": step.rows, "probabilities": step.probabilities, **_choice_arrays(step.choices)}
        for number, step in enumerate(collected.steps)
    }
    reference = {} if collected.reference is None else {"reference": collected.reference}
    return pack(
        {
            "probabilities": collected.probabilities,
            "steps": np.array(len(steps)),
            **reference,
            **nest(**steps),
        }
    )


def read_collected(signal: Signal, tables: Tables) -> Rollouts:
    arrays = unpack(signal.collected)
    steps = (branch(arrays, str(number)) for number in range(arrays["steps"]))
    rollouts = [Step(step["rows"], _choices(step, tables), step["probabilities"]) for step in steps]
    return Rollouts(arrays["probabilities"], arrays.get("reference"), rollouts)


def pack_verdict(verdict: Rewards) -> Arrays:
    rollouts = {str(number): rewards for number, rewards in enumerate(verdict.steps)}
    numbers = {"loss": np.array(verdict.loss), "accuracy": np.array(verdict.accuracy)}
    return pack({"rewards": verdict.logged, **numbers, **nest(rollouts=rollouts)})


def read_verdict(signal: Signal) -> Rewards | None:
    if not signal.HasField("verdict"):
        return None
    arrays = unpack(signal.verdict)
    rollouts = branch(arrays, "rollouts")
    in_order = [rollouts[str(number)] for number in range(len(rollouts))]
    return Rewards(arrays["rewards"], in_order, float(arrays["loss"]), float(arrays["accuracy"]))


def _choice_arrays(choices: Choices) -> Named:
    made = {"chosen": choices.chosen, "can_decline": np.array(choices.can_decline)}
    return batch_arrays(choices.states, choices.slates) | made


def _choices(arrays: Named, tables: Tables) -> Choices:
    states, slates = read_states(arrays, tables), read_slates(arrays, tables)
    return Choices(states, slates, arrays["chosen"], bool(arrays["can_decline"]))
