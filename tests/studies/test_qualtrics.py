"""Importing Qualtrics surveys: what they ask once played, and their exports as data sets."""

import pandas as pd
import pytest

from grail import api
from grail.core.errors import InputError
from grail.logs.answers import load_answers
from grail.studies.study import Study
from tests.docs.pages import ROOT
from tests.lm.doubles import Scripted
from tests.studies import qsf
from tests.studies.qsf import END, block, branch, embedded, logic, question, randomiser, term, yes_no
from tests.studies.test_flow import played, wide

REAL = {  # each one's number of conditions
    "consumer_minimalism": 1,
    "context_effects": 1,
    "default_eric": 3,
    "hiring_algorithms": 1,
    "obedient_twins": 7,
    "targeting_fairness": 1,
}
JOINED = {"hiring_algorithms": ["q27 q22", "q28 q24", "q29 q25", "q30 q26"]}
AGREE = {
    "Answers": {key: {"Display": text} for key, text in {4: "Disagree", 9: "Neutral", 5: "Agree"}.items()}
}


@pytest.fixture
def imported(tmp_path):
    def convert(*flow, responses=None, with_ids=True, **options):
        exported = responses and qsf.export(tmp_path, responses, with_ids=with_ids)
        out = tmp_path / "out"
        summary = api.import_qualtrics(
            qsf.survey(tmp_path, *flow), out, responses=exported, overwrite=True, **options
        )
        return Study.read(out / "study.toml"), str(summary), load_answers(out) if responses else None

    return convert


def test_arms_embedded_data_and_piping_reach_the_prompts(imported):
    text = "<p>A <b>${e://Field/Frame}</b> of {only} $$e{ e://Field/Price * 2 }.</p><script>x()</script>"
    study, summary, _ = imported(
        randomiser(
            "FL_2", 1, embedded("FL_3", Price="3", Frame="fee"), embedded("FL_4", Price="5", Frame="tax")
        ),
        block(
            "Main",
            yes_no(1, text),
            yes_no(2, "You said ${q://QID1/ChoiceGroup/SelectedChoices}&nbsp;- sure?"),
        ),
    )
    table = played(
        study, model := Scripted(lambda prompt, label: float((label == "A") == ("fee" in prompt))), 6
    )
    assert study.memory and sorted(table.query("question == 'q1'")["frame"]) == ["fee"] * 3 + ["tax"] * 3
    last = {prompt.rpartition("Question: ")[2].partition("\n")[0] for prompt in model.scored}
    assert last == {
        "A fee of {only} $6.",
        "A tax of {only} $10.",
        "You said Yes - sure?",
        "You said No - sure?",
    }
    assert "from Q1: a script." in summary and "Q1" in study.cautions[0]


def test_display_skip_and_branch_logic_hold_for_everyone(imported):
    slider = question(2, "Slider", "HSLIDER", "How warm?", [""], Configuration={"CSSliderMax": 3})
    either = logic(
        term("q://QID1/SelectableChoice/2", "Selected"),
        term("q://QID2/ChoiceNumericEntryValue/1", "GreaterThan", "1", "And"),
        term("q://QID2/ChoiceNumericEntryValue/1", "EqualTo", "0", "Or"),
    )
    skip = {
        "ChoiceLocator": "q://QID4/SelectableChoice/1",
        "Condition": "Selected",
        "SkipToDestination": "QID6",
    }
    study, _, _ = imported(
        block(
            "A",
            yes_no(1),
            slider,
            yes_no(3, DisplayLogic=either),
            *map(yes_no, (4, 5, 6)),
            skips={"QID4": [skip]},
        ),
        branch("FL_9", term("q://QID6/SelectableChoice/1", "NotSelected"), END),
        block("B", yes_no(7)),
    )
    answers = wide(played(study, people=60))
    warmth = answers["q2_1"].astype(int)
    assert answers["q3"].notna().equals((answers["q1"] == "No") & (warmth > 1) | (warmth == 0))
    assert answers["q5"].notna().equals(answers["q4"] == "No")
    assert answers["q7"].notna().equals(answers["q6"] == "Yes")


def test_a_loop_and_carried_rows_follow_what_was_ticked(imported):
    locator = "q://QID1/ChoiceGroup/SelectedChoices"
    loop = {"Locator": locator, "QID": "QID1", "Static": {"1": {"2": "hot"}, "2": {"2": "cold"}}}
    flow = [
        block("Drinks", question(1, "MC", "MAVR", "Which?", ["Tea", "Juice"])),
        block(
            "Each", yes_no(2, "${lm://Field/1}, ${lm://Field/2}?"), Looping="Question", LoopingOptions=loop
        ),
        block("Rate", question(3, "Matrix", "Likert", "Good?", DynamicChoices={"Locator": locator}, **AGREE)),
    ]
    responses = {("Q1", "QID1"): ["1,2", "2"], ("1_Q2", "1_QID2"): [1, ""], ("2_Q2", "2_QID2"): [2, 1]}
    study, _, real = imported(*flow, responses=responses | {("Q3_x2", "QID3_x2"): [5, 9]})
    table = played(study, model := Scripted(), 20)
    ticked = table.query("question == 'q1_2' and answer == 'Yes'")["person_id"].tolist()
    assert ticked == table.query("each_row == 'Juice'")["person_id"].tolist() and 0 < len(ticked) < 20
    assert ticked == table.query("question == 'q3_x2'")["person_id"].tolist()
    assert any("Juice, cold?" in prompt for prompt in model.scored)
    rows = real.table().query("question == 'q2'")
    assert rows[["each_row", "answer"]].to_numpy().tolist() == [
        ["Tea", "Yes"],
        ["Juice", "No"],
        ["Juice", "Yes"],
    ]


def test_what_cannot_be_carried_over_is_listed_and_the_rest_plays(imported):
    study, summary, _ = imported(
        {"Type": "WebService", "FlowID": "FL_1"},
        block(
            "A", question(1, "TE", "SL", "Type 'blue'."), question(2, "TE", "SL", "What is your Prolific ID?")
        ),
        branch("FL_2", term("q://QID1/ChoiceTextEntryValue", "NotEqualTo", "blue"), END),
        branch(
            "FL_3", term("cond", "EqualTo", "a"), block("B", yes_no(3, '<img src="x.png" alt="A cat"> Cute?'))
        ),
        branch(
            "FL_4", term("cond", "EqualTo", "b"), block("C", question(4, "HeatMap", "HM", "Click the map."))
        ),
        block(
            "D",
            yes_no(5, "At ${date://CurrentDate/SL}? ${q://QID6/ChoiceTextEntryValue}", QuestionJS="hide()"),
        ),
        block("E", question(6, "TE", "ML", "Why?"), yes_no(7, tag="Q5")),
    )
    for listed in (
        "FL_1 of the flow: a call",
        "FL_2 of the flow: a screener",
        "Q2: the whole",
        "Q3: a picture",
    ):
        assert listed in summary
    assert "Q4: its answer" in summary and "Q5: a script; the piped text ${date" in summary
    assert "'cond': its value" in summary
    table = played(study, model := Scripted(), 4)
    assert table["question"].value_counts().to_dict() == {"q1": 4, "q3": 2, "q5": 4, "q6": 4, "q5_v2": 4}
    assert any("[picture: A cat] Cute?" in prompt for prompt in model.scored)


EVERY_TYPE = block(
    "All",
    question(
        1, "MC", "SAVR", "Children?", {1: "1", 2: "2", 3: "3", 4: "0"}, RecodeValues={1: 1, 2: 2, 3: 3, 4: 0}
    ),
    question(2, "MC", "SAVR", "Pet?", {7: "Cat", 2: "Dog"}, RecodeValues={7: "2", 2: "7"}),
    question(3, "MC", "MAVR", "Own?", ["A car, new", "A car", "A bike"]),
    question(4, "Matrix", "Likert", "So?", ["Up", "Down"], Randomization={"Type": "All"}, **AGREE),
    question(5, "RO", "DND", "Rank.", ["X", "Y", "Z"]),
    question(6, "CS", "VRTL", "Split.", ["Me", "You"], Validation={"Settings": {"ChoiceTotal": "10"}}),
    question(7, "TE", "SL", "Age?"),
    question(8, "TE", "ML", "Why?"),
)
NUMBERS = {"Q5_1": 3, "Q5_2": 1, "Q5_3": 2, "Q6_1": 4, "Q6_2": 6}
CODES = {"Q1": 0, "Q2": 2, "Q3": "1,3", "Q4_1": 5, "Q4_2": 4}
WORDS = {"Q1": 0, "Q2": "Cat", "Q3": "A car, new,A bike", "Q4_1": "Agree", "Q4_2": "Disagree"}


@pytest.mark.parametrize(("cells", "with_ids"), [(CODES, True), (WORDS, True), (CODES, False)])
def test_an_export_of_codes_or_of_labels_gives_the_same_answers(imported, cells, with_ids):
    cells = cells | NUMBERS | {"Q4_DO": "2|1", "Q7": 41, "Q8": "My name is secret."}
    responses = {
        (name, name.replace("Q", "QID") + "_TEXT" * (name in "Q7Q8")): [cell] for name, cell in cells.items()
    }
    study, _, real = imported(EVERY_TYPE, responses=responses, with_ids=with_ids)
    table = real.table().set_index("question")
    expected = {"q1": "0", "q2": "Cat", "q3_1": "Yes", "q3_2": "No", "q3_3": "Yes", "q4_1": "Agree"}
    expected |= {"q4_2": "Disagree", "q5_1": "Y", "q5_2": "Z", "q5_3": "X", "q6_1": "4", "q6_2": "6"}
    assert table["answer"].to_dict() == expected | {"q7": "41"}
    assert (table["step"]["q4_2"] < table["step"]["q4_1"]) == with_ids
    assert next(one for one in real.questions if one.name == "q4_1").values == (1, 2, 3)
    assert set(played(study, people=1)["question"]) == {part.name for part in study.parts}


@pytest.mark.parametrize(
    "recorded",
    [
        {},
        {"FL_5_DO": ["Loss", "Gain"]},
        {("Gain", "FL_5_DO", "Gain"): ["", 1], ("Loss", "FL_5_DO", "Loss"): [1, ""]},
    ],
)
def test_a_real_answer_has_the_arm_that_had_been_drawn_by_then(imported, recorded):
    flow = [
        block("First", yes_no(1)),
        randomiser("FL_5", 1, block("Gain", yes_no(2)), block("Loss", yes_no(3))),
    ]
    responses = {
        ("Q1", "QID1"): [1, 2],
        ("Q2", "QID2"): ["", 1],
        ("Q3", "QID3"): [2, ""],
        ("Q4", "QID4"): [1, 1],
    }
    _, _, real = imported(*flow, block("Last", yes_no(4)), responses=responses | recorded)
    rows = real.table().fillna("")[["question", "fl_5"]].agg(" ".join, axis=1).tolist()
    assert rows == ["q1 ", "q3 Loss", "q4 Loss", "q1 ", "q2 Gain", "q4 Gain"]


def test_previews_go_and_only_named_columns_describe_people(imported, tmp_path):
    responses = {
        "Status": [0, 1, 0],
        "IPAddress": ["10.0.0.1"] * 3,
        ("Q1", "QID1"): [1, 1, 2],
        "Panel": list("abc"),
    }
    _, summary, real = imported(
        block("A", yes_no(1)), responses=responses | {"Age": [30, 40, 50]}, traits=["Age"]
    )
    assert real.people["age"].to_dict() == {"R_0": 30, "R_2": 50} and list(real.people) == ["age"]
    assert "1  previews" in summary and "--person: panel." in summary
    assert not any("10.0.0.1" in file.read_text() for file in (tmp_path / "out").iterdir())
    assert list(imported(block("A", yes_no(1)), responses=responses, person="Panel")[2].people.index) == [
        "a",
        "c",
    ]


def test_a_wrong_file_is_explained_and_nothing_is_written(imported, tmp_path):
    with pytest.raises(InputError, match="does not fit the survey: 2 of its answers"):
        imported(block("A", yes_no(1)), responses={("Q1", "QID1"): [1, 5, 6]})
    with pytest.raises(InputError, match="not a whole Qualtrics survey"):
        api.import_qualtrics(tmp_path / "export.csv", tmp_path / "out")
    assert not (tmp_path / "out/study.toml").exists()


@pytest.mark.parametrize(("name", "conditions"), REAL.items())
def test_a_real_survey_keeps_every_closed_answer_passes_the_audit_and_plays(
    real_data, tmp_path, name, conditions
):
    source = real_data / "formats" / "qualtrics" / name
    summary = api.import_qualtrics(f"{source}.qsf", tmp_path, responses=f"{source}.csv")
    raw = pd.read_csv(f"{source}.csv", header=2).filter(regex=r'"QID(?!1367")\d+(_\d+)?"')  # 1367 is a page
    real, study = load_answers(tmp_path), Study.read(tmp_path / "study.toml")
    assert len(real.known) == raw.count().sum() and not summary["astray"]
    assert len(real.conditions.dropna(axis="columns", how="all").columns) == conditions == len(study.levels)
    assert list(map(" ".join, study.joined.values())) == JOINED.get(name, [])
    assert not api.audit(tmp_path).errors
    unasked = set(real.table()["question"]) - set(played(study, people=8)["question"])
    assert unasked <= {"consent_non_twins"}  # a link brings that one up


def test_a_recode_for_no_answer_is_beside_the_scale_and_a_reversed_one_is_kept(imported):
    labels, codes = ["Bad", "Poor", "Fine", "Great", "Never went"], {1: 4, 2: 3, 3: 2, 4: 1, 5: 99}
    study, _, _ = imported(block("A", question(1, "MC", "SAHR", "Well?", labels, RecodeValues=codes)))
    assert study.questions[0].numbers == [4, 3, 2, 1, None]


def test_the_example_imports_whole(tmp_path):
    assert not api.import_qualtrics(ROOT / "examples/commute.qsf", tmp_path).notes
    assert Study.read(tmp_path / "study.toml").levels == {"name": ["charge", "toll"]}
