"""Which policy `run` saves, once it has compared them."""

from collections.abc import Mapping
from typing import Any

from grail.action.baseline_settings import TreeSettings
from grail.evaluation.baseline import POSITION
from grail.evaluation.verdict import standing
from grail.jobs.config import Config

# Not knn, which keeps people's rows, or position-by-size, which wins only where the log leaks.
BASELINES = ("uniform", "position", "most-frequent", "logit", "xgboost")
NAMING = ("policy", "model", "rollouts")  # settings by which a user asks for one policy


def select_policy(config: Config, choices: Mapping[str, Any]) -> tuple[Config, dict[str, str] | None]:
    """The settings to fit, and a record of the change if they name another policy than `config` does.

    The default policy gives way to the best baseline if it is clearly worse than any. A tie changes nothing.
    """
    policies, given = choices["policies"], config.given()
    rivals = [name for name in BASELINES if name in policies and name != config.policy]
    gaps = policies[config.policy]["minus"]
    if any(map(given.get, NAMING)) or all(standing(gaps[name]["log_loss"]) != "worse" for name in rivals):
        return config, None
    best = min(rivals, key=lambda name: policies[name]["log_loss"]["value"])
    shown = f"the baseline of {choices['baseline']} alone" if best == POSITION else best
    losses = [policies[name]["log_loss"]["value"] for name in (best, config.policy)]
    reason = (
        f"The model holds {shown} in place of {config.policy}, because it did better in testing: a log-loss "
        f"of {losses[0]:.3f} against {losses[1]:.3f}. To keep {config.policy}, run with "
        f"--policy {config.policy}."
    )
    # The rivals were compared with their defaults.
    update = {"policy": best} | ({"xgboost": TreeSettings()} if best == "xgboost" else {})
    return config.model_copy(update=update), {"policy": best, "in_place_of": config.policy, "reason": reason}
