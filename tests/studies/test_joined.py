"""Copies of a question in several arms: which an import joins, and the effects that they then give."""

import re

import numpy as np
import pandas as pd
import pytest

from grail import api
from grail.core.errors import InputError
from grail.studies.analysis import analyse
from grail.studies.design import Design
from grail.studies.origin import Unseen
from grail.studies.selection import Selection
from grail.studies.study import Study
from tests.lm.doubles import Scripted
from tests.studies.known import SURVEY, liking, scripted_game
from tests.studies.qsf import END, block, branch, embedded, logic, question, randomiser, term, yes_no
from tests.studies.test_flow import job_of, parsed
from tests.studies.test_qualtrics import AGREE, imported

__all__ = ["imported"]

FEE, TAX = (f"The town plans a {word} on parking. Do you support it?" for word in ("fee", "tax"))
SUPPORT = "Do you support the plan?"
JOB = (
    "A bakery in your town has a job for someone who likes early mornings. It pays a little above the usual "
    "rate, and gives five weeks of leave. {} reads every application. How far do you agree with {}?"
)
DRAW = randomiser("FL_1", 1, embedded("FL_2", frame="fee"), embedded("FL_3", frame="tax"))
IS_FEE, IS_TAX = (term("frame", "EqualTo", word) for word in ("fee", "tax"))
SAID_YES = term("q://QID9/SelectableChoice/1", "Selected")


def arms(*questions):
    """Each argument is one arm's question, or its list of them."""
    listed = [one if isinstance(one, list) else [one] for one in questions]
    return [randomiser("FL_1", 1, *(block("ABCD"[place], *own) for place, own in enumerate(listed)))]


def page(number, text):
    return question(number, "DB", "TB", text)


def rated(number, text):
    return question(number, "Matrix", "Likert", text, ["I would apply.", "It is fair."], **AGREE)


def crossed(*cells):
    """A copy under each of these pairs of levels, of two randomisers."""
    price = randomiser("FL_4", 1, embedded("FL_5", price="low"), embedded("FL_6", price="high"))
    shown = [
        yes_no(n, DisplayLogic=logic(frame, term("price", "EqualTo", level, "And")))
        for n, (frame, level) in enumerate(cells, start=1)
    ]
    return [DRAW, price, block("A", *shown)]


COPIES = {
    "in blocks": (
        arms([page(5, "A fee."), yes_no(1)], [page(6, "A tax."), yes_no(2)], yes_no(3)),
        ["q1 q2 q3"],
    ),
    "rows under one story": (
        arms(rated(1, JOB.format("A baker", "these")), rated(2, JOB.format("A program", "these"))),
        ["q1 q2"],
    ),
    "a control with no copy": (arms(yes_no(1), yes_no(2), page(3, "Thanks.")), ["q1 q2"]),
    "by display logic": (
        [
            DRAW,
            block("A", yes_no(1, DisplayLogic=logic(IS_FEE)), yes_no(2, DisplayLogic=logic(IS_TAX))),
        ],
        ["q1 q2"],
    ),
    "by branches, after a consent": (
        [
            block("Consent", yes_no(9)),
            branch("FL_9", SAID_YES, END),
            DRAW,
            branch("FL_4", IS_FEE, block("A", yes_no(1)), END),
            branch("FL_5", IS_TAX, block("B", yes_no(2))),
        ],
        ["q1 q2"],
    ),
    "crossed": (
        crossed(*((one, two) for one in (IS_FEE, IS_TAX) for two in ("low", "high"))),
        ["q1 q2 q3 q4"],
    ),
    "told apart by their pages, and not their order": (
        arms(
            [page(5, "A nurse is late."), yes_no(1), page(6, "A bank adds fees."), yes_no(2)],
            [page(7, "A bank adds high fees."), yes_no(3), page(8, "A nurse is very late."), yes_no(4)],
        ),
        ["q1 q4", "q2 q3"],
    ),
}
LIKELY = {
    "a frame": arms(yes_no(1, FEE), yes_no(2, TAX)),
    "opposite claims": arms(
        yes_no(1, "Taxes are too high. Agreed?"), yes_no(2, "Taxes are too low. Agreed?")
    ),
    "numbers": arms(*(yes_no(n, f"Did you vote in 202{n}?") for n in (1, 2))),
    "rows under a short lead": arms(
        rated(1, "Think of trust. Rate each."), rated(2, "Think of fear. Rate each.")
    ),
    "rows under other numbers": arms(*(rated(n, JOB.format("A baker", f"part {n}")) for n in (1, 2))),
    "options that a page explains": arms(
        *(
            [page(n + 4, text), question(n, "MC", "SAVR", "Which?", ["Plan A", "Plan B"])]
            for n, text in enumerate(["Plan A is green.", "Plan B is green."], start=1)
        )
    ),
    "pages that swap sides": arms(
        [page(5, "Tea is left, rum is right."), yes_no(1, "Left?")],
        [page(6, "Rum is left, tea is right."), yes_no(2, "Left?")],
    ),
    "pictures as options": arms(
        *(
            question(n, "MC", "SAVR", "Which?", [{"Display": "", "Image": {"ImageID": one}} for one in order])
            for n, order in enumerate(["ab", "ba"], start=1)
        )
    ),
    "logic that is lost": [
        DRAW,
        branch("FL_4", IS_FEE, block("A", yes_no(1))),
        branch(
            "FL_5",
            IS_TAX,
            branch(
                "FL_6",
                term("qo://QO_1/QuotaMet", "QuotaNotMet") | {"LogicType": "Quota"},
                block("B", yes_no(2)),
            ),
        ),
    ],
}
DOUBTFUL = {
    "other options": arms(
        *(question(n, "MC", "SAVR", "Well?", [f"Stay with {n}", "Switch"]) for n in (1, 2))
    ),
    "other codes": arms(
        question(1, "MC", "SAHR", "Well?", list("abcd")), question(2, "MC", "SAHR", "Well?", list("dcba"))
    ),
    "other rows": arms(
        *(question(n, "Matrix", "Likert", "So?", ["Up", f"Row {n}"], **AGREE) for n in (1, 2))
    ),
    "another verb": arms(yes_no(1, "Should we allow it?"), yes_no(2, "Should we forbid it?")),
    "another topic": arms(yes_no(1, "Taxes are too high. Agreed?"), yes_no(2, "Dogs are nice. Agreed?")),
    "swapped": arms(yes_no(1, "A is tea, B is rum. Take A?"), yes_no(2, "A is rum, B is tea. Take A?")),
    "no text": arms(yes_no(1, ""), yes_no(2, "")),
    "two alike in an arm": arms([yes_no(1), yes_no(3)], yes_no(2)),
    "only some are asked": [
        block("First", yes_no(9)),
        *arms(yes_no(1, DisplayLogic=logic(SAID_YES)), yes_no(2)),
    ],
    "some leave one arm": [
        block("First", yes_no(9)),
        DRAW,
        branch("FL_4", IS_FEE, branch("FL_6", SAID_YES, END), block("A", yes_no(1))),
        branch("FL_5", IS_TAX, block("B", yes_no(2))),
    ],
    "a link's value keeps some from one copy": arms(
        yes_no(1, DisplayLogic=logic(term("device", "NotEqualTo", "phone"))), yes_no(2)
    ),
    "confounded": crossed((IS_FEE, "low"), (IS_TAX, "high")),
}


@pytest.mark.parametrize(("flow", "expected"), COPIES.values(), ids=COPIES)
def test_plain_copies_are_joined_and_named(imported, flow, expected):
    study, summary, _ = imported(*flow)
    assert list(map(" ".join, study.joined.values())) == expected
    assert all(f"to compare the arms: {names.replace(' ', ', ')}." in summary for names in expected)
    assert not any(Selection(study).of(join.question) for join in study.joins)


@pytest.mark.parametrize("flow", LIKELY.values(), ids=LIKELY)
def test_likely_copies_stay_apart_until_the_suggested_line_is_added(imported, tmp_path, flow):
    study, summary, _ = imported(*flow)
    assert not study.joined
    line, path = re.search(r"in study.toml: (.*)", summary)[1], tmp_path / "out/study.toml"
    path.write_text(f"{path.read_text()}\n[joined]\n{line}\n")
    assert list(Study.read(path).joined["q1_or_q2"]) == ["q1", "q2"]


@pytest.mark.parametrize("flow", DOUBTFUL.values(), ids=DOUBTFUL)
def test_doubtful_copies_stay_apart_and_are_named(imported, flow):
    study, summary, _ = imported(*flow)
    assert not study.joined and "under [joined]: q1, " in summary


def test_questions_that_one_person_may_both_meet_are_not_joined(imported):
    both = randomiser("FL_1", 2, block("A", yes_no(1)), block("B", yes_no(2)))
    by_answer = [yes_no(3, DisplayLogic=logic(SAID_YES)), yes_no(4)]
    assert not imported(both, block("C", yes_no(9), *by_answer))[0].joined


def framed(prompt, label):
    """80% take the first option under a fee, and 30% under a tax."""
    first = 0.8 if "a fee" in prompt else 0.3
    return first if label == "A" else 1 - first


def effect(estimates, question, basis, option):
    rows = estimates.query("question == @question and basis == @basis and option == @option")
    [row] = rows.dropna(subset="factor").itertuples()
    return row


def test_the_arms_are_compared_in_a_game_and_against_real_people(imported, tmp_path, monkeypatch):
    """The options of the second copy are in the other order, and in other capitals."""
    copies = arms(
        [page(5, "The town plans a fee."), yes_no(1, SUPPORT)],
        [page(6, "The town plans a tax."), question(2, "MC", "SAVR", SUPPORT, ["no", "yes"])],
    )
    responses = {
        ("Q1", "QID1"): [1] * 36 + [2] * 4 + [""] * 40,
        ("Q2", "QID2"): [""] * 40 + [1] * 24 + [2] * 16,
        "Panel": [f"real-{n}" for n in range(80)],
    }
    (tmp_path / "game").mkdir()
    _, _, real = imported(*copies, responses=responses, person="Panel")
    assert real.table()["question"].value_counts().to_dict() == {"q1": 40, "q2": 40}
    game = scripted_game(tmp_path / "game", monkeypatch, framed)(tmp_path / "out/study.toml", 300)
    found = {one["option"]: one["value"] for one in game["questions"]["q1_or_q2"]["effects"]}
    assert found == pytest.approx({"Yes": -0.1, "No": 0.1})
    assert "Question: q1_or_q2" in (tmp_path / "game/out/report.html").read_text()

    results = api.validate(tmp_path / "game/out", tmp_path / "out", tmp_path / "checked")
    estimates = pd.read_csv(tmp_path / "checked/estimates.csv")
    assert set(estimates["question"]) == {"q1", "q2", "q1_or_q2"}
    assert effect(estimates, "q1_or_q2", "real", "Yes").estimate == pytest.approx(0.4 - 0.9)
    assert effect(estimates, "q1_or_q2", "simulated", "Yes").estimate == pytest.approx(-0.1, abs=0.12)
    assert effect(estimates, "q1_or_q2", "corrected", "Yes").estimate == pytest.approx(-0.5, abs=0.1)
    assert {one["aspect"] for one in results["questions"]["q1_or_q2"]["checks"]} == {"effect"}


def two_arms(first, second, joined=("a", "b"), **more):
    blocks = {"arm": {"items": ["a", "b"], "pick": 1}}
    return parsed(
        first | {"name": "a"}, second | {"name": "b"}, blocks=blocks, joined={"both": joined}, **more
    )


def analysed(study, model, people=8, unseen=()):
    job = job_of(study, model, people)
    table = job.finish(map(job.run, job.plan()))
    return analyse(table, Design({"own": study}, ["qa"], consistency=False), unseen)["questions"]


@pytest.mark.parametrize("section", SURVEY[:-1], ids=lambda one: one["name"])
def test_a_joined_question_of_any_type_has_each_copy_s_results_in_its_arm(section):
    found = analysed(two_arms(section, section), liking({"Apple": 3, "Pear": 1, "Agree": 1, "Disagree": 2}))
    joined = [one for one in found.values() if one["of"] == "both"]
    for place, name in enumerate("ab"):
        own = [one["cells"][0]["value"] for one in found.values() if one["of"] == name]
        assert [one["by"]["arm"][place]["value"] for one in joined] == pytest.approx(own)
    assert joined and all(one["effects"] for one in joined)


STAY = {"text": "You pay a fee to Green.", "options": ["Stay", "Switch"]}
RECODED = {"a": {"stay": "green", "Switch": "grey"}, "b": {"Stay": "grey", "Switch": "green"}}


def test_options_that_mean_other_things_are_compared_as_the_study_recodes_them(tmp_path, monkeypatch):
    study = two_arms(STAY, STAY | {"text": "You pay a tax to Grey."}, RECODED)
    game = scripted_game(tmp_path, monkeypatch, framed)(study, 20)
    found = {one["option"]: one["value"] for one in game["questions"]["both"]["effects"]}
    assert found == pytest.approx({"green": -0.1, "grey": 0.1})
    asked, answers = np.repeat(["a", "b"], 10), ["Stay"] * 18 + ["Switch"] * 2
    real = pd.DataFrame({"person_id": range(20), "question": asked, "arm": asked, "answer": answers})
    api.validate(tmp_path / "out", real, tmp_path / "checked")
    estimates = pd.read_csv(tmp_path / "checked/estimates.csv")
    assert effect(estimates, "both", "real", "green").estimate == pytest.approx(0.2 - 1)


@pytest.mark.parametrize("by_logic", [False, True])
def test_a_model_that_was_fitted_to_the_copies_gives_their_effect(imported, tmp_path, by_logic):
    responses = {
        ("Q1", "QID1"): [1] * 180 + [2] * 20 + [""] * 200,
        ("Q2", "QID2"): [""] * 200 + [1] * 60 + [2] * 140,
    }
    flow = COPIES["by display logic"][0] if by_logic else arms(yes_no(1), yes_no(2))
    imported(*flow, responses=responses | ({"frame": ["fee"] * 200 + ["tax"] * 200} if by_logic else {}))
    api.train(tmp_path / "out", tmp_path / "model", respondent="logit")
    game = api.play_game(
        tmp_path / "out/study.toml", model=tmp_path / "model", out=tmp_path / "game", people=20
    )
    assert game["questions"]["q1_or_q2"]["effects"][0]["value"] == pytest.approx(0.3 - 0.9, abs=0.02)
    assert by_logic or "knows nothing" not in str(game["warnings"])


def test_a_model_need_know_each_copy_only_in_its_own_arm():
    def is_estimated(level):
        unseen = [Unseen(kind="condition", question="a", name="arm", level=level)]
        return not analysed(two_arms(STAY, STAY), Scripted(), 4, unseen)["both"]["effects"][0].get("unseen")

    assert is_estimated("b") and not is_estimated("a")


def validated(folder, answers, joined=("a", "b"), has_arm=True, **tables):
    asked = np.repeat(["a", "b"], len(answers) // 2)
    table = pd.DataFrame({"person_id": range(len(answers)), "question": asked, "answer": answers})
    table = table.assign(arm=asked) if has_arm else table
    real = {"answers": table, "description": {"answers": {"joined": {"both": joined}}}, **tables}
    return api.validate(table.assign(person_id=table["person_id"] + len(table)), real, folder)


@pytest.mark.parametrize(
    ("answers", "ends"),
    [
        ([1, 2] * 10, [5, 7]),
        (np.arange(200) / 4, [100, 1000]),
        (["Stay", "Switch"] * 5 + ["Keep", "Change"] * 5, None),
    ],
    ids=["points", "bins", "words"],
)
def test_real_answers_on_different_scales_are_not_joined(tmp_path, answers, ends):
    tables = {"questions": pd.DataFrame({"question": ["a", "b"], "min": 0, "max": ends})} if ends else {}
    with pytest.raises(InputError, match="'a', 'b', whose real answers are on different scales"):
        validated(tmp_path, answers, **tables)


def test_a_misspelt_recode_of_real_answers_is_refused(tmp_path):
    with pytest.raises(InputError, match="recodes 'stya'"):
        validated(tmp_path, ["Stay", "Switch"] * 10, RECODED | {"a": {"Stya": "green", "Switch": "grey"}})


def test_a_join_with_no_arms_to_compare_says_so_and_leaves_the_verdict(tmp_path):
    verdict = validated(tmp_path, ["Stay", "Switch"] * 2000, has_arm=False)["verdict"]
    assert verdict["standing"] == "agrees"
    assert any(one.startswith("No effect is checked for the joined 'both'") for one in verdict["cautions"])


@pytest.mark.parametrize(
    ("second", "joined", "message"),
    [
        (STAY, ["a"], "at least 2"),
        (STAY, ["a", "bb"], "no closed question named 'bb'"),
        (STAY | {"options": ["Stay", "Go"]}, ["a", "b"], "differ in their type, rows or answers"),
        (STAY, {"a": {"Go": "x"}, "b": {}}, "'Go' is not an option of 'a'"),
        ({"text": "Why?", "type": "free_text"}, ["a", "b"], "no closed question named 'b'"),
    ],
)
def test_a_faulty_join_is_refused(second, joined, message):
    with pytest.raises(InputError, match=f"joined.both: .*{message}"):
        two_arms(STAY, second, joined)
