"""Copies of a question in several arms as one more paired question, so that the arms can be compared."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import chain, zip_longest

import numpy as np

from grail.causal.prediction_powered import Scale
from grail.core.answers import UNKNOWN, Question
from grail.core.errors import InputError
from grail.core.text import column_name, fold, quoted, spelt_once
from grail.logs.description import Copies
from grail.validation.paired import PairedQuestion, Rows


def joined_questions(
    listed: Mapping[str, Copies], paired: Sequence[PairedQuestion]
) -> tuple[list[PairedQuestion], list[str]]:
    """One for each entry of `[answers.joined]` with two paired copies, and a note on unpaired copies."""
    by_name, joined, lacking = {column_name(one.question.name): one for one in paired}, [], []
    for name, copies in listed.items():
        if name in by_name:
            raise InputError(f"dataset.toml, [answers.joined]: '{name}' already names a question. Change it.")
        lacking += [copy for copy in copies if copy not in by_name]
        if len(found := {by_name[copy]: own for copy, own in copies.items() if copy in by_name}) > 1:
            joined.append(_joined(name, found))
    note = f"Not joined with their copies, since one source has no answers to them: {quoted(lacking)}."
    return joined, [note] * bool(lacking)


def _joined(name: str, copies: Mapping[PairedQuestion, Mapping[str, str]]) -> PairedQuestion:
    questions, is_recoded = [one.question for one in copies], any(copies.values())
    labels = [list(_recoded(name, one.question, recode)) for one, recode in copies.items()]
    if is_recoded:
        question, scale = Question(name, spelt_once(chain(*labels))), Scale()
    else:
        scales = {one.scale for one in copies}
        question, scale = _on_one_scale(name, list(copies)), scales.pop() if len(scales) == 1 else Scale()
    places = {fold(option): place for place, option in enumerate(question.options)}
    moves = [np.array([places.get(fold(label), UNKNOWN) for label in own]) for own in labels]

    def together(source: str) -> Rows:
        pairs = zip(copies, moves, strict=True)
        parts = [vars(_moved(getattr(one, source), own, len(question.options))) for one, own in pairs]
        rows = Rows(**{key: np.concatenate([part[key] for part in parts]) for key in parts[0]})
        return replace(rows, number=rows.number * np.nan) if is_recoded else rows

    names = tuple(one.name for one in questions)
    return PairedQuestion(
        replace(question, name=name, text=f"The answers to {quoted(names)} together, to compare their arms."),
        scale,
        real=together("real"),
        simulated=together("simulated"),
        predicted=together("predicted"),
        asked=np.unique(np.concatenate([one.asked for one in copies])),
        blank=sum(one.blank for one in copies),
        off_scale=sum(one.off_scale for one in copies),
        copies=names,
    )


def _recoded(name: str, question: Question, recode: Mapping[str, str]) -> Iterator[str]:
    """An option that was not declared may be one that nobody chose, unless another one goes without."""
    recode, options = {fold(key): label for key, label in recode.items()}, set(map(fold, question.options))
    if (strangers := recode.keys() - options) and (question.declared or options - recode.keys()):
        raise InputError(
            f"The joined question '{name}' recodes '{min(strangers)[:60]}', which is not among the real "
            f"options of '{question.name}': {quoted(question.options)}."
        )
    return (recode.get(fold(option), option) for option in question.options)


def _on_one_scale(name: str, paired: Sequence[PairedQuestion]) -> Question:
    """A scale that was taken from the answers may lack some points of another copy's, or have other bins."""
    copies = [one.question for one in paired]
    listed = [one for one in copies if not one.edges]
    points = [{fold(key): value for key, value in zip_longest(one.options, one.values)} for one in listed]
    union = {key: value for own in points for key, value in own.items()}
    agree = all(
        own == union if one.declared else own.items() <= union.items()
        for one, own in zip(listed, points, strict=True)
    )
    ends = {one.scale for one in paired if one.question.declared} - {Scale()}
    overlap = copies[0].numeric or not points or set.intersection(*map(set, points))
    if not (agree and overlap) or len(ends) > 1 or len({one.numeric for one in copies}) > 1:
        raise InputError(
            f"The joined question '{name}' gathers {quoted([one.name for one in copies])}, whose real "
            "answers are on different scales. Remove it, or say what each option counts as."
        )
    if len(listed) < len(copies):
        return next(one for one in copies if one.edges)
    values = tuple(union.values()) if any(one.values for one in copies) else ()
    return replace(copies[0], options=spelt_once(chain(*(one.options for one in copies))), values=values)


def _moved(rows: Rows, places: np.ndarray, count: int) -> Rows:
    """The rows with each option at its new place, among `count`."""
    chances = rows.chances @ (places[:, None] == np.arange(count)) if rows.chances.shape[1] else rows.chances
    return replace(rows, option=np.append(places, UNKNOWN)[rows.option], chances=chances)
