import re

import pytest

from grail.core.protocols import Persona, Turn
from grail.lm.answers import draw_replies
from grail.lm.interface import Reply
from grail.personas.critic import ModelCritic, broken_rule, stated_options
from grail.personas.interview import ModelBinder, read_interview
from tests.lm.doubles import Scripted


def option(prompt, letter):
    return re.findall(rf"^\({letter}\) (.*)", prompt, re.MULTILINE)[-1]


def critic_that_picks(wanted):
    return ModelCritic(
        Scripted(lambda prompt, letter: 0.97 if option(prompt, letter) in wanted(prompt) else 0.01)
    )


def lenient():
    return critic_that_picks(lambda prompt: ["A person's own reply", "They do not say"])


@pytest.mark.parametrize(
    ("reply", "reason"),
    [
        ("I teach maths (mostly algebra), and I'm 40 years old.", None),
        ("Not really.", None),
        ("I earn $40,000; my rent is 1/3 of it.", None),
        ("...", "empty"),
        ("def main():\n    print('hi')", "code"),
        ("I like <b>dogs</b>.", "markup"),
        ("## About me", "markup"),
        ("1. Eat well\n2. Sleep", "not_dialogue"),
        ("I was born here.\nInterviewer: And then?", "not_dialogue"),
        (
            "The vaccine was approved in 1963 and is given in two doses to children across the country.",
            "not_dialogue",
        ),
        ("I love it so much. " * 6, "repetition"),
        ("I am 62 years old.", "contradiction"),
    ],
)
def test_rules(reply, reason):
    assert broken_rule(Turn("Question: Age?\n\nAnswer: I am 40 years old.", "And?", reply)) == reason


def test_the_model_judges_only_what_the_rules_pass():
    critic = critic_that_picks(
        lambda prompt: ["At odds with an earlier answer" if "my sister" in prompt else "A person's own reply"]
    )
    replies = ["<p>Hello</p>", "I see my sister.", "I see friends."]
    turns = [Turn("Answer: I am an only child.", "Who?", reply) for reply in replies]
    assert critic.objections(turns) == ["markup", "contradiction", None]
    assert not any("<p>" in prompt for prompt in critic.model.scored)


def test_a_critic_that_only_likes_one_letter_rejects_nothing_and_is_found_out():
    critic = ModelCritic(Scripted(lambda prompt, letter: float(letter == "B")))
    assert critic.objections([Turn("", "Who?", "I see friends.")]) == [None]
    assert critic.known_cases_right() == 2


def test_each_answer_follows_all_the_earlier_ones_and_rejections_are_counted():
    said = iter(["```python", "<div>", *(f"I have {number} cats." for number in range(10))])
    model = Scripted(say=lambda prompt, seed: next(said))
    script = read_interview()
    [persona] = ModelBinder(model, lenient(), script).interview(["a"], seed=0)
    assert len(script.questions) == 10
    turns = [f"Question: {text}\n\nAnswer: I have {n} cats." for n, text in enumerate(script.questions)]
    assert persona.backstory == "\n\n".join(turns)
    assert model.continued[-1] == persona.backstory.removesuffix(" I have 9 cats.")
    assert persona.notes["rejections"] == {"code": 1, "markup": 1}


def test_attempts_are_bounded():
    model = Scripted(say=lambda prompt, seed: "<div>")
    [persona] = ModelBinder(model, lenient(), read_interview(), attempts=3).interview(["a"], seed=0)
    assert (persona.backstory, persona.notes["rejections"]) == ("", {"markup": 6})  # two starts


def test_a_reply_that_is_cut_short_keeps_its_whole_sentences():
    model, said = Scripted(), iter([" I was", "Answer: I paid $3.50. It was 1999. Then I"])
    model.generate = lambda prompts, seeds, sampling: [Reply(next(said), cut_short=True)]
    [reply] = draw_replies(model, lenient(), [("", "And?")], [0], max_tokens=9, attempts=2)
    assert (reply.text, reply.rejections) == ("I paid $3.50. It was 1999.", {"cut_short": 1})


def test_traits_are_certain_where_stated_and_otherwise_averaged_over_orders(tmp_path):
    (tmp_path / "own.toml").write_text('[traits.Pet]\nquestion = "Which pet?"\noptions = ["Cat", "Dog"]')

    def weigh(prompt, letter):  # half its mind is on the first letter
        return 0.4 * (letter == "A") + 0.4 * (option(prompt, letter) == "Dog")

    critic = critic_that_picks(
        lambda prompt: ["Graduate degree", "They do not say"][-1 if "school?" not in prompt else 0 :][:1]
    )
    story = "I'm 34 years old, and I am a proud Democrat. Dad says I am a man. I finished my doctorate."
    binder = ModelBinder(Scripted(weigh), critic, read_interview(tmp_path / "own.toml"))
    [persona] = binder.survey([Persona("a", story, {"race": {"Asian": 1.0}})], seed=0)
    assert persona.traits["age"] == {"18-29": 0, "30-44": 1, "45-64": 0, "65+": 0}
    assert persona.traits["party"]["Democrat"] == persona.traits["education"]["Graduate degree"] == 1
    assert persona.notes["stated"] == ["age", "education", "party"]
    assert persona.traits["gender"] == pytest.approx(dict.fromkeys(["Man", "Woman", "Other"], 1 / 3))
    assert persona.traits["pet"] == pytest.approx({"Cat": 0.25, "Dog": 0.75})
    assert persona.traits["race"] == {"Asian": 1.0}


@pytest.mark.parametrize(
    ("words", "trait", "stated"),
    [
        ("I am a registered Independent.", "party", {"Independent"}),
        ("I am an independent woman.", "party", set()),
        ("I am independent, and I like it.", "party", set()),
        ("I'm a rep with a drug company.", "party", set()),
        ("I am a Black woman from Ohio.", "race", {"Black"}),
        ("I am a Black woman from Ohio.", "gender", {"Woman"}),
        ("I am a white collar worker.", "race", set()),
        ("I am good with my hands.", "health", set()),
        ("These days my health is poor.", "health", {"Poor"}),
    ],
)
def test_a_trait_counts_as_stated_only_where_the_words_can_mean_nothing_else(words, trait, stated):
    options = ["Good", "Poor"] if trait == "health" else read_interview().traits[trait].options
    assert stated_options(words, trait, options) == stated
