"""Reading answers, their scales, and writing them again."""

import shutil

import numpy as np
import pandas as pd
import pyreadstat
import pytest

from grail import api
from grail.core.answers import UNKNOWN
from grail.core.errors import InputError
from grail.core.store import Store
from grail.examples.survey import example_survey
from grail.logs import answers as reading
from grail.logs.answers import answer_files, load_answers
from grail.logs.dataset import load_dataset, save_dataset
from grail.logs.reading import holds, load
from grail.logs.scales import recognised
from grail.logs.whole import load_whole
from tests.logs.saving import SAVERS, save_as

WIDE = pd.DataFrame(
    {
        "person_id": ["a", "b", "c", "d"],
        "Trust": [1, 3, None, 2],
        "pets": ["None", "Cat", "Do not know", "Cat"],
        "hours": [0.5, 2.25, 1.0, None],
    }
)
LONG = (
    WIDE.astype({"Trust": "Int64"}).astype("str").melt("person_id", var_name="question", value_name="answer")
)


def folder(path, **files):
    for name, text in files.items():
        (path / ("dataset.toml" if name == "toml" else f"{name}.csv")).write_text(text)
    return path


def one_question(cells, **declared):
    answers = pd.DataFrame({"person_id": [f"p{k:04d}" for k in range(len(cells))], "q": cells})
    return load_answers({"answers": answers, "questions": pd.DataFrame([{"question": "q", **declared}])})


def checks(answers):
    return [remark.check for remark in answers.remarks]


@pytest.mark.parametrize("form", SAVERS)
def test_every_format_gives_the_same_answers(tmp_path, form):
    save_as(form, WIDE, tmp_path, "answers")
    pd.DataFrame({"question": ["Trust", "pets", "hours"], "text": "?"}).to_csv(tmp_path / "questions.csv")
    table = load_answers(tmp_path).table().query("question != 'StartDate'")
    expected = LONG.replace("1.0", "1").sort_values("person_id", kind="stable")
    assert table.fillna("").to_numpy().tolist() == expected.fillna("").to_numpy().tolist()


def test_long_and_wide_are_one_data_set_in_any_order():
    wide = load_answers(WIDE[["person_id", "Trust", "hours", "pets"]])
    assert load_answers(LONG.sample(frac=1, random_state=0)).fingerprint == wide.fingerprint
    assert len(wide) == 12 and len(wide.known) == 10
    assert wide.questions[0].values == (1, 2, 3) and wide.questions[2].options == (
        "Cat",
        "None",
        "Do not know",
    )


@pytest.mark.parametrize(
    ("options", "values"),
    [
        ("Agree|Strongly disagree|Neither agree nor disagree|Don't know", (3, 1, 2, None)),
        ("Very sure|Not at all sure|Somewhat sure", (3, 1, 2)),
        ("Often|Never|Always", (2, 1, 3)),
        ("Yes|No|Prefer not to say", (1, 0, None)),
        ("65+|Under 18|18-64", (3, 1, 2)),
        ("1 Not at all|2|3 Fully", (1, 2, 3)),
        ("-1|0|2.5", (-1, 0, 2.5)),
        ("1. Labour|2. Green|3. Other party", ()),
        ("Person 1|Person 2|Person 3", ()),
        ("Agree|Disagree|Banana", ()),
        ("Liberal|Conservative|Green", ()),
        ("Very sure|Somewhat tired", ()),
        ("Somewhat agree|Tend to agree|Disagree", ()),
        ("A|F|3|7", ()),
    ],
)
def test_an_order_is_recognised_only_beyond_doubt(options, values):
    assert recognised(options.split("|")) == values


def test_the_order_can_be_declared():
    assert one_question(["b"], options="a|b|Not sure|c", ordered="yes").questions[0].values == (1, 2, None, 3)
    assert one_question(["b"], options="a|b|c", values="0|10|").questions[0].values == (0, 10, None)
    assert one_question(["b"], options="a|b|c", min=0, max=2).questions[0].values == (0, 1, 2)
    assert one_question([2], options="1|2|3", ordered="no").questions[0].values == ()
    read = one_question(["2.0", "do not know"], options="Do not know", min=1, max=3)
    assert read.questions[0].values == (1, 2, 3, None) and list(read.option) == [1, 3]


def test_a_listed_option_is_never_a_missing_code(tmp_path):
    options = ["NA", "None", "Do not know", "N/A", "NULL", "-99", "9", "No answer"]
    answers = "person_id,q,other\n" + "".join(f"p{k},{one},{one}\n" for k, one in enumerate(options))
    questions = f"question,options\nq,{'|'.join(options)}\n"
    read = load_answers(folder(tmp_path, answers=answers, questions=questions, toml="[missing]\ncodes = [9]"))
    assert list(read.option[read.question == 0]) == list(range(8))
    assert set(read.questions[1].options) == {"None", "Do not know", "N/A"}


def test_an_undeclared_code_is_refused_with_its_row(tmp_path):
    rows = "".join(f"p{k},{1 + k % 5}\n" for k in range(30))
    folder(tmp_path, answers=f"person_id,Q1\n{rows}x,-99\n")
    with pytest.raises(InputError, match=r"answers.csv, row 32, column 'q1': '-99' looks like a code"):
        load_answers(tmp_path)
    read = load_answers(folder(tmp_path, toml="[missing]\ncolumns = {Q1 = [-99]}"))
    assert read.questions[0].values == (1, 2, 3, 4, 5) and read.option[-1] == UNKNOWN


def test_value_labels_are_answers_or_their_numbers(tmp_path):
    labels = {1: "Against", 2: "Between", 3: "For", 8: "Don't know", 9: "Not asked"}
    frame = pd.DataFrame({"person_id": list("abcde"), "q": [1, 2, 3, 8, 9], "r": [1, 2, 3, 8, 9]})
    pyreadstat.write_sav(frame, tmp_path / "answers.sav", variable_value_labels={"q": labels, "r": labels})
    read = load_answers(folder(tmp_path, questions="question,min,max,options\nq,,,\nr,1,3,Don't know\n"))
    given = read.rows["answer"].fillna("")
    assert list(given[read.question == 0]) == ["Against", "Between", "For", "Don't know", ""]
    assert list(given[read.question == 1]) == ["1", "2", "3", "Don't know", ""]


@pytest.mark.parametrize("people", [12, 300])
@pytest.mark.parametrize("zeros", [0, 0.5])
def test_bins_hold_five_people_and_nobodys_value(people, zeros):
    draws = np.random.default_rng(0)
    numbers = np.where(np.arange(people) < zeros * people, 0, draws.lognormal(size=people))
    numbers[-1] = 4.5e15
    read = one_question(numbers)
    [question], own = read.questions, set(numbers) - {0}
    counts = np.bincount(read.option, minlength=len(question.options))
    assert counts.min() >= 5 and (1 < len(counts) <= 20) and (people < 300 or len(counts) > 10)
    assert not own & {*question.edges, *question.values}
    means = pd.Series(numbers).groupby(read.option).mean().tolist()
    assert question.values[:-1] == pytest.approx(means[:-1], rel=0.01) and question.values[-1] < 100
    assert list(read.rows["number"]) == pytest.approx(numbers)
    assert list(question.read(pd.Series(question.options))[0]) == list(range(len(counts)))
    assert not zeros or question.options[0] == "0"


def test_one_persons_many_answers_make_no_bin():
    numbers = np.arange(200) + 0.5
    table = pd.DataFrame(
        {"person_id": np.arange(200) // 10, "question": "q", "answer": numbers, "step": range(200)}
    )
    read = load_answers(table)
    assert pd.Series(read.person).groupby(read.option).nunique().min() >= 5


def test_whole_numbers_are_options_up_to_101():
    assert len(one_question([0, 100], min=0, max=100).questions[0].options) == 101
    assert one_question([0, 100], min=0, max=101).questions[0].edges
    assert one_question([0, 50, 1000] * 5).questions[0].values == (0, 50, 1000)
    ages = one_question([*range(23, 60), 74]).questions[0].values
    assert (ages[0], ages[-1]) == (20, 80)


def test_blank_rows_and_questions_are_kept_for_prediction(tmp_path):
    questions = "question,options,min,max\nnew,a|b,,\nshare,,0,0.5\nunasked,,1,3\n"
    read = load_answers(
        folder(tmp_path, answers="person_id,new,share,empty\np,,,\nq,,,\n", questions=questions)
    )
    assert list(read.sizes) == [2, 10, 3] and len(read) == 4 and not len(read.known)
    assert checks(read) == ["open_questions"]


def test_a_models_scales_serve_where_none_is_declared(tmp_path):
    scales = one_question(["NA"], options="EU|NA").questions
    assert list(load_answers(folder(tmp_path, answers="person_id,q\na,NA\nb,\n"), scales).option) == [
        1,
        UNKNOWN,
    ]


def test_a_stray_spelling_is_the_same_question_unless_people_answered_both():
    table = pd.DataFrame(
        {"person_id": list("abcabab"), "question": ["age", "age", "AGE.", "Q1", "Q1", "q1", "q1"]}
    )
    assert [one.name for one in load_answers(table.assign(answer=range(7))).questions] == ["Q1", "age", "q1"]


def test_free_text_is_left_out_and_never_quoted():
    texts = [f"I am secret{k}" for k in range(12)]
    read = load_answers(pd.DataFrame({"person_id": range(12), "why": texts, "ok": ["Yes", "yes", "No"] * 4}))
    assert [question.options for question in read.questions] == [("No", "Yes")]
    assert checks(read) == ["open_questions"] and "secret" not in repr(read.remarks)


def test_a_game_loads_without_its_payoff():
    moves = {"person_id": list("abab"), "group": "g", "round": [1, 1, 2, 2], "question": "move"}
    table = pd.DataFrame(moves | {"answer": list("cdcd"), "payoff": [0, 5, 0, 5], "reward": 3, "step": None})
    read = load_answers(table)
    assert (
        list(read.conditions) == ["reward"] and "step" not in read.rows and checks(read) == ["unused_columns"]
    )
    kept = load_answers({"answers": table, "description": {"answers": {"conditions": ["payoff"]}}})
    assert list(kept.conditions) == ["payoff", "reward"]


def test_weights_and_later_outcomes_are_no_traits_and_an_arm_is_a_condition():
    people = pd.DataFrame({"person_id": list("abcde"), "weight": 2, "outcome_post": 1, "arm": "x", "age": 30})
    read = load_answers({"answers": WIDE, "people": people})
    assert (list(read.people), list(read.conditions)) == (["age"], ["arm"])
    assert len(read.people) == 4 and read.listed["weight"].sum() == 10


def test_an_exported_pilot_is_the_survey_after_init(tmp_path):
    api.import_example_survey(tmp_path, people=60, pilot=40)
    draft = api.init(tmp_path / "pilot")
    assert draft.contents == "40 people and 480 answers to 12 questions"
    whole, pilot = load_answers(example_survey(0, 60, prefix="p").data), load_answers(tmp_path / "pilot")
    assert pilot.fingerprint == whole.subset(whole.person < 40).fingerprint
    assert load_answers(tmp_path / "everyone").fingerprint == whole.blanked().fingerprint


def test_init_recognises_long_answers_under_other_names(tmp_path):
    rows = "".join(f"u{k},Q{q},{-99 if k == q else 1 + k % 5},{k % 2}\n" for k in range(30) for q in (1, 2))
    users = "id,age\n" + "".join(f"u{k},{20 + k}\n" for k in range(30))
    draft = api.init(folder(tmp_path, wave=f"Participant,Item,Response,Version\n{rows}", users=users))
    assert draft.contents == "30 people and 58 answers to 2 questions"
    read = load_answers(tmp_path)
    assert list(read.conditions) == ["version"] and list(read.people["age"].nsmallest(1)) == [20]


def test_init_takes_a_real_export_for_answers(tmp_path, real_data):
    shutil.copy(real_data / "formats/qualtrics/default_eric.csv", tmp_path)
    assert api.init(tmp_path).contents == "200 people and 400 answers to 4 questions"


def test_written_answers_read_back_the_same(tmp_path):
    table = pd.DataFrame(
        {
            "person_id": ["007", "007", "b", "b"],
            "step": [1, 2, 1, 2],
            "question": ["Q 1", "q2", "Q 1", "q2"],
            "answer": ["a|b", "-1", "NA", None],
            "code": ["01", "1", "NA", "1"],
        }
    )
    questions = pd.DataFrame(
        {"question": ["Q 1", "q2"], "options": [r"=x|a\|b|NA", "-1|0|Not sure"], "text": "{Code}"}
    )
    people = pd.DataFrame({"person_id": ["007", "b"], "debt": [-99, 5]})
    description = {"roles": {"categorical": ["code"]}, "missing": {"real": ["debt"]}, "synthetic": True}
    read = load_answers(
        {"answers": table, "questions": questions, "people": people, "description": description}
    )
    assert len(read.known) == 3 and read.questions[0].text == "{code}"
    for name, content in answer_files(read, payoff=np.arange(4)).items():
        (tmp_path / name).write_bytes(content)
    again = load_answers(tmp_path)
    assert again.fingerprint == read.fingerprint and again.description.synthetic


def test_a_data_set_may_hold_a_log_and_answers(tmp_path):
    events = "person_id,step,item_id,chosen,dwell\na,1,x,1,3\na,1,y,0,0\n"
    toml = '[roles]\nafter = ["dwell"]\nignore = ["note"]'
    folder(tmp_path, events=events, answers="person_id,q,note\na,1,hm\nb,2,\n", toml=toml)
    assert holds(tmp_path) == {"answers", "events"} and holds(tmp_path / "answers.csv") == holds(WIDE) == {
        "answers"
    }
    assert len(load(tmp_path).scored) == 1 and len(load_answers(tmp_path)) == 2
    assert (api.audit(tmp_path).slates, api.audit(tmp_path).answers) == (1, 2)


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"answers": "person_id,question,answer\na,q,1\n,q,2\n"}, "answers.csv, row 3, column 'person_id'"),
        (
            {"answers": "person_id,question,answer\na,q,1\nb,,2\n"},
            "row 3, column 'question': the question has no",
        ),
        (
            {"answers": "person_id,question,answer,step\na,q,1,1\na,r,2,\n"},
            "row 3, column 'step': found an empty",
        ),
        ({"answers": "person_id,question,reply\na,q,1\na,r,2\n"}, "has no column 'answer'"),
        (
            {"answers": "person_id,item,reply\na,q,1\na,r,2\n"},
            "row 3, column 'person_id': 'a' has several rows",
        ),
        ({"answers": "person_id,q\na,\n"}, "has no closed question"),
        (
            {"questions": "question,min,max\nq,5,1\n"},
            "questions.csv, row 2, column 'max': '1' is not above min",
        ),
        ({"questions": "question,min\nq,5\n"}, "row 2, column 'max': min is given without max"),
        ({"questions": "question,options\nq,a|b\nq,c|d\n"}, "row 3, column 'question': 'q' is listed twice"),
        ({"questions": "question,options\nq,a|b|a\n"}, "lists an option twice"),
        ({"questions": "question,options\nq,a; b\n"}, "Separate the options with"),
        ({"questions": "question,options,values\nq,a|b,1\n"}, "column 'values': found '1'"),
        ({"questions": "question,options\nq," + "|".join(map(str, range(301)))}, "limit of 300"),
        ({"toml": '[answers]\ntraits = ["age"]'}, r"\[answers\], names the column 'age', which no table has"),
        ({"people": "person_id,age\nx,1\n"}, "is not in the table that describes each person_id"),
    ],
)
def test_bad_input_names_its_place_and_cause(tmp_path, files, message):
    with pytest.raises(InputError, match=message):
        load_answers(folder(tmp_path, **{"answers": "person_id,q\na,1\nb,2\n"} | files))


@pytest.mark.parametrize("limit", ["MOST_ANSWER_ROWS", "MOST_SURVEY_QUESTIONS"])
@pytest.mark.parametrize("table", [WIDE, LONG])
def test_limits_are_refused_before_any_question_is_read(monkeypatch, limit, table):
    monkeypatch.setattr(reading, limit, 2)
    monkeypatch.delattr(reading, "read_question")
    with pytest.raises(InputError, match="and the limit is 2"):
        load_answers(table)


def test_stored_answers_open_as_they_were(tmp_path):
    whole = load_whole({"answers": WIDE})
    save_dataset(whole, Store(tmp_path))
    stored = load_answers(load_dataset(Store(tmp_path)))
    assert "answers" in holds(whole)
    assert (stored.fingerprint, stored.remarks) == (whole.answers.fingerprint, whole.answers.remarks)
