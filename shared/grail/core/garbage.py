"""How often Python looks for cycles of garbage."""

import gc

NEW_OBJECTS = 20_000  # between two looks. Python 3.11 waits for 700.


def collect_less_often() -> None:
    """Importing PyTorch and its kin makes a million lasting objects, which each full look goes over again."""
    gc.set_threshold(NEW_OBJECTS)
