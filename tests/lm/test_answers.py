import pytest

from grail.lm.answers import lettered, read_label, read_number, shares
from grail.lm.interface import Reply
from tests.lm.doubles import Scripted

OPTIONS = ["Yes", "No", "No opinion", *"DEFGH", "I do not know"]
EARLIER = f"Tea?\n{lettered(['No', 'Yes'])}\n\nAnswer: (A)"
PROMPT = f"{EARLIER}\n\nQuestion: Do you vote?\n{lettered(OPTIONS)}\n\nAnswer: ("
LABELS = {
    "A": ["A", " A)", "(A) Yes", "**A**", "Yes", "yes, I do.", "I pick A because it fits.", "A, since I do"],
    "B": [
        "No",
        "No.",
        "No, I don't vote.",
        "I would choose B.",
        "The answer is (B).",
        "Option B",
        "B) Not A",
    ],
    "C": ["No opinion.", "They pick option C", "A hard one. I'd go with C.", "Answer: C"],
    "I": ["I", "(I)", "I do not know."],
    None: [
        *("", "A or B", "(A) or (B)", "A/B", "Yes or no", "Yes, no.", "I would choose A or B.", "Not B."),
        *("I wouldn't choose B.", "I can't help with that.", "A person like me votes.", "Nobody votes", "Z"),
        *("Option B is not for me.", "I take vitamin C.", "No idea"),
    ],
}
NUMBERS = {
    "3": ["3", "3.", "**3**", "I give $3.", "3 out of 10", "I'd say 3/10.", "3, and I keep 7.", "3\n4. Next"],
    None: [
        *("3 or 4", "3-4", "3 to 4", "3, maybe 4", "3 or $4", "3 dollars or 4", "3/4", "3 (or 4)", "3, 4"),
        *("I would not give 3.", "Between 3 and 4", "No"),
    ],
}


@pytest.mark.parametrize("label", LABELS)
def test_a_chat_reply_gives_the_one_option_that_it_picks(label):
    found = {text: read_label(Reply(text), "ABCDEFGHI", PROMPT, anywhere=True) for text in LABELS[label]}
    assert found == dict.fromkeys(LABELS[label], label)


@pytest.mark.parametrize("number", NUMBERS)
def test_a_chat_reply_gives_the_one_number_that_it_picks(number):
    found = {text: read_number(Reply(text), anywhere=True) for text in NUMBERS[number]}
    assert found == dict.fromkeys(NUMBERS[number], number)


def test_a_reply_that_was_cut_short_counts_only_if_it_had_chosen():
    texts = ["I would choose B because I never", "Option B is tempting, but", "No"]
    assert [read_label(Reply(text, True), "ABC", PROMPT, anywhere=True) for text in texts] == [
        "B",
        None,
        None,
    ]
    assert read_number(Reply("3 or", True), anywhere=True) is None


@pytest.mark.parametrize(("is_tuned", "expected"), [(True, [0, 1]), (False, [0, 0])])
def test_only_a_chat_model_may_answer_in_words(is_tuned, expected):
    model = Scripted(say=lambda prompt, seed: "No")
    model.samples, model.is_tuned = 2, is_tuned
    assert shares(model, [PROMPT], [["A", "B"]], [0]).tolist() == [expected]
