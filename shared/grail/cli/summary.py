"""The first lines of a report, in the terminal."""

import textwrap
from collections.abc import Mapping
from typing import Any

from grail.evaluation.baseline import as_shown


def print_summary(results: Mapping[str, Any]) -> None:
    if results["audit"]["overridden"]:
        print("\nThe audit failed and was overridden. These scores cannot be trusted.")
    if results.get("choices"):
        choices = as_shown(results["choices"])
        width = max(map(len, choices["policies"]))
        print(f"\n{'':{width}}  log-loss  top-1")
        for name, policy in choices["policies"].items():
            print(f"{name:{width}}  {policy['log_loss']['value']:8.3f}  {policy['top_1']['value']:5.1%}")
        print(f"\n{choices['verdict']['headline']}")
        print(textwrap.fill(" ".join(choices["verdict"]["reasons"]), 100))
    print()
