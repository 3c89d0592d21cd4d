"""Retrying a request that failed for a passing reason."""

from collections.abc import Callable
from typing import Any

import tenacity


def retrying(
    is_passing: Callable[[BaseException], bool],
    stop: tenacity.stop.stop_base,
    waits: tuple[float, float] = (0.25, 8),
    **options: Any,
) -> tenacity.Retrying:
    """Backs off at random, from the first of `waits` to the second, in seconds. The last error is raised."""
    wait = tenacity.wait_random_exponential(*waits)
    retry = tenacity.retry_if_exception(is_passing)
    return tenacity.Retrying(retry=retry, stop=stop, wait=wait, reraise=True, **options)
