import numpy as np
import pandas as pd
import pytest

from grail.core.answers import Answers, Question
from grail.core.store import Store
from grail.core.weights import seeded
from grail.evaluation.self_play import compare_drawn
from grail.respondents import adversarial
from grail.respondents.adversarial import Adversarial, AdversarialSettings
from grail.respondents.drawing import draw_answers
from grail.respondents.inputs import Inputs
from grail.respondents.model import RespondentModel, fit_respondent
from grail.respondents.network import AnswerNetwork, Network
from tests.respondents.repeated_game import repeated_game

BRISK = AdversarialSettings(steps=14, policy_learning_rate=0.005, discriminator_learning_rate=0.02, kl=0)


def untrained(answers):
    """It gives the shares, so whatever it comes to know is the discriminator's teaching."""
    inputs = Inputs.fit(answers)
    with seeded(0):
        return Network(inputs, AnswerNetwork(inputs, inputs.encode(answers, np.arange(1)).shape[1], 32))


def twins(people):
    """Two unordered questions of different sizes, which nine people in ten answer alike, and some blanks."""
    random = np.random.default_rng(0)
    first = random.choice(["no", "yes"], people)
    second = np.where(
        random.random(people) < 0.9, first, random.choice(["no", "yes", "unsure", None], people)
    )
    wide = pd.DataFrame({"person_id": map(str, range(people)), "a": first, "b": second})
    questions = [Question("a", ("no", "yes")), Question("b", ("no", "yes", "unsure"))]
    return Answers.of(wide.melt("person_id", None, "question", "answer"), questions)


def test_the_reward_alone_brings_self_play_to_the_real_course():
    answers, unseen = repeated_game(0, pairs=400, rounds=3), repeated_game(1, pairs=1800, rounds=3)
    start = untrained(answers)
    before, after = (
        compare_drawn(unseen, draw_answers(one, unseen, 0)[0].option[None])["courses"][0]["round_error"]
        for one in (start, Adversarial.train_on(start, answers, BRISK, 0))
    )
    assert before > 0.15 and after < 0.08


def test_in_a_survey_it_learns_that_answers_go_together():
    answers = twins(500)
    start = untrained(answers)
    trained = Adversarial.train_on(start, answers, BRISK, 0)
    drawn = (draw_answers(one, answers, 0)[0].option.reshape(-1, 2) for one in (start, trained))
    before, after = (np.mean(options[:, 0] == options[:, 1]) for options in drawn)
    assert before < 0.55 and after > 0.75


def test_a_late_reward_is_credited_to_both_seats_of_the_round_that_led_to_it():
    answers = repeated_game(0, pairs=200, rounds=3)
    start, settings = untrained(answers), AdversarialSettings(gamma=0.5, gae_lambda=1)
    trainer = adversarial._Trainer(start, start, answers, settings, 0)
    drawn = trainer._self_play(answers, 0)
    lucky, round_ = drawn.given[::6, 0].repeat(6), answers.rows["round"].to_numpy()
    rewards = np.tile((lucky & (round_ == 3))[:, None], 2).astype(float)
    later = trainer._later(answers, drawn, rewards, drawn.chances(start.network), 0)
    gain = later[lucky & (round_ == 1)].mean() - later[~lucky & (round_ == 1)].mean()
    assert gain == pytest.approx(2 * 0.5, abs=0.1) and not later[round_ == 3].any()


def test_it_is_fitted_by_name_and_stored(tmp_path):
    answers, rows = twins(60), np.arange(120)
    start = untrained(answers)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Network, "fit", lambda *_: start)  # its own tests cover the supervised fit
        model = fit_respondent(answers, "adversarial", {"steps": 5})
    model.save(Store(tmp_path))
    loaded = RespondentModel.load(Store(tmp_path))
    assert loaded.name == "adversarial"
    np.testing.assert_array_equal(loaded.probabilities(answers, rows), model.probabilities(answers, rows))
    assert (
        np.abs(loaded.fitted.probabilities(answers, rows) - start.probabilities(answers, rows)).max() > 1e-5
    )
