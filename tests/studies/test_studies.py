from dataclasses import replace

import pytest

from grail.core.errors import InputError
from grail.examples.studies import load_study
from grail.jobs.recruiting import recruit
from grail.personas.critic import ModelCritic
from grail.studies.design import Design, Variant
from grail.studies.play import Participant, Presentation
from grail.studies.prompting import ModelSimulator
from grail.studies.study import Study
from tests.lm.doubles import Scripted
from tests.studies.respondent import people

PERSON = Participant("a", "a", {"age": "47", "party": "Republican"}, "v", "I grew up on a farm.")
RATING = {"name": "rating", "text": "Rate {item}.", "min": 1, "max": 3, "low": "bad", "high": "good"}
OWN = {
    "title": "Own",
    "factors": {"item": {"assignment": "within", "levels": ["tea", "coffee"]}},
    "questions": [RATING],
}


def played(study, model, condition, person=PERSON, critic=None, **variant):
    presentation = Presentation(person, condition, replace(Variant("qa", "study", None, False), **variant))
    return ModelSimulator(model, critic).play({"study": study}, [presentation], seed=0)[0]


def prompt(name="dictator-2019", **variant):
    model = Scripted()
    played(load_study(name), model, {"partner_party": "Democrat"}, **variant)
    return model.scored[0]


def test_each_method_binds_in_its_own_way():
    assert prompt(method="qa").startswith("Question: How old are you?\n\nAnswer: 47\n\n")
    assert prompt(method="bio").startswith("I am 47 years old. I am a Republican.\n\n")
    assert prompt(method="portray").startswith("You are 47 years old. You are a Republican.\n\n")
    assert prompt(method="deepbind") == f"I grew up on a farm.\n\n{prompt(method='qa')}"


@pytest.mark.parametrize("year", [None, 2019])
@pytest.mark.parametrize("consistency", [False, True])
def test_the_year_and_the_reminder_switch_separately(year, consistency):
    text = prompt(study_year=year, consistency=consistency)
    assert ("Answer: 2019" in text, "Answer: I am a Republican." in text) == (bool(year), consistency)


@pytest.mark.parametrize(
    ("name", "democrats", "republicans", "names_partner_last"),
    [
        ("dictator-2014", 888, 823, False),
        ("dictator-2019", 444, 357, True),
        ("trust-2015", 388, 188, False),
        ("trust-2019", 444, 357, True),
    ],
)
def test_built_in_studies_keep_what_sets_them_apart(name, democrats, republicans, names_partner_last):
    study = load_study(name)
    recruits = recruit(study, [None], None, people=None, mapping=None, seed=0)
    [(label, pool)] = recruits.pools.items()
    parties = [person.traits["party"] for person in pool]
    assert (parties.count("Democrat"), parties.count("Republican")) == (democrats, republicans)
    assert "stand-in" in label and len({person.source_id for person in pool}) < len(pool)
    assert study.year == int(name[-4:])
    assert ("DEMOCRAT?" in prompt(name), "ticket" in prompt(name)) == (
        names_partner_last,
        name == "trust-2015",
    )
    extra = ["expected_return", "returned"] if "trust" in name else []
    assert [question.name for question in study.questions] == ["sent", *extra]


def test_a_reversed_scale_is_mapped_back():
    choice = {"name": "again", "text": "Again?", "options": ["Yes", "No"]}
    study = Study.parse(OWN | {"questions": [RATING, choice]}, "own")
    model = Scripted(
        lambda prompt, answer: float(f"{answer.strip()} (good)" in prompt or f"({answer}) Yes" in prompt)
    )
    for scale in ("forward", "reversed"):
        found = played(study, model, {"item": "tea"}, scale=scale)
        assert (found["rating"].masses.tolist(), found["again"].masses.tolist()) == ([0, 0, 1], [1, 0])
    assert len(set(model.scored)) == 4


def test_every_text_is_a_template_and_a_persons_answer_is_not():
    levels = {"tea": "a {party}'s {{tea}}", "coffee": "coffee"}
    choice = {"name": "pick", "text": "Which?", "options": ["{item.upper}", "Water"]}
    own = {"traits": {"party": []}, "factors": {"item": {"assignment": "within", "levels": levels}}}
    study, model = Study.parse(OWN | own | {"questions": [RATING, choice]}, "own"), Scripted()
    played(study, model, {"item": "tea"}, Participant("a", "a", {"party": "{item}"}))
    assert "Rate a {item}'s {tea}." in model.scored[0]
    assert "(A) A {ITEM}'S {TEA}\n" in model.scored[1]


@pytest.mark.parametrize(("consistency", "kept"), [(True, "I like it."), (False, "<div>")])
def test_consistency_screens_a_free_reply_and_restates_identity_after_it(consistency, kept):
    study = Study.parse(
        OWN | {"questions": [{"name": "why", "text": "Why?", "free_text": True}, RATING]}, "own"
    )
    said = iter(["<div>", "I like it."])
    model = Scripted(say=lambda prompt, seed: next(said))
    decisions = played(study, model, {"item": "tea"}, critic=ModelCritic(Scripted()), consistency=consistency)
    assert decisions["why"].reply == kept
    assert decisions["why"].rejections == ({"markup": 1} if consistency else {})
    assert ("I am a Republican" in model.scored[0].partition(f"Answer: {kept}")[2]) == consistency


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"instructions": "You get {prize}."}, "{prize} is not a name"),
        ({"instructions": "{item.__class__}"}, "is not a name"),
        ({"instrctions": "Hello."}, "Did you mean 'instructions'"),
        ({"questions": [RATING | {"text": "Rate it."}]}, "no text uses the factor 'item'"),
        ({"questions": [RATING | {"paraphrases": ["Rate it."]}]}, "no text in paraphrase 1 uses"),
        ({"questions": [RATING | {"max": 1}]}, "min below max"),
        ({"questions": [RATING | {"max": 10**12}]}, "at most 101"),
        ({"questions": [RATING | {"options": ["A", "B"]}]}, "give one of"),
        ({"questions": [RATING, RATING]}, "same name"),
        ({"traits": {"_study": []}}, "'_study' cannot be a name"),
        ({"traits": {"job": [], "Job": []}}, "given twice"),
        ({"traits": {"job": ["Cook", "cook"]}}, "lists a group twice"),
        ({"factors": {"item": {"assignment": "within", "levels": [1, "1", 2]}}}, "listed twice"),
        ({"traits": {"mean": []}}, "'mean' is taken"),
        ({"gap": {"trait": "party", "factor": "item", "question": "rating"}}, "needs a trait"),
    ],
)
def test_a_faulty_study_is_explained(change, message):
    with pytest.raises(InputError, match=message):
        Study.parse(OWN | change, "own")


def test_studies_of_different_shapes_are_not_crossed():
    with pytest.raises(InputError, match="cannot be crossed"):
        Design({name: load_study(name) for name in ("dictator-2019", "trust-2019")}, ["qa"])


def test_those_outside_a_study_are_named_and_a_subset_keeps_the_groups_shares():
    pool = people(46).assign(party=["dem"] * 30 + ["GOP"] * 10 + ["Green"] * 5 + [None])
    recruits = recruit(load_study("dictator-2019"), [pool], None, people=12, mapping=None, seed=0)
    assert "6 people" in recruits.cautions[0] and "(Green 5)" in recruits.cautions[0]
    parties = [person.traits["party"] for person in recruits.pools["pool 1"]]
    assert parties == ["Democrat"] * 9 + ["Republican"] * 3
    with pytest.raises(InputError, match="in both pools"):
        recruit(load_study("dictator-2019"), [pool, pool], None, people=None, mapping=None, seed=0)


def test_codes_that_would_reach_the_model_are_pointed_out():
    def cautions(mapping):
        pool = people(4).assign(age=30, gender=[1, 2, 2, None])
        return recruit(
            load_study("dictator-2019"), [pool], None, people=None, mapping=mapping, seed=0
        ).cautions

    assert "pool 1, gender seems to hold a survey's codes" in cautions(None)[0]
    assert not cautions({"gender": {"1": "Man", "2": "Woman"}})


def test_a_trait_that_the_model_misses_for_its_name_is_pointed_out():
    def cautions(mapping):
        pool = people(4).drop(columns="gender", errors="ignore").assign(Sex="Female")
        study = load_study("dictator-2019")
        return recruit(study, [pool], None, people=None, mapping=mapping, seed=0).cautions

    assert 'with column = "sex" under [gender]' in cautions(None)[0]
    assert not cautions({"gender": {"column": "sex"}})


def test_a_study_names_a_pools_headers_and_answers_in_any_spelling(tmp_path):
    (tmp_path / "own.toml").write_text("""
        Title = 2024
        Traits = { "Party ID" = ["left", "RIGHT"], "Âge" = [], "Q1.a" = ["007", -1] }
        Factors.Partner = { Assignment = "Within", Levels = ["Left", "Right"] }
        Factors.Price = { Assignment = "Between", Levels = [1.50, 2.00] }
        Gap = { Trait = "party-id", Factor = "PARTNER", Question = "Sent" }
        [Questions]
        Name = "Sent"
        Text = "{ Party ID } and {âge}, to a {Partner.Upper} at ${price}?"
        Min = "0"
        Max = "3"
    """)
    study = load_study(tmp_path / "own.toml")
    pool = people(2).assign(**{"PARTY_ID": ["LEFT", "right"], "ÂGE": 30, "q1.A": ["007", "-1"]})
    [members] = recruit(study, [pool], None, people=None, mapping=None, seed=0).pools.values()
    assert [(one.traits["party_id"], one.traits["q1.a"]) for one in members] == [
        ("Left", "007"),
        ("Right", "-1"),
    ]
    played(study, model := Scripted(), {"partner": "Right", "price": "1.50"}, members[0])
    assert "Left and 30, to a RIGHT at $1.50?" in model.scored[0]


def test_a_group_too_large_for_a_float_matches_no_one():
    study = Study.parse(OWN | {"traits": {"income": ["$0", "9" * 400]}}, "own")
    with pytest.raises(InputError, match="none of the study's categories"):
        recruit(study, [people(2)], None, people=None, mapping=None, seed=0)
