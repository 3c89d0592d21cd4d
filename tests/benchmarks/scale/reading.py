"""Times `grail audit` on a log of ten million rows, and on one a tenth of that size.

    python -m tests.benchmarks.scale.reading [ROWS]

The events are a CSV file of eleven columns, with the rows shuffled. Each person has two sessions of five
slates of five options, and there is an item for every hundred rows.
"""

import json
import sys
import tempfile
from pathlib import Path

from tests.benchmarks.children import apart, measure_command

ROWS = 10_000_000
OPTIONS, STEPS, SESSIONS = 5, 5, 2


def write_log(folder, rows):
    import numpy as np
    import pyarrow as pa
    from pyarrow import csv

    draws = np.random.default_rng(0)
    slates, people, items = rows // OPTIONS, rows // (OPTIONS * STEPS * SESSIONS), rows // 100

    def ids(prefix, count):
        return pa.array([f"{prefix}{number:08d}" for number in range(count)])

    def words(count, *choices):
        return pa.array(choices).take(draws.integers(len(choices), size=count))

    def write(name, **columns):
        csv.write_csv(pa.table(columns), folder / f"{name}.csv", csv.WriteOptions(quoting_style="none"))

    folder.mkdir()
    write(
        "people",
        person_id=ids("user", people),
        age=draws.integers(18, 80, people),
        region=words(people, "north", "south", "east", "west"),
    )
    write(
        "items",
        item_id=ids("sku", items),
        title=ids("Product number ", items),
        category=words(items, *(f"shelf {letter}" for letter in "abcdefghijklmnopqrstuvwxyz")),
        rating=draws.integers(10, 51, items) / 10,
    )
    price = draws.integers(100, 10_000, (slates, OPTIONS)) / 100
    pick = (draws.gumbel(size=price.shape) - price / 40).argmax(axis=1)
    began = 1_700_000_000 + draws.integers(365 * 86_400, size=people * SESSIONS)
    slate, column = np.divmod(draws.permutation(rows), OPTIONS)
    session, step = np.divmod(slate, STEPS)
    write(
        "events",
        person_id=ids("user", people).take(session // SESSIONS),
        session=ids("visit", people * SESSIONS).take(session),
        step=step + 1,
        time=(began[session] + 40 * step).astype("datetime64[s]"),
        position=column + 1,
        item_id=ids("sku", items).take((draws.integers(items, size=slates)[slate] + 7 * column) % items),
        price=price[slate, column],
        badge=words(rows, "none", "new", "sale"),
        delivery_days=draws.integers(1, 8, rows),
        propensity=(draws.integers(1, 1000, slates) / 1000)[slate],
        chosen=(column == pick[slate]).astype(int),
    )


def audit(folder, rows):
    data = folder / f"log-{rows}"
    apart(write_log, data, rows)
    size = (data / "events.csv").stat().st_size
    return {"rows": rows, "file_gb": round(size / 1e9, 3), **measure_command("audit", data)}


def main(rows=ROWS):
    with tempfile.TemporaryDirectory() as name:
        print(json.dumps([audit(Path(name), count) for count in (rows // 10, rows)], indent=1))


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
