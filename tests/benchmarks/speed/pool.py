"""Fitting `auto` beside LightGBM and xlogit's mixed logit, on the same inner folds.

`make bench` takes electricity. For another log: python -m tests.benchmarks.speed.pool canada-travel
"""

import json
import sys
import time
from contextlib import contextmanager

import numpy as np
import torch
from threadpoolctl import threadpool_limits

from grail.core.metrics import inner_splits, log_losses, predict
from grail.core.progress import hide_progress
from grail.logs.reading import load
from grail.logs.splits import DEFAULT_FOLDS, ByPeople
from grail.policies.mixed_logit import DRAWS
from grail.policies.trees import BoostingSettings
from grail.training.recipes import Recipe, fit_policy
from tests.benchmarks.choice_peers import Boosting, Mixing, Table
from tests.benchmarks.speed.pairs import Pair, Side, agree
from tests.conftest import REAL_DATA
from tests.policies.tastes import market

SEED, LEAVES, TOLERANCE = 0, 12, 0.01
# On electricity this is faster than xlogit's own BFGS, which fails on one fold, and predicts as well.
SEARCH = {"optim_method": "L-BFGS-B", "tol_opts": {"ftol": 1e-5}}


@contextmanager
def auto_vs_peers(name="electricity"):
    is_real = (REAL_DATA / name).is_dir()
    dataset = load(REAL_DATA / name if is_real else market(steps=12, tastes="normal"))
    torch.set_num_threads(1)
    with threadpool_limits(1):
        yield _pair(dataset, name if is_real else "a synthetic market")


def _pair(dataset, name):
    choices, table, trees = dataset.choices(), Table.of(dataset), BoostingSettings()
    tested = ByPeople(DEFAULT_FOLDS, SEED).of_actions(dataset)[dataset.scored] == 0
    rows = np.flatnonzero(~tested)
    splits = [(rows[kept], rows[held]) for kept, held in inner_splits(choices[rows], SEED, forward=False)]
    draws = next(count for most, count in DRAWS.items() if choices.allowed[rows].sum() <= most)
    fits, seconds = {}, {"LightGBM": [], "xlogit": []}

    def ours():
        fits["auto"] = fit_policy(Recipe(), choices[rows], SEED).policy
        return 1

    def lightgbm():
        peer = Boosting(table, trees.learning_rate, trees.patience)
        return peer, peer.fit(rows, splits, [LEAVES])

    def xlogit():
        peer = Mixing(table, draws)
        whole = peer.fit(rows, **SEARCH)
        for kept, _ in splits:
            peer.fit(kept, init_coeff=whole, **SEARCH)
        return peer, whole

    def theirs():
        for label, fit in zip(seconds, (lightgbm, xlogit), strict=True):
            start, fits[label] = time.process_time(), fit()
            seconds[label].append(time.process_time() - start)
        return 1

    ours()
    theirs()
    chances = {label: fits[label][0].chances(fits[label][1], tested) for label in seconds}
    losses = {label: float(log_losses(own, table.chosen[tested]).mean()) for label, own in chances.items()}
    own = float(log_losses(predict(fits["auto"], choices[tested]), choices.chosen[tested]).mean())
    return Pair(
        Side("auto", ours, time.process_time),
        Side("LightGBM and xlogit", theirs, time.process_time),
        "fits a CPU-second",
        f"Each side fits {len(rows):,} slates of {name}, and the same {len(splits)} inner folds, on one "
        "thread. auto has its defaults, and also gives errors and weights its members. LightGBM has one size "
        f"of tree ({LEAVES} leaves), and stops early, with the learning rate and patience of our trees. "
        f"xlogit has our mixed logit's {draws} draws and a loose tolerance, starts each inner fit from its "
        f"fit to everyone, and gives no errors and no predictions. The log-losses are on {tested.sum():,} "
        "slates of other people.",
        agree("how far auto's log-loss is above the better peer's", own - min(losses.values()), TOLERANCE),
        {"log_losses": {"auto": own, **losses}, "peer_seconds": seconds},
        warm_ups=0,  # both have run once already
    )


if __name__ == "__main__":
    hide_progress()
    if not (REAL_DATA / sys.argv[1]).is_dir():
        sys.exit(f"There is no {REAL_DATA / sys.argv[1]}.")
    with auto_vs_peers(sys.argv[1]) as pair:
        print(json.dumps(pair.measure(3).summary(), indent=2))
