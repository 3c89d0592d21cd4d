import numpy as np
import pandas as pd
import pytest

from grail.core.errors import InputError
from grail.examples.scenarios import example_files, load_scenarios
from grail.examples.world import example_world
from grail.logs.reading import load
from grail.retrieval.fitting import fit_retriever
from grail.simulation.keys import Keys
from grail.simulation.recommender import Recommender
from grail.simulation.scenario import Rules
from tests.retrieval.logs import QUICK


@pytest.fixture(scope="module")
def world():
    log = load(example_world(people=60).data)
    return log, fit_retriever(log, QUICK, 0)


@pytest.fixture
def read(tmp_path):
    def from_text(text):
        (tmp_path / "mine.toml").write_bytes(text.encode())
        return load_scenarios(tmp_path / "mine.toml")

    return from_text


@pytest.mark.parametrize("name", example_files())
def test_every_example_runs_to_its_horizon(name, world):
    log, fitted = world
    scenarios = load_scenarios(name)
    assert len(scenarios) > 1
    for scenario in scenarios:
        assert scenario.model_validate_json(scenario.model_dump_json()) == scenario
        recommender, states = Recommender(scenario, log, fitted), log.states(np.arange(0, 60, 6))
        for step in range(scenario.horizon):
            slates = recommender.slates(states, Keys.of(states, 0, 0, step))
            assert all(len(set(row) - {-1}) == scenario.size for row in slates.item)
            states = states.after(slates, np.zeros(len(states), dtype=int))


def test_the_arms_of_the_trial_hold_on_its_own_log(real_data):
    log = load(real_data / "youtube-wage")
    fitted, states, stance = (
        fit_retriever(log, QUICK, 0),
        log.choices().states,
        log.tables.items["stance"].array,
    )
    for scenario, same in zip(load_scenarios("stance-3-1"), (2, 3), strict=True):
        items = Recommender(scenario, log, fitted).slates(states, Keys.of(states, 0, 0, 1)).item
        shared = sum(stance[column] == stance[states.history.current_item] for column in items.T)
        assert (shared == same).all()


def test_a_scenario_gives_the_logged_propensities_of_the_example_world(world, read):
    log, _ = world
    choices = log.choices()
    arms = log.people["arm"].to_numpy()[choices.states.person]
    for arm, factor in {"balanced": 1, "leans_for": 1.5, "leans_against": 1 / 1.5}.items():
        (scenario,) = read(
            f'retriever = "random"\n[boost]\nattribute = "stance"\nvalue = "for"\nfactor = {factor}'
        )
        chances = Recommender(scenario, log).probabilities(choices.states, choices.slates)
        assert np.allclose(chances[arms == arm], log.actions["propensity"][arms == arm], rtol=1e-9, atol=0)


def test_settings_above_the_scenarios_are_their_defaults(read):
    first, second = read("size = 3\n[[scenario]]\n[[scenario]]\nname = 2024\nsize = 6")
    assert [(one.name, one.size) for one in (first, second)] == [("scenario 1", 3), ("2024", 6)]


def test_a_file_as_typed_on_windows_reads_as_a_clean_one(read):
    clean = read('[[filter]]\nattribute = "main_topic"\nkeep = ["1"]')
    assert read('\ufeff[filter]\r\nattribute = "Main Topic"\r\nkeep = 1\r\n') == clean
    assert clean[0].name == "mine"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "no settings"),
        ("horizn = 3", "Did you mean 'horizon'"),
        ("size = 0", "size: .*greater than or equal to 1"),
        ("size = true", "size: give a number"),
        ('retriever = "mine.py:recommend"', "retriever: .*'custom'"),
        ('quota = { attribute = "stance", same = 5 }', "asks for 5 items in a slate of 4"),
        ('quota = { attribute = "stance", counts = { a = 3, b = 2 } }', "asks for 5 items"),
        ('quota = { attribute = "stance" }', "either same"),
        ('filter = { attribute = "stance" }', "needs keep, drop, min or max"),
        ('boost = { attribute = "stance", value = "for", factor = 2 }', "drawn at random"),
        ('order = "descending"', "goes with sort_by"),
        ('retriever = "random"\ntemperature = 1', "no ranks"),
        ("temperature = 1\ncandidates = 3", "Raise candidates"),
        ('retriever = "replay"\nsize = 3', "'size' cannot change"),
        ('[[scenario]]\nname = "a"\n[[scenario]]\nname = "a"', "two scenarios named 'a'"),
        ("[[scenario]]\n[[scenario]]\nsize = -1", "scenario 2: size"),
        ('scenario = "a"', r"start each scenario with a line \[\[scenario"),
    ],
)
def test_a_faulty_file_is_explained(read, text, message):
    with pytest.raises(InputError, match=message):
        read(text)


def test_an_unknown_name_lists_the_examples():
    with pytest.raises(InputError, match="stance-3-1"):
        load_scenarios("stance")


def test_a_rule_names_values_as_people_type_them(read):
    items = {
        "item_id": ["007", "7", "-1"],
        "Main Topic": ["Sport", "sport", "Local News"],
        "price": [0.5, 1, 2],
    }
    tables = load({"people": pd.DataFrame({"person_id": ["a"]}), "items": pd.DataFrame(items)}).tables

    def kept(attribute, value):
        (scenario,) = read(f'filter = {{ attribute = "{attribute}", keep = {value} }}')
        return tables.items.index[Rules(scenario, tables).allowed].tolist()

    assert kept("Item ID", '"007"') == kept("price", '"0,5"') == kept("MAIN-TOPIC", '"Sport"') == ["007"]
    assert kept("item_id", -1) == kept("main topic", '"local  news"') == ["-1"]
    with pytest.raises(InputError, match="no item has the main_topic 'SPORT'"):
        kept("main_topic", '"SPORT"')  # it could be either of two
