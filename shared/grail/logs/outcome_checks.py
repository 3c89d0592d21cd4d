"""Whether an attribute of people is a copy of the outcome, judged by what it predicts for held-out people."""

from collections.abc import Collection, Iterator

import numpy as np
import pandas as pd

from grail.core.randomness import generator
from grail.logs.dataset import Dataset
from grail.logs.findings import REMEDY, Finding

FEWEST_PEOPLE, MOST_PEOPLE, MOST_TERMS = 40, 4000, 12


def outcome_leaks(dataset: Dataset, before: Collection[str]) -> Iterator[Finding]:
    if "outcome_post" not in dataset.people:
        return
    rows = dataset.members[dataset.people["outcome_post"].notna().to_numpy()[dataset.members]]
    people = dataset.people.iloc[generator(0, "audit").permutation(rows)[:MOST_PEOPLE]]
    post = people["outcome_post"].to_numpy()
    pre = people.get("outcome_pre", pd.Series(np.nan, people.index))
    if pre.count() >= FEWEST_PEOPLE and (pre == post)[pre.notna()].all():
        message = "outcome_pre equals outcome_post for everyone. Check that they are not the same question."
        yield Finding("unchanged_outcome", "warning", message, "outcome_pre")
    for column in dataset.tables.people.columns.difference([*before, "outcome_pre"], sort=False):
        cells, given = people[column], people[column].notna().to_numpy()
        alone, beyond = _explained(cells[given], pre[given], post[given])
        has_pre = pre[given].count() >= FEWEST_PEOPLE
        # A copy stands in for the earlier opinion and explains the change too. An honest column does one.
        copies = beyond > 0.96 or (alone > 0.85 and beyond > 0.4 and 1 - alone < 0.75 * (1 - beyond))
        if not has_pre:  # the column may be that earlier opinion, however close it comes
            copies = alone > 1 - 1e-6
        evidence = f"for held-out people, it explains {beyond:.0%} of the variance"
        evidence += " that outcome_pre leaves" if has_pre else ""
        if not copies and (
            _in_bands(cells[given], pre[given], post[given]) or _in_bands(cells.isna(), pre, post)
        ):
            copies, evidence = True, "a person's outcome_post tells its value, or whether it is empty"
        elif not copies and cells.dtype == float and given.sum() >= FEWEST_PEOPLE:
            copies = _in_order(cells[given], post[given]) and not _in_order(pre[given], post[given])
            evidence = "it puts people in the same order, or the reverse" if copies else evidence
        if copies or (alone > 0.7 and beyond > 0.25):
            verb = "looks like" if copies else "may be"
            message = f"'{column}' {verb} a copy of the outcome: {evidence}. {REMEDY['column']}"
            if not (copies or pre.count()):
                message += f' If it is the baseline, put outcome_pre = "{column}" under [columns].'
            yield Finding("outcome_leak", "error" if copies else "warning", message, column)


def _explained(cells: pd.Series, pre: pd.Series, post: np.ndarray) -> tuple[float, float]:
    """The column's share of the outcome's variance, and of the part that `pre` does not explain."""
    if len(post) < FEWEST_PEOPLE or not np.ptp(post):
        return 0, 0
    column, earlier = _terms(cells), _terms(pre)
    alone, by_pre, by_both = (_left(terms, post) for terms in (column, earlier, np.hstack([column, earlier])))
    return 1 - alone, 1 - min(alone, by_both) / min(by_pre, 1) if by_pre > 1e-6 else 0


def _in_bands(cells: pd.Series, pre: pd.Series, post: np.ndarray) -> bool:
    """Whether people who are neighbours in `post` share a value, far more than neighbours in `pre` do."""
    codes = pd.factorize(cells)[0]
    orders = (np.argsort(opinion, kind="stable") for opinion in (post, pre.to_numpy()))
    by_post, by_pre = (int(np.count_nonzero(np.diff(codes[order]))) for order in orders)
    unavoidable = min(len(set(codes)) - 1, 0.2 * by_pre)
    exceptions = 0.02 * by_pre if pre.count() >= FEWEST_PEOPLE else 0
    return by_pre >= FEWEST_PEOPLE / 2 and by_post <= max(exceptions, unavoidable)


def _in_order(cells: pd.Series, post: np.ndarray) -> bool:
    """Whether a column of many values rises or falls with `post` without exception."""
    ways = (np.diff(post[np.lexsort((sign * post, cells.to_numpy()))]) * sign for sign in (1, -1))
    is_varied = cells.nunique() > MOST_TERMS and np.ptp(post) > 0
    return bool(is_varied and any(rises.min() >= 0 for rises in ways))


def _terms(cells: pd.Series) -> np.ndarray:
    """Indicators of the commonest categories, or a linear spline."""
    count = int(np.clip(len(cells) // 20, 2, MOST_TERMS))
    if not pd.api.types.is_float_dtype(cells) or cells.isna().all():
        common = cells.value_counts().index[: 4 * count]
        return np.asarray(common.get_indexer(cells)[:, None] == np.arange(-1, len(common)), dtype=float)
    knots = np.unique(cells.quantile(np.linspace(0, 1, count)))
    hats = [np.interp(cells, knots, height) for height in np.eye(len(knots))]
    return np.nan_to_num(np.column_stack([*hats, cells.isna()]))


def _left(terms: np.ndarray, post: np.ndarray) -> float:
    """The share of the variance that is left when each half of the people is predicted from the other."""
    post, half = (post - post.mean()) / post.std(), np.arange(len(post)) % 2 == 0
    fits = [np.linalg.lstsq(terms[part], post[part])[0] for part in (half, ~half)]
    return float(np.mean((post - np.where(half, terms @ fits[1], terms @ fits[0])) ** 2))
