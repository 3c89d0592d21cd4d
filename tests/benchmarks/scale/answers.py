"""The commands on 80,000 answers and on ten times as many: python -m tests.benchmarks.scale.answers [N]

The survey is the example's, with 12 questions. In the sequences, everyone answers two questions twice each,
about a partner who is described at random. The default model is trained on one set of people. It predicts and
replays as many others, and the replay is validated against the answers of a tenth of those.
"""

import sys
import tempfile
from collections import defaultdict
from pathlib import Path

from tests.benchmarks.children import apart, measure_command
from tests.benchmarks.scale.growth import report_growth

ANSWERS = 80_000
STEPS, COUNTRIES = 4, 20


def survey(seed, answers):
    from grail.examples.survey import ITEMS, example_survey

    return example_survey(seed, round(answers / len(ITEMS))).data


def sequences(seed, answers):
    """People differ in how much they give, and in how much they favour their own party."""
    import numpy as np
    import pandas as pd

    draws, count = np.random.default_rng(seed), answers // STEPS
    country, age, interest = draws.integers(COUNTRIES, size=count), *draws.normal(size=(2, count)).round(2)
    people = {
        "person_id": np.array([f"p{seed}-{number:07d}" for number in range(count)]),
        "country": [f"country {number}" for number in country],
        "gender": draws.choice(["female", "male"], count),
        "age": age,
        "interest": interest,
    }
    person, step = np.divmod(np.arange(count * STEPS), STEPS)
    party, is_trust = draws.integers(3, size=len(step)), (step // 2 + person) % 2
    usual = 3.5 + 0.5 * np.sin(country) + 0.2 * age + draws.normal(size=count)
    bias = (0.5 + 0.3 * interest + 0.4 * draws.normal(size=count)).clip(0)
    given = usual[person] + 0.4 * is_trust + bias[person] * (party - 1) + draws.normal(0, 0.8, len(step))
    is_even = (draws.random(count) < 0.2)[person] & (draws.random(len(step)) < 0.9)  # whoever the partner is
    table = {
        "person_id": people["person_id"][person],
        "question": np.array(["gift", "trust"])[is_trust],
        "step": step + 1,
        "answer": np.where(is_even, 4, given.round().clip(1, 7)).astype(int),
        "partner_party": np.array(["another", "not stated", "own"])[party],
        "partner_age": draws.choice([18, 30, 42, 53, 65], len(step)),
        "partner_sex": draws.choice(["female", "male"], len(step)),
    }
    questions = pd.DataFrame({"question": ["gift", "trust"], "min": 1, "max": 7})
    return {"answers": pd.DataFrame(table), "people": pd.DataFrame(people), "questions": questions}


def write_data(folder, world, answers):
    from tests.worlds import save

    save(world(0, answers), folder / "data")
    save(others := world(1, answers), folder / "others")
    table, pilot = others["answers"], others["people"]["person_id"][::10]
    save(others | {"answers": table[table["person_id"].isin(pilot)]}, folder / "pilot")


def log_loss(folder):
    """Of the other people's answers, each of which must have been predicted."""
    import numpy as np
    import pandas as pd

    real, predicted = (
        pd.read_csv(folder / name, engine="pyarrow") for name in ("others/answers.csv", "predicted.csv")
    )
    chances = real.merge(predicted)["probability"]
    assert len(chances) == len(real)
    return round(float(-np.log(chances).mean()), 4)


def commands(folder, world, answers):
    apart(write_data, folder, world, answers)
    data, others, model, replay = (folder / name for name in ("data", "others", "model", "replay"))
    lines = {
        "audit": ["audit", data],
        "train": ["train", data, "--out", model],
        "predict": ["predict", model, others, "--what", "answers", "--out", folder / "predicted.csv"],
        "replay": ["game", others, "--model", model, "--out", replay],
        "validate": ["validate", replay, folder / "pilot", "--out", folder / "validation"],
    }
    found = {name: measure_command(*line) for name, line in lines.items()}
    found["predict"]["log_loss"] = apart(log_loss, folder)
    return found


def main(usual=ANSWERS):
    measured = defaultdict(dict)
    for world in (survey, sequences):
        for answers in (usual, 10 * usual):
            with tempfile.TemporaryDirectory() as name:
                for command, found in commands(Path(name), world, answers).items():
                    measured[f"{world.__name__}: {command}"][f"{answers:,} answers"] = found
    report_growth("answers", measured)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
