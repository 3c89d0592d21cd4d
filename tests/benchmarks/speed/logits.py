"""Fitting a mixed logit beside xlogit, on the same draws."""

import time
from unittest import mock

import numpy as np
import pandas as pd
from xlogit import MixedLogit

from grail.logs.reading import load
from grail.policies import mixed_logit
from grail.policies.utility.likelihood import Sample
from tests.benchmarks.speed.pairs import Pair, Side, agree
from tests.conftest import REAL_DATA
from tests.policies.tastes import fit, market, xlogit_inputs

DRAWS = 600
TOLERANCES = (3, 1, 0.3, 0.1, 0.03, 0.01, 0.001)  # of xlogit's search, loosest first
SAME = 0.05  # in log-likelihood
KEYS = ["person_id", "step", "item_id", "chosen"]


def mixed_logit_vs_xlogit():
    path = REAL_DATA / "electricity/events.csv"
    events = pd.read_csv(path, dtype={"person_id": "str"}) if path.exists() else market(tastes="normal")
    names, choices = list(events.columns.drop(KEYS)), load(events).choices()
    inputs, people = xlogit_inputs(events, names), pd.Index(sorted(events["person_id"].unique()))
    found = {}

    def theirs(tolerance):
        found["peer"] = peer = MixedLogit()
        peer.fit(**inputs, n_draws=DRAWS, tol_opts={"gtol": tolerance})
        return 1

    def ours():
        found["ours"] = fit(
            "mixed-logit",
            choices,
            {"price": "free"},
            **{"generic": names, "random": names, "correlated": False, "draws": DRAWS, "penalty": False},
        )
        return 1

    def on_their_draws(work):
        halton = MixedLogit()._generate_halton_draws(len(people), DRAWS, len(names))

        def uniforms(likelihood, block):
            sample, terms = likelihood.sample, likelihood._model.terms
            ids = sample.tables.people.index[sample.choices.states.person[likelihood.panel.slate[block.runs]]]
            return halton[people.get_indexer(ids)][:, [names.index(term.attribute) for term in terms]]

        with (
            mock.patch.object(mixed_logit.SimulatedLikelihood, "_uniforms", uniforms),
            mock.patch.object(mixed_logit, "FEWEST_USEFUL", 0),  # so that the draws are never moved
        ):
            return work()

    def reaches_ours(tolerance):
        theirs(tolerance)
        return found["peer"].loglikelihood > found["ours"].record.log_likelihood - SAME

    on_their_draws(ours)
    loosest = next(filter(reaches_ours, TOLERANCES))
    model, peer = found["ours"], found["peer"]
    order, units = [names.index(term.attribute) for term in model.terms], [term.unit for term in model.terms]
    point = (peer.coeff_.reshape(2, -1)[::-1, order] * units).ravel()
    there = on_their_draws(lambda: model.likelihood(Sample(choices))(point)[0])
    agree("how far our maximum is below xlogit's", peer.loglikelihood - model.record.log_likelihood, 1)
    return Pair(
        Side("GRAIL", lambda: on_their_draws(ours), time.process_time),
        Side("xlogit", lambda: theirs(loosest), time.process_time),
        "fits a CPU-second",
        f"{len(choices):,} slates of {len(people)} people, {len(names)} independent normal tastes, and "
        f"xlogit's {DRAWS} Halton draws. Both start from their own plain logit and give errors. GRAIL's are "
        "clustered, and it computes in single precision. xlogit has the loosest tolerance with which it "
        f"reaches our likelihood ({loosest}).",
        agree("the log-likelihood at xlogit's estimates", abs(there - peer.loglikelihood), 0.01),
        {
            "log_likelihoods": [model.record.log_likelihood, float(peer.loglikelihood)],
            "furthest_estimate_in_errors": float(
                np.max(
                    abs(model.coefficients()[names] - peer.coeff_[: len(names)])
                    / model.estimates().table["error"][names]
                )
            ),
        },
    )
