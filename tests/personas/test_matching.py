import itertools
import json
import math
import re

import numpy as np
import pandas as pd
import pytest

from grail.api import match_personas
from grail.core.errors import InputError
from grail.personas.interview import read_interview

OPTIONS = {name: trait.options for name, trait in read_interview().traits.items()}


@pytest.fixture
def bank(tmp_path):
    def write(*traits):
        lines = [{"persona_id": f"v{i}", "backstory": "Hello.", "traits": t} for i, t in enumerate(traits)]
        (tmp_path / "bank.jsonl").write_text("\n".join(map(json.dumps, lines)))
        return tmp_path / "bank.jsonl"

    return write


def pool(**columns):
    table = pd.DataFrame(columns)
    return table.assign(person_id=[f"h{index}" for index in table.index])


def random_traits(random, names, concentration=0.5):
    return {
        n: dict(zip(OPTIONS[n], random.dirichlet([concentration] * len(OPTIONS[n])), strict=True))
        for n in names
    }


@pytest.mark.parametrize("seed", range(40))
def test_the_total_weight_is_the_greatest_of_every_assignment(bank, seed):
    random, names = np.random.default_rng(seed), ["party", "gender"]
    people = [{n: random.choice([*OPTIONS[n], None]) for n in names} for _ in range(random.integers(0, 4))]
    people.append({"party": "Democrat", "gender": "Man"})
    personas = [random_traits(random, names) for _ in range(random.integers(len(people), 8))]
    weights = np.array(
        [[math.prod(v[n][h[n]] for n in names if h[n]) for v in personas] for h in people], dtype=float
    )
    everyone = range(len(people))
    best = max(
        weights[everyone, order].sum() for order in itertools.permutations(range(len(personas)), len(people))
    )
    pairs = match_personas(pool(**pd.DataFrame(people)), bank(*personas)).pairs
    assert pairs["persona_id"].is_unique
    assert pairs["weight"].sum() == pytest.approx(best)
    assert pairs["weight"].tolist() == pytest.approx(
        weights[everyone, [int(v[1:]) for v in pairs["persona_id"]]]
    )


def test_weights_are_summed_and_not_their_logarithms(bank):
    personas = bank(
        {"party": {"Democrat": 0.7, "Republican": 0.3}},
        {"party": {"Democrat": 0.3, "Independent": 0.69, "Republican": 0.01}},
    )
    matching = match_personas(pool(party=["Democrat", "Republican"]), personas)
    assert matching.pairs["weight"].tolist() == [0.7, 0.01]  # 0.3 and 0.3 have the greater product
    democrats = matching.balance.set_index("category").loc["Democrat"]
    assert democrats[["pool", "bank"]].tolist() == pytest.approx([0.5, 0.5])
    assert np.isnan(
        democrats["matched"]
    )  # 0.5 on average too, though the pairs are hardly better than chance


@pytest.mark.parametrize(
    ("trait", "answer", "category"),
    [
        ("age", "29", "18-29"),
        ("age", "30.0", "30-44"),
        ("age", "3.5E+01", "30-44"),
        ("age", "65", "65+"),
        ("age", "45 to 54", "45-64"),
        ("income", "$59,999", "$30k to $60k"),
        ("income", "60000", "$60k to $100k"),
        ("income", "Less than $10,000", "Under $30k"),
        ("income", "$100,000 - $119,999", "$100k or more"),
        ("gender", "FEMALE", "Woman"),
        ("education", "4-year", "College degree"),
        ("party", " dem ", "Democrat"),
    ],
)
def test_an_answer_finds_its_category(bank, trait, answer, category):
    matching = match_personas(
        pool(**{trait: [answer]}), bank(*({trait: option} for option in OPTIONS[trait]))
    )
    assert matching.pairs.iloc[0, 1:].tolist() == [f"v{OPTIONS[trait].index(category)}", 1]


def test_a_banks_plain_ages_and_incomes_are_put_in_brackets(bank):
    personas = bank({"age": 22, "income": 25000}, {"age": 70, "income": 54000}, {"age": 71, "income": 9000})
    pairs = match_personas(pool(age=[66, 25], income=[41000, 12000]), personas).pairs
    assert pairs[["persona_id", "weight"]].to_numpy().tolist() == [["v1", 1], ["v0", 1]]


def test_a_missing_answer_is_neutral_and_a_missing_trait_is_the_banks_average(bank):
    personas = bank(
        {"party": "Democrat"}, {"party": "Republican"}, {"party": "Republican"}, {"party": "Republican"}, {}
    )
    pairs = match_personas(pool(party=["Democrat", "Democrat", "Prefer not to say"]), personas).pairs
    assert sorted(pairs["weight"]) == [0.25, 1, 1]


def test_other_names_are_refused_with_a_mapping_to_fill_in(bank):
    personas = bank({"party": "Democrat"}, {"party": "Republican"}, {"party": "Democrat"})
    with pytest.raises(InputError, match=r'(?s)row 2.*--mapping.*\[party\]\n"Tory" = '):
        match_personas(pool(party=["Democrat", "Tory"]), personas)
    people = pd.DataFrame({"Response ID": ["a", "b"], "PID": [7, -9]})
    with pytest.raises(InputError, match=r"--mapping file, under \[person_id\]"):
        match_personas(people, personas)
    mapping = {
        "person_id": {"column": "Response ID"},
        "party": {"column": "PID", "7": "Republican", "-9": ""},
    }
    pairs = match_personas(people, personas, mapping=mapping).pairs
    assert pairs.iloc[0].tolist() == ["a", "v1", 1]
    assert pairs.at[1, "weight"] == 1


@pytest.mark.parametrize(
    ("people", "message"),
    [
        (pool(age=[20, 30, 40]), "3 people and only 2 personas"),
        (pool(hobby=["chess"]), "no trait in common"),
        (pool(age=[1985]), "'1985' is not an age"),
        (pool(age=[40, 999]), "'999' is not an age"),
        (pool(age=[40, 41]).assign(person_id="a"), "listed twice"),
    ],
)
def test_a_pool_that_cannot_be_matched_is_explained(bank, people, message):
    with pytest.raises(InputError, match=message):
        match_personas(people, bank({"age": "18-29"}, {"age": "65+"}))


def test_codes_and_poor_fits_are_pointed_out(bank):
    personas = bank(*({"income": option} for option in OPTIONS["income"]))
    cautions = " ".join(match_personas(pool(income=[1, 2, 12]), personas).cautions)
    assert "Every answer for income counts as one category" in cautions
    assert "differ from the pool by over 15% in a category of income" in cautions
    assert "2 people have a persona that rules out" in cautions
    cautions = " ".join(
        match_personas(pool(income=[1, 2, 3, 4, 12]), bank(*[{"income": "Under $30k"}] * 5)).cautions
    )
    assert "Every answer for income counts as 'Under $30k'" in cautions


def test_a_trait_under_another_name_is_pointed_out(bank):
    matching = match_personas(pool(age=[20], pid=["Democrat"]), bank({"age": "18-29", "party": "Democrat"}))
    assert re.search("no party, so matching used only age.*--mapping", " ".join(matching.cautions))


def test_a_footer_that_would_count_as_a_person_is_pointed_out(bank, tmp_path, caplog):
    (tmp_path / "pool.csv").write_text("Person ID;Party\r\n007;Democrat\r\nConfidential\r\n")
    pairs = match_personas(tmp_path / "pool.csv", bank({"party": "Democrat"}, {"party": "Democrat"})).pairs
    assert pairs["person_id"].tolist() == ["007", "Confidential"]
    assert "'Confidential' in row 3" in caplog.text


def test_a_real_panel_is_matched_on_all_six_traits_without_a_mapping(bank, real_data):
    random = np.random.default_rng(0)
    matching = match_personas(
        real_data / "wage-panel", bank(*(random_traits(random, OPTIONS) for _ in range(3000)))
    )
    assert len(matching.pairs) == 2826
    assert set(matching.balance["trait"]) == set(OPTIONS)
    shares = matching.balance.set_index("category")["pool"]
    assert shares["Democrat"] == pytest.approx(1403 / (1403 + 876 + 496))


@pytest.mark.parametrize("other_name", ["female", "Woman.", "\uff37oman"])
def test_a_bank_may_name_one_category_in_two_ways(bank, other_name):
    """As a user's own bank does, once it has been extended."""
    personas = bank({"gender": other_name}, {"gender": "Woman"}, {"gender": "Man"})
    matching = match_personas(pool(gender=["Woman", "Woman"]), personas)
    assert sorted(matching.pairs["persona_id"]) == ["v0", "v1"]
    assert matching.pairs["weight"].tolist() == [1, 1]


def test_a_narrow_category_is_not_taken_for_its_neighbour(bank):
    personas = bank({"race": "Native American"}, {"race": "White"})
    with pytest.raises(InputError, match="'Middle Eastern' is none of the bank's categories"):
        match_personas(pool(race=["Middle Eastern"]), personas)


def test_an_empty_mapping_file_is_refused(bank, tmp_path):
    (tmp_path / "mapping.toml").touch()
    with pytest.raises(InputError, match="is empty"):
        match_personas(pool(age=[30]), bank({"age": 30}), mapping=tmp_path / "mapping.toml")
