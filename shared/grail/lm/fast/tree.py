"""Prompts as a tree of tokens."""

from collections.abc import Iterable, Sequence
from itertools import chain, takewhile

import numpy as np

ROOT = -1

Tokens = Sequence[int]


class TokenTree:
    """Prompts as a tree of tokens, in which text that they share appears once.

    Parents are numbered before children. The new tokens of one `add` form a run, each the parent of the next.
    """

    def __init__(self) -> None:
        self.tokens: list[int] = []
        self.parents: list[int] = []
        self.depths: list[int] = []
        self._runs: list[range] = []  # of each node
        self._forks: dict[tuple[int, int], int] = {}  # from a parent and a token to the start of a run

    def __len__(self) -> int:
        return len(self.tokens)

    def add(self, tokens: Tokens, node: int = ROOT) -> int:
        """The node that the tokens lead to from `node`."""
        node, known = self._follow(tokens, node)
        if known == len(tokens):
            return node
        run = range(len(self), len(self) + len(tokens) - known)
        depth = 0 if node == ROOT else self.depths[node] + 1
        self._forks[node, tokens[known]] = run.start
        self._runs += [run] * len(run)
        self.parents += [node, *run[:-1]]
        self.depths += range(depth, depth + len(run))
        self.tokens += tokens[known:]
        return run[-1]

    def path(self, node: int) -> np.ndarray:
        """The nodes from the root down to `node`."""
        return np.concatenate([np.arange(0), *(np.arange(one.start, one.stop) for one in self.spans(node))])

    def spans(self, node: int) -> list[range]:
        """That path, as the part of each run that lies on it."""
        spans = []
        while node != ROOT:
            spans.append(range(self._runs[node].start, node + 1))
            node = self.parents[spans[-1].start]
        return spans[::-1]

    def runs(self, nodes: range) -> list[range]:
        """`nodes`, cut wherever a run ends."""
        runs, start = [], nodes.start
        while start < nodes.stop:
            runs.append(range(start, min(self._runs[start].stop, nodes.stop)))
            start = runs[-1].stop
        return runs

    def ancestry(self, nodes: range) -> tuple[np.ndarray, np.ndarray]:
        """[V] `nodes` with their ancestors, and [N, V] which of those lie on each node's path."""
        first, parents = nodes.start, self.parents[nodes.start : nodes.stop]
        paths = {parent: self.path(parent) for parent in set(parents) if parent < first}
        visible = np.concatenate([np.unique(np.concatenate(list(paths.values()))), nodes])
        seen = {parent: np.isin(visible, path, kind="table") for parent, path in paths.items()}
        mask, own = np.empty((len(nodes), len(visible)), dtype=bool), len(visible) - len(nodes)
        for row, parent in enumerate(parents):
            mask[row] = seen[parent] if parent < first else mask[parent - first]
            mask[row, own + row] = True
        return visible, mask

    def along(
        self, prompts: Sequence[Tokens], more: Iterable[Tokens], enough: int
    ) -> tuple["TokenTree", list[int]]:
        """The part of this tree that the prompts start with, and each of its nodes' number here.

        The part grows by one of `more` after another, until it has `enough` nodes.
        """
        kept, numbers = TokenTree(), []
        for prompt in chain(prompts, takewhile(lambda _: len(kept) < enough, more)):
            node, known = self._follow(prompt, ROOT)
            before = len(kept)
            kept.add(prompt[:known])
            numbers += self.path(node)[known - (len(kept) - before) :].tolist()
        return kept, numbers

    def _follow(self, tokens: Tokens, node: int) -> tuple[int, int]:
        """The last node that the tokens reach, and how many of them lead there."""
        count, held, parents = len(self.tokens), self.tokens, self.parents
        for known, token in enumerate(tokens):
            if node + 1 < count and held[node + 1] == token and parents[node + 1] == node:
                node += 1
            elif (node, token) in self._forks:
                node = self._forks[node, token]
            else:
                return node, known
        return node, len(tokens)
