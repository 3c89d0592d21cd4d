"""Reading what an importer wrote, without the library's own reader."""

import csv


def table(folder, name):
    with (folder / f"{name}.csv").open(encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file))


def people(folder):
    return {row.pop("person_id"): row for row in table(folder, "people")}


def steps(folder, person):
    """Each step as text: `a [b] c` is a slate from which b was chosen, and `(b)` is history."""
    rows = {}
    for row in table(folder, "events"):
        if row["person_id"] == person:
            rows.setdefault((row.get("session"), row["step"]), []).append(row)
    return [
        f"({slate[0]['item_id']})"
        if len(slate) == 1 and not slate[0].get("position")
        else " ".join(f"[{row['item_id']}]" if row["chosen"] == "1" else row["item_id"] for row in slate)
        for slate in rows.values()
    ]


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir() if path.name != "import.json"}
