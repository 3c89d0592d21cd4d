"""What is reported of surveys with every question type, randomisers, loops and logic."""

import json
import re

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from statsmodels.stats.proportion import proportion_confint

from grail import api
from grail.core.errors import InputError
from grail.examples.studies import load_study
from grail.lm.interface import ModelFacts
from grail.logs.answers import load_answers
from grail.studies.analysis import analyse, comparisons, is_clear
from grail.studies.design import Design
from grail.studies.play import ANSWER
from grail.studies.questions.themes import find_themes
from grail.studies.report import game_report, game_results
from grail.studies.selection import Selection
from tests.lm.doubles import Scripted
from tests.studies.known import FRUIT, SURVEY, liking, saved
from tests.studies.test_flow import job_of, parsed, yes_no

PAGES = [{"name": name, "type": "page", "text": f"A story of {name}."} for name in ("gain", "loss")]
FRAME = {"frame": {"items": ["gain", "loss"], "pick": 1}}
REASONS = {
    "gain": ["The price is cheap, so I save money.", "I save money at that price.", "A cheap price."],
    "loss": [
        "My children need it for school.",
        "The school and my children.",
        "<b>=1+1</b> Children, school.",
    ],
}


def told(prompt):
    return "gain" if "story of gain" in prompt else "loss"


def reasoning(prompt, seed):
    return REASONS[told(prompt)][seed % 3] if prompt.endswith("Why?\n\nAnswer:") else f"{40 + seed % 30}"


def analysed(study, model, people):
    job = job_of(study, model, people)
    table = job.finish(map(job.run, job.plan()))
    return table, analyse(table, Design({"own": study}, ["qa"], consistency=False))


def game(folder, settings, model, people, **options):
    """The whole command, on a model that the test dictates. Figures are left out unless `figures`."""
    folder.mkdir(exist_ok=True)
    pool = pd.DataFrame({"person_id": range(people), "age": [20 + n % 50 for n in range(people)]})
    with pytest.MonkeyPatch.context() as patch:
        if isinstance(model, Scripted):
            patch.setattr("grail.jobs.resources.open_model", lambda *_, own=model: own)
            model, options = "any", options | {"consistency": False}
        if not options.pop("figures", False):
            patch.setattr("grail.report.page._address", lambda draw: "")
        source = saved({"title": "Own", **settings}, folder)
        results = api.play_game(source, model=model, pool=pool, out=folder / "run", **options)
    return results, " ".join(re.sub("<[^>]*>", " ", (folder / "run/report.html").read_text()).split())


@pytest.fixture(scope="module")
def survey(tmp_path_factory):
    folder, model = tmp_path_factory.mktemp("survey"), liking(FRUIT | {"Yes": 0.3, "No": 0.7})
    model.say = reasoning
    settings = {"questions": [*PAGES, *SURVEY], "blocks": FRAME}
    return folder, settings, *game(folder, settings, model, 80)


def test_each_type_has_its_own_summary(survey):
    found = survey[2]["questions"]
    mean = {name: one["cells"][0]["value"] for name, one in found.items()}
    # Under Luce's rule, an option's rank is 1 and the chance that each other comes before it.
    ranks = [1 + sum(other / (own + other) for other in FRUIT.values()) - 0.5 for own in FRUIT.values()]
    assert [mean[f"order: {option}"] for option in FRUIT] == pytest.approx(ranks, abs=0.1)
    assert (mean["order_1"], mean["eaten_3"], mean["mood"], mean["views_2"]) == pytest.approx(
        (0.6, 0.3, 2, 1.5)
    )
    assert mean["budget_1"] + mean["budget_2"] == pytest.approx(10)
    assert found["age"]["cells"][0]["quartiles"] == pytest.approx([47, 54.5, 62], abs=1.5)
    assert [one["option"] for one in found["mood"]["effects"]] == [None, "No view"]
    assert {one.question for one in comparisons(survey[2]) if is_clear(one.estimate)} <= {
        "why: theme",
        "why: length",
    }


def test_free_text_has_themes_and_examples_by_condition_and_stays_text(survey):
    folder, _, results, words = survey
    theme, length = (results["questions"][f"why: {name}"] for name in ("theme", "length"))
    for cell, spoken in zip(theme["by"]["frame"], length["by"]["frame"], strict=True):
        frame = cell["cell"]["frame"]
        assert set(spoken["examples"]) == set(REASONS[frame])
        assert {theme["typical"][one["option"]] for one in cell["shares"] if one["value"]} <= set(
            REASONS[frame]
        )
    assert any(map(is_clear, theme["effects"])) and "&lt;b&gt;=1+1&lt;/b&gt;" in words
    assert pd.read_csv(folder / "run/decisions.csv")["reply"].count() == 80


def test_themes_are_found_whatever_the_rest_of_a_reply_says():
    random = np.random.default_rng(0)
    topics = [
        ["rent", "bills", "wages", "prices"],
        ["bus", "train", "traffic", "parking"],
        ["doctor", "nurse", "clinic", "waiting"],
    ]
    noise = [f"{a}{b}word" for a in "abcdefghij" for b in "klmnopqrst"]
    truth = random.integers(3, size=150)
    themes = find_themes(
        [" ".join([*random.choice(topics[t], 3), *random.choice(noise, 5)]) for t in truth], ""
    )
    assert pd.crosstab(themes.place, truth).max(axis=1).sum() > 0.9 * 150
    assert find_themes(["The same words."] * 50, "") is None and find_themes([], "") is None


def test_the_data_set_stands_alone_and_a_model_fitted_to_it_plays_every_closed_type(survey, tmp_path):
    folder, settings, simulated, _ = survey
    answers = load_answers(folder / "run")
    questions = {one.name: one for one in answers.questions}
    assert questions["views_2"].text == "Agreed?\nCheap" and questions["mood"].values == (1, 2, 3, None)
    assert list(answers.conditions) == ["frame"] and not [
        one for one in answers.remarks if one.severity != "note"
    ]
    assert pd.read_csv(folder / "run/answers.csv").query("question == 'best'")["option_order"].nunique() > 10
    assert "age" in api.validate(folder / "run", folder / "run", out=tmp_path / "checked")["questions"]

    api.train(folder / "run", respondent="shares", out=tmp_path / "model")
    results, _ = game(tmp_path / "fitted", settings, tmp_path / "model", 80)
    for name, tolerance in {"age": 2, "order: Apple": 0.3, "bought_1": 0.2, "budget_1": 1.2}.items():
        own, theirs = (one["questions"][name]["cells"][0]["value"] for one in (results, simulated))
        assert own == pytest.approx(theirs, abs=tolerance)
    drawn = pd.read_csv(tmp_path / "fitted/run/answers.csv").pivot(
        index="person_id", columns="question", values="answer"
    )
    assert set((drawn.filter(like="bought") == "Yes").sum(axis=1)) == {1, 2}
    assert (drawn.filter(like="order").nunique(axis=1) == 4).all()
    assert (drawn.filter(like="budget").astype(float).sum(axis=1) == 10).all()


def test_a_model_fitted_to_codes_and_bins_plays_labels_and_open_numbers(tmp_path):
    random = np.random.default_rng(0)
    real = {"mood": random.choice([1, 2, 3], 200, p=[0.1, 0.2, 0.7]), "tea": random.random(200) < 0.8}
    real = (
        pd.DataFrame(real).astype(int).assign(person_id=range(200), rent=random.gamma(4, 200, 200).round(2))
    )
    api.train(real, respondent="shares", out=tmp_path / "model")
    questions = [
        {"name": "mood", "type": "scale", "text": "Mood?", "options": ["Low", "Fair", "High"]},
        {"name": "drinks", "type": "tick_all", "text": "Drinks?", "options": {"tea": "Tea"}},
        {"name": "rent", "type": "open_number", "text": "Rent?", "decimals": 2},
    ]
    results, _ = game(tmp_path, {"questions": questions}, tmp_path / "model", 20)
    means = {name: one["cells"][0]["value"] for name, one in results["questions"].items()}
    assert means == pytest.approx(real[list(means)].mean().to_dict(), rel=0.03)


def test_every_type_is_drawn_and_played_with_its_scale_reversed(tmp_path):
    settings = {"questions": [*PAGES, *SURVEY], "blocks": FRAME}
    model = Scripted(lambda prompt, label: 0.9 * (label.strip() in "A1"), reasoning)
    results, _ = game(tmp_path, settings, model, 10, sensitivity=True, figures=True)
    assert [row["mean"]["value"] for row in results["sensitivity"]] == [1, 3]
    assert (tmp_path / "run/report.html").read_text().count("answers in each cell") == 2 * len(SURVEY)


def test_a_long_survey_has_an_overview_and_draws_only_a_few_figures(monkeypatch):
    drawn = []
    monkeypatch.setattr("grail.report.page._address", drawn.append)
    job = job_of(parsed(*(yes_no(f"q{n}") for n in range(25))), model := Scripted(), 2)
    table = job.finish(map(job.run, job.plan()))
    page = game_report(game_results(job._game, table, ModelFacts.of(model, "none"), None, [], 0))
    assert len(drawn) == 2 * 10 and page.count('href="#question-') == 25 and page.count('class="spark"') == 15


def test_a_study_may_have_only_open_questions(tmp_path):
    settings = {"questions": [*PAGES, SURVEY[-1]], "blocks": FRAME}
    results, words = game(tmp_path, settings, Scripted(say=reasoning), 12)
    assert results["target"]["question"] == "why: theme" and "A cheap price." in words


def test_a_rare_option_s_interval_does_not_depend_on_who_happened_to_draw_it():
    question = {"name": "q", "text": "Well?", "options": [f"Option {n}" for n in range(40)]}
    (cell,) = analysed(parsed(question, memory=True), Scripted(), 30)[1]["questions"]["q"]["cells"]
    expected = proportion_confint(30 / 40, 30, method="wilson")[1]
    assert [one["high"] for one in cell["shares"]] == pytest.approx([expected] * 40, rel=0.03)


def test_a_few_draws_that_happen_to_agree_do_not_narrow_an_interval():
    study = parsed({"name": "q", "text": "Well?", "min": 0, "max": 10}, memory=True)
    table = analysed(study, Scripted(), 6)[0].assign(**{ANSWER: "5"})
    (cell,) = analyse(table, Design({"own": study}, ["qa"], consistency=False))["questions"]["q"]["cells"]
    assert cell["se"] == pytest.approx((10 / 6) ** 0.5)  # each distribution's variance is 10


def test_a_wild_number_does_not_decide_a_mean():
    model = Scripted(say=lambda prompt, seed: "900000000" if seed % 100 == 0 else f"{20 + seed % 41}")
    found = analysed(parsed(SURVEY[-3]), model, 40)[1]["questions"]["age"]
    assert found["cells"][0]["value"] == pytest.approx(40, abs=1.5) and found["measure"] == "capped mean"
    assert found["values"][-1].endswith("or more") and len(found["values"]) <= 22


def test_a_mean_beside_do_not_know_is_that_of_the_people_who_would_give_a_number():
    def weigh(prompt, label):
        is_sure = prompt.startswith("Question: What is your group?\n\nAnswer: a") and next(turns) // 4 % 2
        return dict(zip("ABCD", [0.9, 0, 0, 0.1] if is_sure else [0, 0, 0.1, 0.9], strict=True))[label]

    turns = iter(range(10**6))
    (cell,) = analysed(parsed(SURVEY[0]), Scripted(weigh), 400)[1]["questions"]["mood"]["cells"]
    assert cell["value"] == pytest.approx(1.2)
    assert cell["se"] == pytest.approx(0.6 / 200**0.5, rel=0.02)  # 200 answers, of which a tenth are 3


def test_a_randomiser_is_tested_among_those_it_reached_and_only_after_it(tmp_path):
    def weigh(prompt, label):
        chance = 0.9 if "after?" in prompt and told(prompt) == "gain" else 0.5
        return chance if label == "A" else 1 - chance

    questions = [yes_no("before", skip={"when": "before == 'No'", "to": "end"}), *PAGES, yes_no("after")]
    questions.append(yes_no("never", show_if="before == 'No'"))
    results, words = game(tmp_path, {"questions": questions, "blocks": FRAME}, Scripted(weigh), 120)
    before, after, never = results["questions"].values()
    drawn = pd.read_csv(tmp_path / "run/answers.csv").query("question == 'after'")
    peer = smf.ols("I(1 * (answer == 'Yes')) ~ frame", drawn).fit(cov_type="HC2")
    floor = (drawn["frame"].value_counts() ** -2.0).sum()
    assert not before["effects"] and not after["selected"] and results["target"]["question"] == "after"
    assert (after["effects"][0]["value"], after["effects"][0]["se"]) == pytest.approx(
        (-0.4, (peer.bse.iloc[1] ** 2 + floor) ** 0.5)
    )
    assert (after["reached"], never["reached"]) == (len(drawn), 0)
    assert f"reached by {len(drawn)} of the 120 people" in words and "No one reached this question" in words
    plan = api.sample_size(tmp_path / "run", effect=0.2)
    assert plan["as_designed"] == pytest.approx(2 * 100 * 120 / len(drawn), rel=0.03)
    with pytest.raises(InputError, match="Too few simulated people answered 'never'"):
        api.sample_size(tmp_path / "run", effect=0.2, question="never")


def test_a_plan_counts_an_arm_that_is_never_asked_once(tmp_path):
    factors = {"f": {"assignment": "between", "levels": list("wxyz")}}
    questions = [yes_no("all", text="{f}?"), yes_no("half", show_if="f in ['w', 'x']")]
    game(tmp_path, {"questions": questions, "factors": factors}, Scripted(), 12)
    whole, half = (api.sample_size(tmp_path / "run", effect=0.2, question=name) for name in ("all", "half"))
    assert whole["as_designed"] == half["as_designed"] == 4 * 100


def test_a_loop_s_rows_are_compared_within_people():
    loop = {"menu": {"items": "buy", "loop": [{"drink": "tea"}, {"drink": "coffee"}]}}
    study = parsed(yes_no("buy", text="{drink}?"), blocks=loop, memory=True)
    table, results = analysed(study, Scripted(), 50)
    changes = (
        (table.pivot(index="person_id", columns="drink", values=ANSWER) == "Yes")
        .astype(int)
        .diff(axis=1)["tea"]
    )
    found, se = results["questions"]["buy"], (changes.sem() ** 2 + 2 / 50**2) ** 0.5  # with the floor
    assert found["most_times"] == 2 and found["effects"][0]["se"] == pytest.approx(se)


FACTOR = {"f": {"assignment": "between", "levels": ["x", "y"]}}
A, B, IF_A = yes_no("a"), yes_no("b"), yes_no("b", show_if="a == 'Yes'")
LEAVES = yes_no("a", skip={"when": "a == 'No'", "to": "end"})


@pytest.mark.parametrize(
    ("questions", "more", "selected"),
    [
        ([*PAGES, A, IF_A], {"blocks": FRAME}, {"frame": ["a"]}),
        ([A, *PAGES, IF_A], {"blocks": FRAME}, {}),
        ([*PAGES, LEAVES, B], {"blocks": FRAME}, {"frame": ["a"]}),
        ([*PAGES, B, LEAVES], {"blocks": FRAME}, {}),
        ([*PAGES, yes_no("a", skip={"when": "a == 'No'", "to": "b"}), yes_no("c"), B], {"blocks": FRAME}, {}),
        (
            [A, *PAGES, yes_no("b", show_if="a == 'Yes' or frame == 'gain'")],
            {"blocks": FRAME},
            {"frame": ["a"]},
        ),
        ([A, IF_A], {"factors": FACTOR, "instructions": "{f}"}, {"f": ["a"]}),
        ([A, IF_A | {"text": "{f}?"}], {"factors": FACTOR}, {}),
        (
            [A | {"text": "{f}?"}, B],
            {
                "factors": FACTOR,
                "flow": ["a", "note", "out", "b"],
                "blocks": {"note": {"set": {"v": "{a}"}}, "out": {"show_if": "v == 'No'", "end": True}},
            },
            {"f": ["a"]},
        ),
    ],
)
def test_selection_is_told_only_where_a_condition_can_decide_who_is_asked(questions, more, selected):
    study = parsed(*questions, **more)
    assert Selection(study).of(study.paths.questions["b"]) == selected


def test_the_example_survey_says_which_contrast_is_among_a_selected_group(tmp_path):
    settings = json.loads(load_study("library-hours").model_dump_json(exclude_defaults=True))
    results, words = game(tmp_path, settings, Scripted(say=lambda prompt, seed: f"{seed % 50}"), 30)
    selected = {
        name for name, one in results["questions"].items() for e in one["effects"] if e.get("selected")
    }
    assert selected == {"would_pay"} and "depends on support, in a way that notice can change" in words


def test_the_intervals_of_ranks_and_bounded_numbers_stay_within_their_bounds(tmp_path):
    age = {"name": "age", "type": "open_number", "text": "Age?", "min": 40, "max": 49}
    order = next(one for one in SURVEY if one["name"] == "order")
    results, _ = game(tmp_path, {"questions": [age, order]}, liking(FRUIT), 2)
    for name, ends in (("age", (40, 49)), ("order: Pear", (1, 4))):
        (cell,) = results["questions"][name]["cells"]
        assert (cell["low"], cell["high"]) == ends
