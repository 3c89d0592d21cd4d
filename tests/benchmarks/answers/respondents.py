"""The default respondent beside simple peers, on real people whom nothing was fitted to or developed on.

python -m tests.benchmarks.answers.respondents [panel] [games] [example]
"""

import sys
import time

import numpy as np
import pandas as pd
import xgboost
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss

from grail.core.randomness import assign_folds, generator
from grail.examples.survey import example_survey
from grail.logs.answers import load_answers
from grail.respondents.drawing import draw_answers
from grail.respondents.model import fit_respondent
from tests.conftest import REAL_DATA

SEED = 777
STRONG = 0.15


def fitted(training):
    began = time.process_time()
    model = fit_respondent(training)
    print(f"Fitted to {len(training.people):,} people in {time.process_time() - began:.0f} CPU seconds")
    return model


def losses(chances, answers, rows):
    return -np.log(chances[np.arange(len(rows)), answers.option[rows]])


def compare(title, scores, person):
    """Each log-loss, and how far `auto` lies below it, with an interval clustered by person."""
    print(title)
    for name, own in scores.items():
        gains = own - scores["auto"]
        error = np.sqrt((np.bincount(person, gains - gains.mean()) ** 2).sum()) / len(own)
        print(f"  {name:<14}{own.mean():.3f}   auto is lower by {gains.mean():.3f} ± {1.96 * error:.3f}")


def wide(answers):
    table = np.full((len(answers.people), len(answers.questions)), np.nan)
    table[answers.person[answers.known], answers.question[answers.known]] = answers.option[answers.known]
    return pd.DataFrame(table)


def logit_peer(training, tested, hidden):
    """A logit for each hidden question, on the others and the traits, at the best of four penalties."""
    people, answers = pd.concat([training.people, tested.people]), pd.concat([wide(training), wide(tested)])
    ranks = people.select_dtypes(float).rank(pct=True).fillna(0.5) * 2
    shown = answers.drop(columns=hidden)
    places = ((shown - shown.mean()) / shown.std()).fillna(0) / 3
    flags = [pd.get_dummies(people.select_dtypes(exclude=float)), pd.get_dummies(shown.astype("category"))]
    inputs = np.hstack([ranks, places, *flags]).astype(np.float32)
    inputs -= inputs.mean(axis=0)
    chances, count = (
        np.zeros((len(tested.people), len(tested.questions), tested.sizes.max())),
        len(training.people),
    )
    for question in hidden:
        given = answers[question].to_numpy()
        rows = np.flatnonzero(~np.isnan(given[:count]))

        def predicted(penalty, rows, others, given=given, size=tested.sizes[question]):
            logit = LogisticRegression(C=penalty, tol=1e-3).fit(inputs[rows], given[rows])
            own = np.full((len(others), size), 0.5 / len(rows))
            own[:, logit.classes_.astype(int)] += logit.predict_proba(inputs[others])
            return own / own.sum(axis=1, keepdims=True)

        inner, labels = rows[::4], range(tested.sizes[question])
        tried = {c: predicted(c, np.setdiff1d(rows, inner), inner) for c in (0.003, 0.015, 0.06, 0.25)}
        best = min(
            tried,
            key=lambda c, tried=tried, real=given[inner], labels=labels: log_loss(
                real, tried[c], labels=labels
            ),
        )
        chances[:, question, : tested.sizes[question]] = predicted(best, rows, np.arange(count, len(inputs)))
    return chances


def drawn_people(model, training, tested):
    """Correlations between questions, and how near drawn and real people are to those fitted to."""
    draws = [
        wide(draw_answers(model, tested, SEED, replicate)[0]).where(wide(tested).notna())
        for replicate in range(3)
    ]
    pairs = np.triu_indices(len(tested.questions), 1)

    def correlations(table):
        return table.corr(min_periods=100).to_numpy()[pairs]

    ours, real = (
        correlations(pd.concat(draws)),
        {"held-out": wide(tested), "all": pd.concat([wide(training), wide(tested)])},
    )
    for name, table in real.items():
        theirs = correlations(table)
        kept = np.isfinite(ours + theirs)
        x, y, strong = theirs[kept], ours[kept], np.abs(theirs[kept]) > STRONG
        print(
            f"Drawn correlations against {name} people's: r {np.corrcoef(x, y)[0, 1]:.2f}, "
            f"ratio of spreads {y.std() / x.std():.2f}, slope {x @ y / (x @ x):.2f}. "
            f"Where theirs pass {STRONG}: "
            f"r {np.corrcoef(x[strong], y[strong])[0, 1]:.2f}, "
            f"size {np.abs(y[strong]).sum() / np.abs(x[strong]).sum():.2f}"
        )
    both = pd.DataFrame(
        {name: correlations(table) for name, table in [("a", wide(training)), ("b", wide(tested))]}
    )
    print(f"The real people who were fitted to, against the held-out ones: r {both.corr().iloc[0, 1]:.2f}")
    for name, table in [("drawn", draws[0]), ("real", wide(tested))]:
        same = (table.to_numpy()[:, None] == wide(training).to_numpy()).sum(axis=2).max(
            axis=1
        ) / table.notna().sum(axis=1)
        print(f"Shared with the nearest fitted person, {name}: mean {same.mean():.2f}, most {same.max():.2f}")


def panel():
    answers = load_answers(REAL_DATA / "twin-panel")
    held_out = (assign_folds(answers.people.index, 10, SEED) < 3)[answers.person]
    training, tested = answers.subset(~held_out), answers.subset(held_out)
    model, thirds = fitted(training), []
    for first in range(3):
        hidden = list(range(first, len(tested.questions), 3))
        rows = tested.known[np.isin(tested.question[tested.known], hidden)]
        seen = tested.blanked(rows)
        chances = {
            name: one.probabilities(seen, rows) for name, one in {"auto": model, **model.members}.items()
        }
        chances["sklearn logit"] = logit_peer(training, tested, hidden)[
            tested.person[rows], tested.question[rows]
        ]
        thirds.append(
            pd.DataFrame(
                {name: losses(one, tested, rows) for name, one in chances.items()}, tested.person[rows]
            )
        )
        print(f"From question {first + 1}:", thirds[-1].mean().round(3).to_dict())
    compare("Every third question hidden, each third in turn", pd.concat(thirds), pd.concat(thirds).index)
    drawn_people(model, training, tested)


def example():
    training, tested = (load_answers(example_survey(seed).data) for seed in (SEED, SEED + 1))
    drawn_people(fitted(training), training, tested)


def tree_inputs(answers, earlier):
    table = answers.conditions.join(answers.people.iloc[answers.person].reset_index(drop=True))
    table = table.drop(columns="country").assign(question=answers.question)
    if earlier:
        rows = answers.rows.assign(party=pd.factorize(answers.conditions["partner_party"], sort=True)[0])
        for back in range(1, 6):
            table[f"last {back}"] = rows.groupby("person")["option"].shift(back)
        for back in (1, 2):
            table[[f"same {back}", f"party {back}"]] = rows.groupby(["person", "question"])[
                ["option", "party"]
            ].shift(back)
    return pd.get_dummies(table).astype(np.float32)


def tree_peer(training, tested, earlier):
    """XGBoost of depth 4, stopped on a fifth of the people and then fitted to all."""
    inputs, inner = tree_inputs(training, earlier), training.person % 5 == 0
    settings = {"max_depth": 4, "learning_rate": 0.2, "min_child_weight": 10, "max_bin": 32}
    trial = xgboost.XGBClassifier(n_estimators=400, early_stopping_rounds=10, **settings)
    trial.fit(
        inputs[~inner],
        training.option[~inner],
        eval_set=[(inputs[inner], training.option[inner])],
        verbose=False,
    )
    trees = xgboost.XGBClassifier(n_estimators=trial.best_iteration + 1, **settings).fit(
        inputs, training.option
    )
    return trees.predict_proba(tree_inputs(tested, earlier).reindex(columns=inputs.columns, fill_value=0))


def party_gaps(answers, numbers):
    means = (
        pd.Series(numbers).groupby([answers.conditions["partner_party"], answers.keys()["question"]]).mean()
    )
    return (means["own party"] - means["another party"]).round(2).to_dict()


def games():
    answers = load_answers(REAL_DATA / "partisan-games")
    countries = generator(SEED, "c").permutation(sorted(answers.people["country"].unique()))[:5]
    held_out = answers.people["country"].isin(countries).to_numpy()[answers.person]
    training, tested = answers.subset(~held_out), answers.subset(held_out)
    model, rows = fitted(training), tested.known
    print(f"Held out: {', '.join(countries)}. Real party gaps: {party_gaps(tested, tested.option)}")
    for title, seen in [("Knowing no answer", tested.blanked()), ("Given the earlier answers", tested)]:
        chances = {
            name: one.probabilities(seen, rows) for name, one in {"auto": model, **model.members}.items()
        }
        chances["xgboost"] = tree_peer(training, tested, seen is tested)
        compare(title, {name: losses(one, tested, rows) for name, one in chances.items()}, tested.person)
        print("  party gaps of auto:", party_gaps(tested, chances["auto"] @ np.arange(11)))
    print("Party gaps of drawn answers:", party_gaps(tested, draw_answers(model, tested, SEED)[0].option))
    print("Party gaps of the people fitted to:", party_gaps(training, training.option))


if __name__ == "__main__":
    for part in sys.argv[1:] or ["panel", "games", "example"]:
        {"panel": panel, "games": games, "example": example}[part]()
