"""Does the adversarial loop beat supervised training where errors compound?

Run as `python -m tests.benchmarks.answers.self_play game`, or `survey`, or a repeated game's folder and the
column whose values to hold out: `../shared/data/prisoners-dilemma treatment`.
"""

import sys
import time
from dataclasses import replace

import numpy as np
from scipy import stats

from grail.core.metrics import log_losses
from grail.evaluation.self_play import compare_drawn
from grail.examples.survey import example_survey
from grail.logs.answer_splits import AnswerFolds
from grail.logs.answers import load_answers
from grail.respondents.adversarial import Adversarial, AdversarialSettings
from grail.respondents.drawing import draw_answers
from grail.respondents.model import fit_respondent
from tests.respondents.repeated_game import repeated_game

METHODS = ("network", "adversarial", "auto")
SEED = 0


def fitted(answers):
    """The adversarial loop starts from the very network that it is compared with."""
    auto = fit_respondent(answers, "auto", seed=SEED)
    network, began = auto.members["network"], time.process_time()
    trained = Adversarial.train_on(network.fitted, network.on_scale(answers), AdversarialSettings(), SEED)
    print(f"The loop took {time.process_time() - began:.0f} s on {len(answers):,} answers.", flush=True)
    return {"network": network, "adversarial": replace(network, fitted=trained), "auto": auto}


def measure(answers, folds):
    """`folds` has pairs of masks: the rows to fit to, and those to test."""
    drawn = {name: np.full((1, len(answers)), -1) for name in METHODS}
    losses = {name: np.full(len(answers), np.nan) for name in METHODS}
    for training, tested in folds:
        for name, model in fitted(answers.subset(training)).items():
            real = model.on_scale(answers.subset(tested))
            losses[name][tested] = log_losses(model.probabilities(real, np.arange(len(real))), real.option)
            drawn[name][0, tested] = draw_answers(model, real, SEED)[0].on_scales(answers.questions).option
    errors = {}
    for name in METHODS:
        found = compare_drawn(answers, drawn[name], SEED)
        figures = {"log-loss": np.nanmean(losses[name][answers.known])}
        figures["distance"] = np.mean([question["distance"] for question in found["shares"]])
        for course in found["courses"]:
            figures |= {key: course[key] for key in ("error", "round_error", "guess_error")}
            gaps = {cell["cell"]: round(cell["overall"]["gap"]["value"], 3) for cell in course["cells"]}
            errors[name] = np.abs(list(gaps.values()))
            print(name, gaps)
        if correlations := found["correlations"]:
            figures |= {key: correlations[key]["value"] for key in ("agreement", "strength")}
        print(name, ", ".join(f"{key} {value:.4f}" for key, value in figures.items()), flush=True)
    for name in ("network", "auto") if errors else ():
        test = stats.ttest_rel(errors["adversarial"], errors[name])
        low, high = test.confidence_interval()
        print(
            f"Error over cells, adversarial minus {name}: {(low + high) / 2:+.3f} ({low:+.3f} to {high:+.3f})"
        )


def main(source, column=None):
    if column:
        answers = load_answers(source)
        folds = AnswerFolds.of(answers, column, seed=SEED)
        return measure(answers, [(folds.training(fold), folds.tested(fold)) for fold in range(folds.count)])
    worlds = {
        "game": lambda: repeated_game(SEED, 3600),
        "survey": lambda: load_answers(example_survey(SEED, 4000).data),
    }
    answers = worlds[source]()
    half = AnswerFolds.of(answers, count=2, seed=SEED)
    return measure(answers, [(half.training(0), half.tested(0))])


if __name__ == "__main__":
    main(*sys.argv[1:])
