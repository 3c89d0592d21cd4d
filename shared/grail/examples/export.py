"""The example world as a platform and a survey tool would export it, to try `grail init` on.

python -m grail.examples.export FOLDER
"""

import sys
from pathlib import Path

import pandas as pd

from grail.core.randomness import generator
from grail.examples.world import example_world

PEOPLE = 400
OPENING = pd.Timestamp("2024-05-06 09:00")
SURVEY = {
    "person_id": "User ID",
    "age": "Age",
    "interest": "Interest",
    "arm": "Condition",
    "outcome_pre": "Support before",
    "outcome_post": "Support after",
}


def write_export(folder: Path) -> None:
    world = example_world(people=PEOPLE)
    events = world.events
    minutes = 10 * pd.factorize(events["person_id"])[0] + 5 * events["step"]
    impressions = {
        "user_id": events["person_id"],
        "timestamp": OPENING + pd.to_timedelta(minutes, unit="min"),
        "rank": events["position"],
        "video_id": events["item_id"],
        "clicked": events["chosen"].map({0: "no", 1: "yes"}),
        "watch_seconds": events["chosen"] * generator(0, "watching").integers(5, 300, len(events)),
        "propensity": events["propensity"],
    }
    pd.DataFrame(impressions).to_csv(folder / "impressions.csv", index=False)
    world.items.rename(columns={"item_id": "video_id"}).to_csv(folder / "videos.csv", index=False)
    world.people[list(SURVEY)].rename(columns=SURVEY).to_excel(folder / "survey.xlsx", index=False)


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    if (out := Path(sys.argv[1])).exists():
        sys.exit(f"{out} exists. Name a new folder.")
    out.mkdir(parents=True)
    write_export(out)
    print(f"Wrote {out}")
