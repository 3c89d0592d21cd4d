"""Reporting how the cost of commands grows with their data."""

import json
from pathlib import Path


def report_growth(name, measured):
    """Prints and stores `measured`, which maps each work to its figures by size, the usual size first."""
    for work, sizes in measured.items():
        usual = next(iter(sizes.values()))
        for size, found in sizes.items():
            found["growth"] = round(found["cpu_seconds"] / usual["cpu_seconds"], 1)
            cost = "{cpu_seconds:7.1f} s {peak_gb:5.1f} GB {growth:5.1f} times the usual".format(**found)
            print(f"{work:20} {size:25} {cost}")
    Path("build").mkdir(exist_ok=True)
    Path(f"build/bench-scale-{name}.json").write_text(json.dumps(measured, indent=1))
