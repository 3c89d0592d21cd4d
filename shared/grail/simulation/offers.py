"""The terms, such as a price, on which a simulated slate offers an item."""

import numpy as np
import pandas as pd

from grail.core.records import ABSENT
from grail.logs.dataset import Dataset


def typical_offers(dataset: Dataset) -> np.ndarray:
    """[N + 1] each item's logged offer with the fewest blanks, nearest its medians and its commonest labels.

    A real offer, since medians taken column by column may be a combination that never occurs. ABSENT for an
    item that was never offered.
    """
    options = dataset.events.options
    offers = dataset.tables.offers.iloc[options.offer].reset_index(drop=True)
    distance = np.zeros(len(options.item))
    for _, cells in offers.items():
        distance += _distance(cells, options.item).fillna(0).to_numpy()
    order = np.lexsort([distance, offers.isna().sum(axis="columns"), options.item])
    items, firsts = np.unique(options.item[order], return_index=True)
    typical = np.full(len(dataset.tables.items) + 1, ABSENT)
    typical[items] = options.offer[order[firsts]]
    return typical


def _distance(cells: pd.Series, item: np.ndarray) -> pd.Series:
    by_item = cells.groupby(item)
    if pd.api.types.is_float_dtype(cells):
        return (cells - by_item.transform("median")).abs() / by_item.transform("std")
    return 1 - cells.groupby([item, cells]).transform("size") / by_item.transform("size")
