import re

import pandas as pd
import pytest
from scipy.stats import binom

from grail.examples.survey import example_survey
from tests.docs.pages import ROOT, blocks
from tests.docs.reader import Reader

PAGE, EFFECT = "docs/walk-throughs/pilot.md", "frame: tax - fee"


def test_the_walk_through_works_as_written_and_finds_the_truth(tmp_path):
    printed = Reader(tmp_path).follow(blocks(PAGE))
    assert "too few to show agreement" in printed and "corrected for all 12 questions" in printed
    alone, corrected = (
        int(re.search(rf"{words}: ([\d,]+)", printed)[1].replace(",", ""))
        for words in ("is designed", "with the simulation")
    )
    assert (alone, corrected) == pytest.approx((1090, 1050), abs=20)

    survey = example_survey(people=2000, prefix="p")
    shares = survey.truth.groupby(["question", "answer"])["probability"].mean()
    truth = {(question, f"share:{option}"): share for (question, option), share in shares.items()}
    truth["levy", ""] = shares["levy"] @ shares["levy"].index.astype(int)
    truth["levy", EFFECT] = -survey.effect
    table = pd.read_csv(tmp_path / "checked/estimates.csv", keep_default_na=False)
    table = table.set_index(["basis", "question", "contrast"]).sort_index()
    real, found = (table.loc[basis].loc[list(truth)] for basis in ("real", "corrected"))
    holds = (found["low"] <= list(truth.values())) & (found["high"] >= list(truth.values()))
    assert holds["levy", ""] and holds["levy", EFFECT]
    assert (~holds).sum() <= binom.ppf(0.99, len(holds), 0.05)  # 95% intervals miss some by chance
    assert (found["high"] - found["low"]).sum() < (real["high"] - real["low"]).sum()

    text = (ROOT / PAGE).read_text(encoding="utf-8").replace("−", "-")
    shown = {
        name: list(map(float, re.findall(r"-?\d\.\d+", figures)))
        for name, figures in re.findall(r"^\| `?(simulated|real|corrected|the truth)`? \|(.*)", text, re.M)
    }
    assert shown.pop("the truth") == pytest.approx([truth["levy", ""], truth["levy", EFFECT]], abs=0.01)
    for basis in ("simulated", "real", "corrected"):
        rows = table.loc[basis].loc["levy"].loc[["", EFFECT], ["estimate", "low", "high"]]
        assert shown[basis] == pytest.approx(rows.to_numpy().ravel(), abs=0.05)


def test_the_demo_runs_the_walk_throughs_commands():
    recipe = re.search(r"^demo-answers:.*\n((?:\t.*\n)+)", (ROOT / "Makefile").read_text(), re.M)[1]
    plain = re.sub(r"\$\(BIN\)/|\$\(ANSWERS\)/| --overwrite|\t", "", recipe)
    assert plain == "".join(block.text for block in blocks(PAGE))
