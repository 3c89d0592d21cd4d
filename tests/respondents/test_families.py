from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from grail.core.answers import Answers, Question
from grail.core.errors import InputError
from grail.core.store import Store
from grail.examples.survey import FRAMED, example_survey
from grail.logs.answers import load_answers
from grail.respondents.drawing import draw_answers
from grail.respondents.model import RespondentModel, fit_respondent
from tests.respondents.known_worlds import GIFT, dilemmas, gifts, log_loss

TABLES = [
    (r, r + gain, r - loss) for r in (5.0, 7.0) for gain, loss in [(1, 3), (3, 1), (2, 2), (1, 1.5), (4, 2)]
]
NEW_TABLES = [(6.0, 7.0, 3.5), (6.0, 9.0, 4.5)]


@pytest.fixture(scope="module")
def worlds():
    """For each kind of data, `auto` and people whom it has not seen."""
    brief = {"network": {"most_passes": 30}}
    survey, unseen = (load_answers(example_survey(seed, 1200).data) for seed in (0, 1))
    return {
        "survey": (fit_respondent(survey), unseen),
        "steps": (fit_respondent(gifts(800), settings=brief), gifts(400, seed=1)),
        "rounds": (fit_respondent(dilemmas(TABLES)[0], settings=brief), dilemmas(NEW_TABLES, seed=1)[0]),
    }


KINDS = pytest.mark.parametrize("kind", ["survey", "steps", "rounds"])


def means(model, answers):
    return model.probabilities(answers, np.arange(len(answers))) @ np.arange(answers.sizes.max())


@KINDS
def test_each_member_beats_the_shares_and_the_pool_is_level_with_the_best(worlds, kind):
    model, unseen = worlds[kind]
    losses = {name: log_loss(member, unseen) for name, member in model.members.items()}
    assert max(losses[name] for name in ("logit", "trees", "network")) < losses["shares"] - 0.05
    assert log_loss(model, unseen) < min(losses.values()) + 0.015


@KINDS
def test_changing_an_answer_changes_neither_its_own_prediction_nor_an_earlier_one(worlds, kind):
    model, unseen = worlds[kind]
    answers = unseen.subset(unseen.unit < 3)
    rows, changed = np.arange(len(answers)), 2
    other = answers.answered(
        [changed], (answers.option[changed] + 1) % answers.sizes[answers.question[changed]]
    )
    later = rows[answers.spans[1] > changed] if answers.ordered else np.delete(rows, changed)
    for name, member in {"auto": model, **model.members}.items():
        moved = rows[(member.probabilities(answers, rows) != member.probabilities(other, rows)).any(axis=1)]
        assert set(moved) <= set(later[answers.unit[later] == 0]), name
        assert len(moved) or name == "shares", name


@KINDS
def test_a_stored_model_answers_alike_in_any_batch(worlds, kind, tmp_path):
    model, unseen = worlds[kind]
    model.save(Store(tmp_path))
    rows = np.arange(60)
    chances = RespondentModel.load(Store(tmp_path)).probabilities(unseen, rows)
    np.testing.assert_allclose(chances[7:19], model.probabilities(unseen, rows[7:19]), atol=1e-5)
    np.testing.assert_allclose(chances.sum(axis=1), 1)


def test_drawn_people_are_as_correlated_as_real_ones_and_copy_nobody(worlds):
    model, unseen = worlds["survey"]
    drawn, _ = draw_answers(model, unseen, seed=0)
    fitted = load_answers(example_survey(0, 1200).data)
    real, made, trained = (one.option.reshape(1200, -1) for one in (unseen, drawn, fitted))
    pairs = np.triu_indices(real.shape[1], 1)
    ours, theirs = np.corrcoef(made.T)[pairs], np.corrcoef(real.T)[pairs]
    assert stats.pearsonr(ours, theirs).statistic > 0.95
    assert 0.85 < ours @ theirs / (theirs @ theirs) < 1.15
    nearest = [(people[:, None] == trained).sum(axis=2).max(axis=1).mean() for people in (made, real)]
    assert nearest[0] < nearest[1] + 0.2


def test_a_draw_sees_no_real_answer_and_does_not_depend_on_who_else_is_drawn(worlds):
    model, unseen = worlds["rounds"]
    few = unseen.subset(unseen.unit >= 70)
    everyone, _ = draw_answers(model, unseen, seed=3)
    alone, _ = draw_answers(model, few.answered(few.known, 1 - few.option), seed=3)
    assert alone.option.tolist() == everyone.option[unseen.unit >= 70].tolist()
    assert alone.option.tolist() != draw_answers(model, few, seed=3, replicate=1)[0].option.tolist()


def test_the_effect_of_a_condition_is_recovered_and_none_is_made_up(worlds):
    model, unseen = worlds["survey"]
    fee, tax = (
        replace(unseen.blanked(), conditions=unseen.conditions.assign(frame=one)) for one in ("fee", "tax")
    )
    names = unseen.keys()["question"]
    effects = pd.Series(means(model, fee) - means(model, tax)).groupby(names).mean()
    fitted = example_survey(0, 1200).answers.query("question == @FRAMED")
    real = fitted["answer"].astype(float).groupby(fitted["frame"]).mean()
    assert effects[FRAMED] == pytest.approx(real["fee"] - real["tax"], rel=0.2)
    spreads = pd.Series(unseen.option).groupby(names).std()
    assert (effects / spreads).drop(FRAMED).abs().max() < 0.116  # two standard errors of the sample's own


def test_new_payoffs_are_answered_by_their_ratios_in_any_unit(worlds):
    model, _ = worlds["rounds"]
    unseen, truth = dilemmas(NEW_TABLES, seed=1)
    assert np.abs(1 - means(model, unseen) - truth).mean() < 0.05
    assert [(one["name"], one["cause"]) for one in model.unknown(unseen)] == [("treatment", "new")]
    in_cents = replace(unseen, conditions=unseen.conditions * [1, 100, 100, 100])
    assert np.abs(1 - means(model, in_cents) - truth).mean() < 0.08
    assert {one["cause"] for one in model.unknown(in_cents)} == {"new", "beyond"}


def test_a_new_or_absent_value_is_reported_and_answered_as_the_average(worlds):
    model, unseen = worlds["steps"]
    blank = unseen.blanked()

    def gift(**changes):
        return means(model, replace(blank, **changes)).mean()

    north, south, east = (gift(people=blank.people.assign(country=one)) for one in ("north", "south", "east"))
    assert north - south > 0.5
    assert east == pytest.approx((north + south) / 2, abs=0.12)
    assert gift(conditions=blank.conditions[[]]) == pytest.approx(gift(), abs=0.15)
    strange = replace(
        blank, people=blank.people.assign(country="east", pet="cat"), conditions=blank.conditions[[]]
    )
    found = {(one["name"], one["cause"]) for one in model.unknown(strange)}
    assert found == {("country", "new"), ("partner", "absent"), ("pet", "unused")}
    assert not model.unknown(unseen)


def test_a_condition_that_a_question_never_met_is_reported():
    table = gifts(30).table()
    table = pd.concat([table, table.assign(question="tip", partner="friend", step=table["step"] + 4)])
    questions = [GIFT, replace(GIFT, name="tip")]
    model = fit_respondent(Answers.of(table, questions), "logit")
    assert not model.unknown(Answers.of(table, questions))
    (found,) = model.unknown(Answers.of(table.assign(partner="stranger"), questions))
    assert found["name"] == "partner"
    assert "'tip'" in found["message"]


def test_a_question_that_was_never_seen_is_refused(worlds):
    model, unseen = worlds["steps"]
    with pytest.raises(InputError, match=r"never seen 'tip'.*It knows 'gift'"):
        model.on_scale(replace(unseen, questions=(replace(GIFT, name="tip"),)))


def test_what_few_people_answered_is_not_stored_and_still_gets_a_chance(tmp_path):
    pets = ["cat"] * 20 + ["dog"] * 9 + ["axolotl"]
    ages = [str(30 + number % 6) for number in range(29)] + ["7777"]
    table = pd.DataFrame(
        {"person_id": [*range(30)] * 2, "question": ["pet"] * 30 + ["age"] * 30, "answer": pets + ages}
    )
    numbers = tuple(sorted(set(ages)))
    questions = [
        Question("pet", ("axolotl", "cat", "dog"), declared=False),
        Question("age", numbers, tuple(map(float, numbers)), declared=False),
    ]
    answers = Answers.of(table.astype({"person_id": str}), questions)
    model = fit_respondent(answers, "shares")
    model.save(Store(tmp_path))
    assert not any(rare in file.read_bytes() for file in tmp_path.iterdir() for rare in (b"axolotl", b"7777"))
    answers = model.on_scale(answers)
    chances = dict(
        zip(answers.questions[0].options, model.probabilities(answers, np.array([0]))[0], strict=False)
    )
    assert chances == pytest.approx({"cat": 0.65, "dog": 0.3, "axolotl": 0.05}, abs=0.02)


def test_too_few_people_are_refused_in_words():
    with pytest.raises(InputError, match="at least 10 people"):
        fit_respondent(gifts(8))
