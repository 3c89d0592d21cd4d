"""LightGBM and xlogit's mixed logit, set up as a careful choice modeller would set them up.

They take logs of labelled alternatives with numeric attributes, and share none of GRAIL's features.
"""

from dataclasses import dataclass

import lightgbm
import numpy as np
import pandas as pd
from scipy.special import log_softmax, softmax
from xlogit import MixedLogit

LEAVES = (4, 12, 31)
BOOSTING = {"feature_fraction": 0.5, "lambda_l2": 10, "num_threads": 1, "verbose": -1}
INNER_FOLDS, MOST_ROUNDS = 3, 2000
DRAWS, UPDATING_DRAWS = 400, 4000


@dataclass
class Table:
    """N slates in each person's order, with a column for each of J alternatives."""

    attributes: np.ndarray  # [N, J, K], NaN where it is not on offer
    traits: np.ndarray  # [N, T]
    person: np.ndarray
    chosen: np.ndarray

    @classmethod
    def of(cls, dataset):
        choices, tables = dataset.choices(), dataset.tables
        slate, column = choices.slates.shown.nonzero()
        attributes = np.full((len(choices), len(tables.items), tables.offers.shape[1]), np.nan)
        attributes[slate, choices.slates.item[slate, column]] = tables.offers.to_numpy()[
            choices.slates.offer[slate, column]
        ]
        person, chosen = choices.states.person, choices.slates.item[np.arange(len(choices)), choices.chosen]
        return cls(attributes, tables.people.to_numpy(float)[person], person, chosen)

    @property
    def available(self):
        return ~np.isnan(self.attributes[..., 0])

    @property
    def one_hot(self):
        return np.eye(self.attributes.shape[1])[self.chosen]

    @property
    def repeats(self):
        """Whether anyone chose twice."""
        return len(set(self.person)) < len(self.person)

    def earlier_sums(self, values):
        """[N, ·] over each person's earlier slates."""
        return pd.DataFrame(values).groupby(self.person).cumsum().to_numpy() - values


def tree_inputs(table):
    """[N, J, ·] each option alone, beside its rivals, and beside all of the person's earlier choices."""
    own, (count, size, _) = table.attributes, table.attributes.shape
    rivals = np.stack([np.delete(own, option, axis=1) for option in range(size)], axis=1)
    centred = own - np.nanmean(own, axis=1, keepdims=True)
    lowest, highest = np.fmin.reduce(rivals, axis=2), np.fmax.reduce(rivals, axis=2)
    ranks = (own[:, :, None] > rivals).sum(axis=2)
    options = [own, centred, own - lowest, own - highest, (own + 1) / (lowest + 1), ranks]
    options.append(np.broadcast_to(np.eye(size), (count, size, size)))
    slates = [table.traits, own.reshape(count, -1), table.available.sum(axis=1, keepdims=True)]
    if (steps := table.earlier_sums(np.ones((count, 1)))).any():
        picked = np.arange(count), table.chosen
        scaled, seen = centred / np.nanstd(centred, axis=(0, 1)), np.where(steps > 0, steps, np.nan)
        taste, usual = (table.earlier_sums(values[picked]) / seen for values in (scaled, own))
        last = pd.DataFrame(own[picked]).groupby(table.person).shift().to_numpy()
        liking = scaled * taste[:, None]
        options += [liking, liking.sum(axis=2, keepdims=True), own - usual[:, None], own - last[:, None]]
        options.append((table.earlier_sums(table.one_hot) / seen)[..., None])
        slates += [taste, usual, steps]
    return np.concatenate([*options, np.hstack(slates)[:, None].repeat(size, axis=1)], axis=2)


class Boosting:
    """LightGBM's trees, under a softmax over the slate. Rows are slates of the table."""

    def __init__(self, table, learning_rate=0.05, patience=50):
        self.inputs, self.available, self.one_hot = tree_inputs(table), table.available, table.one_hot
        self.settings, self.patience = BOOSTING | {"learning_rate": learning_rate}, patience

    def fit(self, rows, splits, sizes=LEAVES):
        """The `splits`, each of rows kept and rows held out, choose the trees' size and their number."""
        tried = []
        for leaves in sizes:
            fits = [self._train(leaves, kept, MOST_ROUNDS, held) for kept, held in splits]
            loss = np.mean([fit.best_score["valid_0"]["log-loss"] for fit in fits])
            tried.append((loss, leaves, round(1.15 * np.mean([fit.best_iteration for fit in fits]))))
        _, leaves, rounds = min(tried)
        return self._train(leaves, rows, rounds)

    def chances(self, booster, rows):
        return _chances(booster.predict(self.inputs[rows][self.available[rows]]), self.available[rows])

    def _train(self, leaves, rows, rounds, held=None):
        learned, available = self._matrix(rows), self.available[rows]
        chosen = self.one_hot[rows][available]

        def objective(scores, _):
            own = _chances(scores, available)[available]
            return own - chosen, own * (1 - own)

        def log_loss(scores, _):
            chances = _chances(scores, self.available[held])
            return "log-loss", -np.log(chances[self.one_hot[held] > 0]).mean(), False

        settings = self.settings | {"num_leaves": leaves, "objective": objective}
        if held is None:
            return lightgbm.train(settings, learned, rounds)
        stop = [lightgbm.early_stopping(self.patience, verbose=False)]
        return lightgbm.train(
            settings, learned, rounds, [self._matrix(held, learned)], feval=log_loss, callbacks=stop
        )

    def _matrix(self, rows, like=None):
        available = self.available[rows]
        return lightgbm.Dataset(self.inputs[rows][available], self.one_hot[rows][available], reference=like)


class Mixing:
    """xlogit's normal tastes for every attribute, with constants and traits for each alternative but one."""

    def __init__(self, table, draws):
        count, size, _ = table.attributes.shape
        traits = np.column_stack(
            [np.ones(count), (table.traits - table.traits.mean(axis=0)) / table.traits.std(axis=0)]
        )
        by_alternative = np.einsum("ja,nt->njat", np.eye(size)[:, 1:], traits).reshape(count, size, -1)
        self.table, self.draws = table, draws
        self.scaled = np.nan_to_num(table.attributes / np.nanstd(table.attributes, axis=(0, 1)))
        self.terms = np.concatenate([self.scaled, by_alternative], axis=2)

    def fit(self, rows, **search):
        """The coefficients, with no errors. `search` goes to xlogit."""
        table, terms, model = self.table, self.terms[rows], MixedLogit()
        count, size, width = terms.shape
        names = [f"x{number}" for number in range(width)]
        model.fit(
            X=terms.reshape(-1, width),
            y=table.one_hot[rows].ravel(),
            varnames=names,
            alts=np.tile(np.arange(size), count),
            ids=np.arange(count).repeat(size),
            panels=table.person[rows].repeat(size) if table.repeats else None,
            avail=None if table.available.all() else table.available[rows].ravel().astype(int),
            randvars=dict.fromkeys(names[: self.scaled.shape[2]], "n"),
            n_draws=self.draws,
            skip_std_errs=True,
            verbose=0,
            **search,
        )
        assert model.convergence, model.estimation_message
        return model.coeff_

    def chances(self, coefficients, rows):
        """A person's draws are weighted by how well they explain that person's earlier choices."""
        table, (means, spreads) = self.table, np.split(coefficients, [self.terms.shape[2]])
        departures = spreads[:, None] * np.random.default_rng(0).normal(size=(len(spreads), UPDATING_DRAWS))
        chances, evidence = [], {}
        for row in np.arange(len(self.terms))[rows]:
            utility = (self.terms[row] @ means)[:, None] + self.scaled[row] @ departures
            logs = log_softmax(np.where(table.available[row, :, None], utility, -np.inf), axis=0)
            earlier = evidence.get(table.person[row], np.zeros(UPDATING_DRAWS))
            chances.append(np.exp(logs) @ softmax(earlier))
            evidence[table.person[row]] = earlier + logs[table.chosen[row]]
        return np.array(chances)


def lightgbm_chances(table, training):
    """For the slates outside the mask `training`, after a search on inner folds by person."""
    fold = np.random.default_rng(0).permutation(table.person.max() + 1)[table.person] % INNER_FOLDS
    splits = [(training & (fold != one), training & (fold == one)) for one in range(INNER_FOLDS)]
    peer = Boosting(table)
    return peer.chances(peer.fit(training, splits), ~training)


def xlogit_chances(table, training):
    peer = Mixing(table, DRAWS if table.repeats else DRAWS // 2)  # one choice each is a smoother integral
    return peer.chances(peer.fit(training, optim_method="L-BFGS-B"), ~training)


def _chances(scores, available):
    logits = np.full(available.shape, -np.inf)
    logits[available] = scores
    return softmax(logits, axis=1)
