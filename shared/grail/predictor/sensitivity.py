"""How strong a hidden cause would have to be to explain an association away.

Strength is the robustness value of Cinelli and Hazlett: the share of the otherwise unexplained variance,
both of the exposure and of the outcome, that the cause would have to account for.
"""

import numpy as np
from scipy import stats

from grail.predictor.model import OutcomeModel


def sensitivity_bound(predictor: OutcomeModel, shift: np.ndarray) -> dict[str, float]:
    """For the linear part of the difference between two sets of trajectories.

    `shift` is the mean of `predictor.design` over one set, less its mean over the other. A cause of
    strength `bound` could bring zero inside the 95% interval, and one of strength `to_zero` could erase it.
    """
    linear = predictor.regression.linear
    contrast = shift[predictor.manifest.inputs.exposure]
    own = slice(-len(contrast), None)
    variance = contrast @ linear.covariance[own, own] @ contrast
    t = contrast @ linear.coefficients[0, own] / np.sqrt(variance) if variance > 0 else 0.0
    freedom = float(linear.freedom)
    return {"bound": robustness_value(t, freedom, alpha=0.05), "to_zero": robustness_value(t, freedom)}


def robustness_value(t: float, freedom: float, alpha: float = 1.0) -> float:
    """The least strength that leaves a coefficient with this t statistic a p-value of `alpha`."""
    partial = abs(t) / np.sqrt(freedom)
    critical = stats.t.ppf(1 - alpha / 2, freedom - 1) / np.sqrt(freedom - 1)
    if partial <= critical:
        return 0.0
    if partial * critical > 1:  # here a cause that explains less of the outcome does more harm
        return float((partial**2 - critical**2) / (1 + partial**2))
    excess = partial - critical
    return float((np.sqrt(excess**4 + 4 * excess**2) - excess**2) / 2)
