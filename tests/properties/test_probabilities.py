from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from grail.core.metrics import predict
from tests.cheap_models import CHEAP, fit_cheap_policy, priced_world
from tests.properties.strategies import events, log_of, seeded

ITEMS = ("v00", "v07", "v21", "v40", "new", "newer")


@pytest.fixture(scope="module", params=[False, True], ids=["must choose", "may decline"])
def policies(request):
    data = priced_world(people=15)
    if request.param:
        data["events"].loc[data["events"]["position"] == 4, "chosen"] = 0
    return request.param, data["items"], {name: fit_cheap_policy(name, data) for name in CHEAP}


@seeded(8)
@given(
    events(ITEMS), st.sampled_from([18, 10**6, None]), st.sampled_from(["housing", "new", None]), st.data()
)
def test_probabilities_sum_to_one_over_what_was_shown_whatever_else_is_in_the_batch(
    policies, table, age, interest, data
):
    can_decline, items, fitted = policies
    table.loc[0, "item_id"] = "v01"  # a log with no listed item at all is refused
    log = log_of(
        table, items=items, people=pd.DataFrame({"person_id": ["p0"], "age": age, "interest": interest})
    )
    choices = replace(log.choices(), can_decline=can_decline)
    row = data.draw(st.integers(0, len(choices) - 1))
    state, slate = log.states(log.scored[[row]]), log.slates(log.scored[[row]])  # with no padding
    for name, policy in fitted.items():
        chances = predict(policy, choices)
        np.testing.assert_allclose(chances.sum(axis=1), 1, atol=1e-6, err_msg=name)
        assert (chances[~choices.allowed] == 0).all() and (chances[choices.allowed] > 0).all(), name
        alone = policy.probabilities(state, slate)[slate.allowed(can_decline)]
        np.testing.assert_allclose(alone, chances[row, choices.allowed[row]], atol=1e-5, err_msg=name)
