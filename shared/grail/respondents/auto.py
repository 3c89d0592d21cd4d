"""The default respondent: a pool of those that need no language model, weighted on inner folds by person."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from scipy import special

from grail.core.answers import Answers, Respondent, Unknown
from grail.core.pooling import logarithmic_weights
from grail.core.progress import track
from grail.core.records import batches
from grail.core.settings import Settings
from grail.core.store import Store
from grail.respondents.effects import restoring_slopes, scale_errors, scale_places
from grail.respondents.examples import BATCH, Batch, Examples, Supervised, read_inputs, write_inputs
from grail.respondents.family import RESPONDENTS, RespondentFamily
from grail.respondents.inputs import Inputs
from grail.respondents.links import drawn_strength
from grail.respondents.logit import Logit
from grail.respondents.network import Network, NetworkSettings
from grail.respondents.shares import Shares
from grail.respondents.trees import Trees

MEMBERS: dict[str, type[Supervised]] = {"logit": Logit, "trees": Trees, "network": Network}
KINDS = ("no answer known", "some answers known", "new conditions")
IN_NEW_CELLS = {"logit": 0.25, "network": 0.75}
ELASTICITY = 0.75  # of the factor on known answers, to the strength of drawn correlations
MOST_DEPENDENCE = 1.2
ANSWERS_AT_ONCE = 2**15


class AutoSettings(Settings):
    network: NetworkSettings = NetworkSettings()
    match_correlations: bool = True


@RESPONDENTS.register("auto")
@dataclass(frozen=True, eq=False)
class Auto(RespondentFamily):
    """A logarithmic pool. Each member moves the question's log shares, and the moves are weighted and added.

    The weights need not sum to one, so the pool also mends members that are too sure, or too shy. Under a new
    cell of numeric conditions they are fixed, and leave out the trees. Those cannot go between cells, and
    people held out from known cells cannot show that.

    Shrinkage suits prediction, but weakens the correlations between drawn answers. So in a survey, known
    answers count for a little more, by how far trial draws fall short. The log-loss hardly feels it.
    """

    settings_type = AutoSettings

    inputs: Inputs
    shares: Shares  # the baseline, kept for reports
    models: dict[str, Supervised]
    pool: np.ndarray  # [kinds, members]
    slopes: np.ndarray  # [kinds, Q, conditions] that restore shrunken effects
    dependence: float = 1.0  # the factor on known answers

    @classmethod
    def fit(cls, answers: Answers, settings: AutoSettings, seed: int, work: Store | None = None) -> Self:
        examples, own = Examples.of(answers, seed), {"network": settings.network}
        folds = [(kept, held.sample(seed)) for kept, held in examples.inner_folds(seed)]
        models, logits = {}, []
        for name in track(list(MEMBERS), "Fitting respondents"):
            tuned = [MEMBERS[name].tune(kept, held, own.get(name), seed) for kept, held in folds]
            checked = zip(tuned, (held for _, held in folds), strict=True)
            logits.append(
                np.vstack([one.logits(held.inputs, held.example, held.question) for one, held in checked])
            )
            models[name] = MEMBERS[name].refit(examples, tuned, own.get(name), seed)
        inputs = examples.inputs
        slopes = np.zeros((len(KINDS), len(inputs.sizes), inputs.stated.stop - inputs.stated.start))
        auto = cls(
            inputs,
            Shares.fit(answers, None, seed),
            models,
            _fit_pool(inputs, logits, [held for _, held in folds]),
            slopes,
        )
        if inputs.survey and settings.match_correlations:
            strength = drawn_strength(examples, auto._logits, seed)
            auto = replace(auto, dependence=float(np.clip(strength**-ELASTICITY, 1, MOST_DEPENDENCE)))
        if slopes.size:
            slopes[0] = auto._restoring_slopes(examples.blind(), 0)
            slopes[1] = auto._restoring_slopes(examples.sample(seed), 1)
        return auto

    def probabilities(self, answers: Answers, rows: np.ndarray) -> np.ndarray:
        chances, circumstances = np.zeros((len(rows), self.inputs.sizes.max())), self.inputs.circumstances
        for part in batches(len(rows), BATCH):
            new = circumstances.cell(answers, rows[part]) < 0 if circumstances.cells else False
            encoded, question = self.inputs.encode(answers, rows[part]), answers.question[rows[part]]
            chances[part] = special.softmax(self._logits(encoded, question, new=new), axis=1)
        return chances

    def _logits(
        self,
        encoded: np.ndarray,
        question: np.ndarray,
        example: np.ndarray | None = None,
        new: np.ndarray | bool = False,
    ) -> np.ndarray:
        """[N, K]. By default each answer has an example of its own. `new` marks those under a new cell."""
        inputs, example = self.inputs, np.arange(len(encoded)) if example is None else example
        stretched = encoded.copy()
        stretched[:, inputs.answers] *= self.dependence
        logits = [
            model.logits(encoded if name == "trees" else stretched, example, question)
            for name, model in self.models.items()
        ]
        base, moves = _moves(inputs, logits, question)
        kind = np.where(new, KINDS.index("new conditions"), _kinds(inputs, encoded)[example])
        restored = (encoded[example, inputs.stated] * self.slopes[kind, question]).sum(axis=1, keepdims=True)
        return np.asarray(
            base + np.einsum("nm,mnk->nk", self.pool[kind], moves) + restored * scale_places(inputs, question)
        )

    def _restoring_slopes(self, batch: Batch, kind: int) -> np.ndarray:
        rows = (_kinds(self.inputs, batch.inputs) == kind)[batch.example]
        example, question, option = batch.example[rows], batch.question[rows], batch.option[rows]
        missed = np.zeros((2, len(example)))
        for part in batches(len(example), ANSWERS_AT_ONCE):
            used, place = np.unique(example[part], return_inverse=True)
            logits = self._logits(batch.inputs[used], question[part], place)
            missed[:, part] = scale_errors(self.inputs, logits, question[part], option[part])
        stated = batch.inputs[example, self.inputs.stated]
        return restoring_slopes(self.inputs, stated, missed[0], missed[1], question, batch.repeats)

    def unknown(self, answers: Answers) -> list[Unknown]:
        return self.inputs.unknown(answers)

    @property
    def window(self) -> int | None:
        return self.inputs.window

    @property
    def members(self) -> Mapping[str, Respondent]:
        return {"shares": self.shares, **self.models}

    @property
    def weights(self) -> Mapping[str, Mapping[str, float]]:
        kinds = KINDS if self.inputs.circumstances.cells else KINDS[:-1]
        return {
            kind: dict(zip(self.models, self.pool[row].tolist(), strict=True))
            for row, kind in enumerate(kinds)
        }

    def save(self, store: Store) -> None:
        write_inputs(store, self.inputs)
        store.write_arrays(
            "pool.safetensors",
            {"pool": self.pool, "slopes": self.slopes, "dependence": np.array([self.dependence])},
        )
        self.shares.save(store)
        for model in self.models.values():
            model.write(store)

    @classmethod
    def load(cls, store: Store) -> Self:
        inputs = read_inputs(store)
        models = {name: family.read(store, inputs) for name, family in MEMBERS.items()}
        with store.decoding("pool.safetensors"):
            arrays = store.read_arrays("pool.safetensors")
            return cls(
                inputs,
                Shares.load(store),
                models,
                arrays["pool"],
                arrays["slopes"],
                float(arrays["dependence"][0]),
            )


def _kinds(inputs: Inputs, encoded: np.ndarray) -> np.ndarray:
    return encoded[:, inputs.flags].any(axis=1).astype(int)


def _moves(inputs: Inputs, logits: list[np.ndarray], question: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """[N, K] the log shares, and [members, N, K] how far each member moves them."""
    base = inputs.padded(inputs.log_shares[None], np.zeros_like(question), question)
    exists = np.isfinite(base)
    return base, np.where(exists, logits, 0) - np.where(exists, base, 0)


def _fit_pool(inputs: Inputs, logits: list[np.ndarray], held_out: list[Batch]) -> np.ndarray:
    question, option = (
        np.concatenate([getattr(one, name) for one in held_out]) for name in ("question", "option")
    )
    kind = np.concatenate([_kinds(inputs, one.inputs)[one.example] for one in held_out])
    base, moves = _moves(inputs, logits, question)
    pool = [
        logarithmic_weights(base[rows], moves[:, rows], option[rows], held_out[0].repeats)
        for rows in (kind == 0, kind == 1)
    ]
    return np.array([*pool, [IN_NEW_CELLS.get(name, 0) for name in MEMBERS]])
