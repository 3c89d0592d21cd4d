"""People described in plain words get the answers that the log's own rows get."""

import numpy as np
import pandas as pd
import pytest

from grail.core.errors import InputError
from grail.core.metrics import predict
from grail.core.store import Store
from grail.examples.studies import load_study
from grail.features.prompts import situations as prompts
from grail.logs.dataset import load_dataset, save_dataset
from grail.logs.reading import load
from grail.studies.design import Variant
from grail.studies.play import Participant, Presentation
from grail.training.recipes import Recipe, fit_policy
from grail.v1.states_pb2 import Arrays, Batch
from grail_services.wire.batches import chooser_arrays, pack, read_choosers, read_people
from grail_services.wire.language import play_request, read_trials
from grail_services.wire.situations import situation, situations
from tests.worlds import shop, world

CELLS = 100_000


def ragged_shop():
    events = shop(decline=-2.5).assign(session=lambda rows: rows["step"] // 3)
    events = events[(events["position"] < 3) | (events["step"] % 2 == 0) | (events["chosen"] == 1)]
    people = pd.DataFrame({"person_id": events["person_id"].unique()})
    people["age"], people["town"] = (
        np.where(people.index % 4, people.index + 20, np.nan),
        ["007", "x", None] * 20,
    )
    return {"events": events.assign(price=events["price"].mask(events.index % 7 == 0)), "people": people}


LOGS = {"world": lambda: world(people=40).data, "shop": ragged_shop}


@pytest.fixture(scope="module", params=LOGS)
def dataset(request):
    return load(LOGS[request.param]())


def test_both_forms_give_the_same_probabilities_and_prompts(dataset):
    choices = dataset.choices()
    policy = fit_policy(Recipe(policy="supervised", training={"steps": 20, "trials": 0}), choices).policy
    some = choices[:60]
    own = some.states, some.slates
    for batch in (Batch(situations=situations(*own)), Batch(packed=pack(chooser_arrays(*own)))):
        read = read_choosers(batch, dataset.tables, CELLS)
        np.testing.assert_allclose(policy.probabilities(*read), predict(policy, some), atol=1e-6)
        assert list(prompts(*read, some.can_decline)) == list(prompts(*own, some.can_decline))


def spelt_out(states):
    """Each state's earlier slates, as ids, positions and offers, with the column that was chosen."""
    earlier, tables = states.earlier_choices(), states.tables
    slates = [
        (
            list(tables.items.index[one.item]),
            list(one.position),
            tables.offers.reindex(one.offer).to_csv(index=False),
        )
        for one in (earlier.slates[row, :size] for row, size in enumerate(earlier.slates.sizes))
    ]
    return [[(slates[one], earlier.chosen[one]) for one in rows if one >= 0] for rows in earlier.rows]


def test_both_forms_carry_the_slates_that_were_chosen_from(dataset):
    some = dataset.choices()[:12]
    own = some.states.after(some.slates, some.chosen), some.slates
    assert max(map(len, spelt_out(own[0]))) > 2
    for batch in (Batch(situations=situations(*own)), Batch(packed=pack(chooser_arrays(*own)))):
        assert spelt_out(read_choosers(batch, dataset.tables, CELLS)[0]) == spelt_out(own[0])


def test_a_stored_log_is_the_same_log(dataset, tmp_path):
    save_dataset(dataset, Store(tmp_path))
    stored = load_dataset(Store(tmp_path))
    assert (stored.fingerprint, stored.name, stored.remarks) == (
        dataset.fingerprint,
        dataset.name,
        dataset.remarks,
    )
    for name in ("people", "items", "offers"):
        pd.testing.assert_frame_equal(
            getattr(stored.tables, name), getattr(dataset.tables, name), check_column_type=False
        )


def test_the_catalogue_fills_in_an_item_and_one_persons_words_do_not_reach_another():
    tables = load({"events": shop(), "items": pd.DataFrame({"item_id": ["brand0"], "title": ["Tea"]})}).tables
    known = tables.items.index[0]
    people = [situation(slate=[{"item_id": known, " Title": "Renamed"}, "new"]), situation(slate=[known])]
    first, second = prompts(*read_choosers(Batch(situations=people), tables, CELLS), False)
    assert first.options[0].startswith("Renamed") and first.options[1] == "new"
    assert second.options[0].startswith("Tea")
    # Both send the same message for the item, and only the first says more of it afterwards.
    people[0] = situation(slate=[{"item_id": known, "title": "Renamed"}], history=[known])
    first, second = prompts(*read_choosers(Batch(situations=people), tables, CELLS), False)
    assert first.options[0].startswith("Renamed") and second.options[0].startswith("Tea")


@pytest.mark.parametrize(
    ("people", "message"),
    [
        ([], "either situations or packed"),
        ([situation()], "needs a slate"),
        (
            [situation({"aeg": 3}, ["a"])],
            "'aeg' is not an attribute of a person in this log. It has: age, town",
        ),
        ([situation({"age": "old"}, ["a"])], "'age' is a number"),
        ([situation({"age": np.inf}, ["a"])], "infinite"),
        ([situation(slate=[{"price": 1}])], "needs an item_id"),
        ([situation(slate=[{"item_id": "a", "position": 2}, "b"])], "must rise"),
        ([situation(slate=["a"], history=["b"], earlier_slates=[["a", "c"]])], "'b' is not in its slate"),
        ([situation(slate=["a"])] * 1000 + [situation(slate=["a"] * 1000)], "Send fewer"),
    ],
)
def test_a_wrong_description_is_refused_with_its_cause(people, message):
    with pytest.raises(InputError, match=message):
        read_choosers(Batch(situations=people), load(ragged_shop()).tables, CELLS)


@pytest.mark.parametrize(
    "change",
    [
        {"person": np.array([0, 10**6])},
        {"person": np.array([0.0, 1.0])},
        {"person": np.array([0])},
        {"history/item": np.full((2, 1), -2)},
        {"slates/item": np.array([[-1, 0, 0], [0, 0, 0]])},
        {"slates/offer": np.zeros((2, 9), dtype=int)},
        {"earlier/rows": np.array([[-1], [1]])},
        {"earlier/rows": np.array([[0]])},
        {"earlier/chosen": np.array([7])},
    ],
)
def test_arrays_that_do_not_fit_the_log_are_refused(change):
    dataset = load(shop())
    choices = dataset.choices()[:2]
    with pytest.raises(InputError):
        read_choosers(
            Batch(packed=pack(chooser_arrays(choices.states, choices.slates) | change)), dataset.tables, CELLS
        )
    with pytest.raises(InputError, match="safetensors"):
        read_people(Batch(packed=Arrays(safetensors=b"nonsense")), dataset.tables, CELLS)


def test_true_and_false_are_sent_as_a_log_holds_them():
    people = pd.DataFrame({"person_id": ["a", "b"], "member": [True, False]})
    tables = load(people).tables
    read = read_people(
        Batch(situations=[situation({"member": True}), situation({"member": False})]), tables, CELLS
    )
    assert list(read.tables.people["member"]) == list(tables.people["member"])


def test_a_presentation_arrives_with_its_recalled_answers():
    person = Participant("p", "p", {"party": "Democrat"}, recalled={"sent": "Question: Age?\n\nAnswer: 40"})
    studies = {"dictator": (study := load_study("dictator-2019"))}
    condition = {name: next(iter(factor.levels)) for name, factor in study.factors.items()}
    sent = [Presentation(person, condition, Variant("answers", "dictator", 2019, consistency=True))]
    assert read_trials(play_request(studies, sent, 0))[1] == sent
