"""From a model's scores to the logits of every question's options, and the log-loss of a batch."""

import numpy as np
import torch

from grail.respondents.examples import Batch
from grail.respondents.inputs import Inputs

LARGEST_LOGIT = 30.0


class Likelihood(torch.nn.Module):
    """It has no weights. Scores of zero give each question's shares."""

    def __init__(self, inputs: Inputs) -> None:
        super().__init__()
        self.starts = inputs.starts
        block = torch.from_numpy(inputs.block.toarray())
        self.scores = block[:, : inputs.scores.shape[1]].T.contiguous()  # [S, T]
        self.questions = block[:, inputs.scores.shape[1] :].contiguous()  # [T, Q]
        self.log_shares = torch.from_numpy(inputs.log_shares)

    def forward(self, scores: torch.Tensor) -> torch.Tensor:
        """[E, T] from [E, S]."""
        return torch.addmm(self.log_shares, scores, self.scores)

    def losses(self, logits: torch.Tensor, batch: Batch) -> torch.Tensor:
        """[N] the log-loss of each answer, from [E, T] logits."""
        logits = logits.clamp(-LARGEST_LOGIT, LARGEST_LOGIT)
        totals = logits.exp() @ self.questions
        return _pick(totals, batch.example, batch.question).log() - _pick(
            logits, batch.example, self.starts[batch.question] + batch.option
        )


def _pick(table: torch.Tensor, rows: np.ndarray, columns: np.ndarray) -> torch.Tensor:
    return table.flatten().index_select(0, torch.from_numpy(rows.astype(np.int64) * table.shape[1] + columns))
