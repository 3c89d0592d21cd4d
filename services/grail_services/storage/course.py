"""What the parts of a training job share through the store, for one trainer."""

from typing import Any

import numpy as np

from grail.core.store import Store

FORMAT_VERSION = 1
Arrays = dict[str, np.ndarray]


class Course:
    """Each step's weights are kept until the learner's checkpoint passes them, so any step can be redone."""

    def __init__(self, work: Store, trainer: int) -> None:
        self._store = work / f"trainer-{trainer}"
        self.untrained = self._store / "policy"
        self._versions, self._discriminators = self._store / "versions", self._store / "discriminators"

    def plan(self) -> dict[str, Any]:
        return self._store.read_manifest("plan.json", FORMAT_VERSION)

    def write_plan(self, **plan: Any) -> None:
        self._store.write_json("plan.json", {"format_version": FORMAT_VERSION, **plan})

    def weights(self, version: int) -> Arrays:
        return self._versions.read_arrays(f"{version}.safetensors")

    def write_weights(self, version: int, weights: Arrays) -> None:
        self._versions.write_arrays(f"{version}.safetensors", weights)

    def discriminator(self, step: int) -> Arrays:
        return self._discriminators.read_arrays(f"{step}.safetensors")

    def write_discriminator(self, step: int, state: Arrays) -> None:
        self._discriminators.write_arrays(f"{step}.safetensors", state)

    def is_settled(self, step: int) -> bool:
        return self._store.exists("settled.json") and step < self._store.read_json("settled.json")

    def settle(self, step: int, max_staleness: int) -> None:
        """Version 0 stays, as the reference."""
        self._store.write_json("settled.json", step)
        for folder, first_needed in ((self._versions, step - max_staleness), (self._discriminators, step)):
            whole = [name for name in folder.names() if name.endswith(".safetensors")]
            folder.remove_files([name for name in whole if 0 < int(name.partition(".")[0]) < first_needed])
