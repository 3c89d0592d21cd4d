"""SmolLM2-135M on `partisan-games`, in held-out countries: tuned, untuned, and untuned with backstories.

Run as `python -m tests.benchmarks.answers.language OUT [STAGE ...]`. The stages are untuned, deepbind, tuned
and games. The tuned model and the bank are kept in OUT, and used again.
"""

import logging
import subprocess
import sys
import time
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import statsmodels.api as sm

from grail import api
from grail.core.randomness import generator
from grail.lm.backends import open_model
from grail.lm.settings import model_settings
from grail.logs.answers import load_answers
from grail.personas.bank import read_bank
from grail.respondents.language import LanguageRespondent, LanguageRespondentSettings
from grail.respondents.model import fit_respondent
from tests.conftest import REAL_DATA

MODEL = LanguageRespondentSettings().model
SCORED = {"untuned": 40, "deepbind": 40, "tuned": 100}  # held-out people, in nested samples
GAP_PEOPLE, BANK, PLAYERS = 16, 4, 12
GAMES = ("dictator-2014", "dictator-2019", "trust-2015", "trust-2019")
OWN, OTHER = "own party", "another party"


def split(answers):
    countries = np.array(sorted(answers.people["country"].unique()))
    held = generator(0, "countries").permutation(countries)[: len(countries) // 5]
    print("Held out:", ", ".join(held))
    is_held = answers.people["country"].isin(held).to_numpy()[answers.person]
    return answers.subset(~is_held), answers.subset(is_held)


def sample(answers, count):
    chosen = generator(0, "people").permutation(len(answers.people))[:count]
    return answers.subset(np.isin(answers.person, chosen))


def estimate(values, person, treated=None):
    """A mean, or a difference of two, with a 95% interval that is clustered by person."""
    columns = np.ones((len(values), 1)) if treated is None else sm.add_constant(treated.astype(float))
    fitted = sm.OLS(values, columns).fit(cov_type="cluster", cov_kwds={"groups": person}, use_t=True)
    return "{:.3f} ({:.3f} to {:.3f})".format(fitted.params[-1], *fitted.conf_int()[-1])


def partisans(answers):
    """The decisions of those who state a party, since the others seldom meet their own."""
    states = answers.people["states_a_party"].astype(float).to_numpy()[answers.person] == 1
    return answers.subset(states & answers.conditions["partner_party"].isin([OWN, OTHER]).to_numpy())


def real_gaps(tested):
    answers = partisans(tested)
    is_own, number = (
        (answers.conditions["partner_party"] == OWN).to_numpy(),
        answers.rows["number"].to_numpy(),
    )
    for place, question in enumerate(answers.questions):
        rows = answers.question == place
        print(f"real {question.name} gap:", estimate(number[rows], answers.person[rows], is_own[rows]))


def log_loss(name, respondent, shares, answers, smallest):
    rows = np.arange(len(answers))
    ours, theirs = (
        -np.log(one.probabilities(answers, rows)[rows, answers.option]) for one in (respondent, shares)
    )
    is_first = answers.spans[0] == answers.spans[1]
    parts = {"all": rows, "first": rows[is_first], "later": rows[~is_first]}
    parts["smallest sample"] = rows[answers.people.index.isin(smallest)[answers.person]]
    for part, kept in parts.items():
        losses = f"{ours[kept].mean():.3f}, shares {theirs[kept].mean():.3f}"
        difference = estimate((ours - theirs)[kept], answers.person[kept])
        print(f"{name}, {part} ({len(kept)}): {losses}, difference {difference}")


def party_gaps(name, respondent, answers):
    """Each person's first partner in each game, of their own party and of another, with no answer known."""
    first = answers.subset(~answers.rows.duplicated(["person", "question"]).to_numpy())
    table = first.table().assign(answer=None)
    both = pd.concat([table.assign(partner_party=party) for party in (OWN, OTHER)])
    asked = first.of(both, first.questions, first.people)
    means = respondent.probabilities(asked, np.arange(len(asked))) @ asked.questions[0].numbers
    signed = np.where(asked.conditions["partner_party"] == OWN, means, -means)
    for place, question in enumerate(asked.questions):
        gaps = pd.Series(signed).groupby([asked.question, asked.person]).sum()[place]
        print(f"{name} {question.name} gap ({len(gaps)}):", estimate(gaps.to_numpy(), gaps.index.to_numpy()))


def with_backstories(answers, bank):
    """Dealt in turn, since so small a bank cannot be matched."""
    stories = [bank[place % len(bank)].backstory for place in range(len(answers.people))]
    return replace(answers, people=answers.people.assign(backstory=stories))


def tuned_model(training, out):
    if not (out / "tuned" / "model.json").exists():
        start = time.process_time()
        api.train(training, out / "tuned", model=MODEL)
        print(f"Tuning took {(time.process_time() - start) / 60:.0f} minutes of processor time.")
    return api.Model(out / "tuned").respondent


def play(out):
    for game in GAMES:
        options = ["--model", out / "tuned", "--people", str(PLAYERS), "--out", out / game, "--overwrite"]
        subprocess.run([sys.executable, "-m", "grail", "game", game, *options], check=True)


def main(out, stages):
    training, tested = split(load_answers(REAL_DATA / "partisan-games"))
    shares = fit_respondent(training, "shares")
    real_gaps(tested)
    for stage in stages:
        if stage == "games":
            play(out)
            continue
        scored, asked = sample(tested, SCORED[stage]), sample(partisans(tested), GAP_PEOPLE)
        if stage == "deepbind":
            api.generate_personas(model=MODEL, count=BANK, answer_tokens=32, out=out / "bank.jsonl")
            scored, asked = (with_backstories(one, read_bank(out / "bank.jsonl")) for one in (scored, asked))
        if stage == "tuned":
            respondent = tuned_model(training, out)
        else:
            respondent = LanguageRespondent(open_model(model_settings(MODEL)))
        log_loss(stage, respondent, shares, scored, sample(tested, min(SCORED.values())).people.index)
        party_gaps(stage, respondent, asked)


if __name__ == "__main__":
    logging.basicConfig(format="%(message)s")
    logging.getLogger("grail").setLevel(logging.INFO)
    main(Path(sys.argv[1]), sys.argv[2:] or [*SCORED, "games"])
