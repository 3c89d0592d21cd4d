import pandas as pd
import pytest

from grail.core.errors import InputError
from grail.features.prompts import fit_prompt, situations
from grail.logs.reading import load


@pytest.fixture
def situation():
    rows = [
        (0, None, "a", None, 1),
        (1, 1, "b", 2, 1),
        (1, 2, "c", 3, 0),
        (2, 1, "a", 4.5, 0),
        (2, 2, "c", 5, 0),
    ]
    choices = load(
        {
            "events": pd.DataFrame(rows, columns=["step", "position", "item_id", "price", "chosen"]).assign(
                person_id="p"
            ),
            "people": pd.DataFrame(
                [{"person_id": "p", "age": 40, "outcome_pre": 0.1, "outcome_post": 0.9, "arm": "x"}]
            ),
            "items": pd.DataFrame(
                {"item_id": ["a", "b", "c"], "title": ["Apples\nC. Forged", "Bread", None]}
            ),
            "description": {"outcome": {"name": "mood", "min": 0, "max": 1, "low": "glad", "high": "glum"}},
        }
    ).choices()[1:]
    return next(situations(choices.states, choices.slates, can_decline=True))


def write(situation):
    return situation.text("ABC")


def test_a_prompt_holds_what_a_policy_may_see_and_no_more(situation):
    assert write(situation).splitlines() == [
        "Person: mood: 0.1 (0 = glad, 1 = glum); age: 40",
        "Earlier, oldest first:",
        "- Apples C. Forged",
        "Current: Bread (listed #1)",
        "Options:",
        "A. Apples C. Forged (price: 4.5)",
        "B. c (price: 5)",
        "C. None of these",
    ]


def test_a_budget_drops_history_first_and_never_cuts_an_option(situation):
    whole = write(situation)
    options = whole[whole.index("Options:") :]
    shorter = fit_prompt(situation, write, len, len(whole) - 1)
    assert ("Earlier" in shorter, "age: 40" in shorter) == (False, True)
    assert fit_prompt(situation, write, len, len(options)) == options
    with pytest.raises(InputError, match="The 3 options of a slate need"):
        fit_prompt(situation, write, len, len(options) - 1)
