"""Which policies a comparison runs, from what the user typed."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from grail.core.errors import InputError
from grail.training.recipes import POLICIES, PROMPTED, Recipe

Policies = str | Sequence[str] | Mapping[str, Mapping[str, Any]]
ALWAYS = ("uniform", "most-frequent", "position", "position-by-size")


def entrants(policies: Policies, model: str | None) -> dict[str, Recipe]:
    """Each is `P`, `P:MODEL`, a file of settings or `all`. A mapping gives names their settings."""
    if isinstance(policies, Mapping):
        given = [(name, dict(values), "") for name, values in policies.items()]
    else:
        typed = [policies] if isinstance(policies, str) else policies
        expanded = [name for one in typed for name in (POLICIES if one == "all" else [one])]
        given = [_read(one) for one in dict.fromkeys(expanded)]
    recipes = {name: Recipe.parse({"policy": name}, name) for name in ALWAYS}
    takers = [values for _, values, own in given if values.get("policy") in PROMPTED and not own]
    if model and not takers:
        raise InputError(
            "--model serves silicon and reasoning, and neither takes it here. To put another policy on a "
            f"language model, write --policy grail:{model}"
        )
    for values in takers if model else ():
        values["model"] = model
    for name, values, own in given:
        recipe = Recipe.parse(values | ({"model": own} if own else {}), name)
        if recipes.setdefault(name, recipe) != recipe:
            raise InputError(f"Two policies would be called '{name}'. Give one in a file with another name.")
    return recipes


def _read(typed: str) -> tuple[str, dict[str, Any], str]:
    """A name, settings, and the model after the colon."""
    head, _, model = typed.partition(":")
    suffix = f":{Path(model).name.removesuffix('.toml')}" if model else ""
    if head.lower().endswith(".toml"):
        return Path(head).stem + suffix, Recipe.read_layer(head), model
    if head not in POLICIES:
        raise InputError(f"'{head}' is not a policy. Use {', '.join(POLICIES)}, all, or a TOML file.")
    return head + suffix, {"policy": head}, model
