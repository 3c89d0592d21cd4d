"""The table [signs]: which way a number may move the appeal of an option."""

import re
from collections.abc import Mapping
from typing import Annotated, Literal

import pandas as pd

from grail.core.errors import InputError
from grail.core.records import Tables
from grail.core.settings import NamedOnce
from grail.core.text import first_few
from grail.logs.description import ColumnName

Sign = Literal["negative", "positive", "free"]
Signs = Annotated[dict[ColumnName, Sign], NamedOnce]

PRICES = {
    *("price", "prices", "cost", "costs", "fare", "fee", "fees", "toll", "tariff", "rent", "surcharge"),
    *("preis", "kosten", "prix", "precio", "coste", "costo", "prezzo", "preco", "prijs"),
}
SHORT_PRICES = {"co", "gc", "tc"}  # as whole names: transport's cost, generalised cost and travel cost
# Beside one of these, as in `price_cut`, more may well be better.
TURNED = {
    *("cut", "discount", "drop", "free", "low", "no", "off", "rebate", "reduction", "refund", "saved"),
    *("saving", "savings", "subsidy", "waived", "waiver", "covered", "match", "guarantee", "lock"),
    *("rank", "rating", "score", "value", "original", "old", "list", "regular", "resale", "competitor"),
}


def is_price(name: str) -> bool:
    """Whether a column is named as something that the chooser pays."""
    words = set(re.split(r"[^a-z]+|(prices?|costs?(?![a-z]))", name.lower()))  # also as in TotalCost
    return name.lower() in SHORT_PRICES or (bool(words & PRICES) and not words & TURNED)


def signs_of(tables: Tables, declared: Mapping[str, Sign]) -> dict[str, int]:
    """-1 or 1 for each number of the options that has a sign. A price is negative unless declared."""
    numbers = [
        str(name)
        for table in (tables.items, tables.offer_attributes)
        for name, kind in table.dtypes.items()
        if pd.api.types.is_float_dtype(kind)
    ]
    for name in declared:
        if name not in numbers:
            others = f"Choose from: {first_few(numbers)}." if numbers else "This log has none."
            raise InputError(f"signs: '{name[:60]}' is not a number that describes the options. {others}")
    signs = dict.fromkeys(filter(is_price, numbers), "negative") | dict(declared)
    return {name: 1 if sign == "positive" else -1 for name, sign in signs.items() if sign != "free"}
