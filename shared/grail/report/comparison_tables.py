"""The tables of a comparison, for a spreadsheet, a paper and the terminal."""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple, cast

import pandas as pd

from grail.core.text import printable
from grail.evaluation.verdict import POSITION, renamed, standing

if TYPE_CHECKING:
    from grail.evaluation.answers import Scores
    from grail.evaluation.choices import ChoiceScores, MethodScores, StudyScores
    from grail.evaluation.measures import Estimate
    from grail.report.results import AnswerScores, ComparisonRecord, Provenance, ScoresRecord

MEASURES = {"top_1": "Accuracy", "log_loss": "Log-loss", "calibration": "Calibration error"}
UNTRUSTED = "The audit failed and was overridden. These scores cannot be trusted."
SYNTHETIC = "This log is synthetic."
LATEX = {
    **{character: f"\\{character}" for character in "&%$#_{}"},
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "`": r"\textasciigrave{}",
}


@dataclass(frozen=True)
class Table:
    """A leaderboard, with the words that present it."""

    task: str
    cases: str
    reference: str  # the simplest method worth beating
    subsample: bool
    groups: list[StudyScores]  # everyone, then each study

    @property
    def methods(self) -> list[str]:
        return list(self.groups[0]["methods"])

    @property
    def scored_methods(self) -> list[str]:
        """Those that give probabilities."""
        return [name for name, method in self.groups[0]["methods"].items() if "log_loss" in method]

    @property
    def title(self) -> str:
        return self.task + f", on a subsample of {self.groups[0]['people']:,} people" * self.subsample

    def size(self, group: StudyScores) -> str:
        return f"{group['people']:,} people" + (f", {group['cases']:,} {self.cases}" if self.cases else "")


class Ranking(NamedTuple):
    leader: str  # by log-loss
    log_loss: float
    tied_with_leader: list[str]
    better: list[str]  # than the reference
    worse: list[str]


def as_shown(choices: ChoiceScores) -> ChoiceScores:
    """The scores of `run` or `evaluate`, with the simplest baseline under its real name."""
    baseline = choices.get("baseline", POSITION)
    shown: ChoiceScores = renamed(choices, baseline)
    shown["baseline"] = baseline
    shown["main"], shown["verdict"]["best_baseline"] = (
        baseline if one == POSITION else one for one in (shown["main"], shown["verdict"]["best_baseline"])
    )
    return shown


def choice_tables(results: ComparisonRecord) -> list[Table]:
    baseline = results.get("baseline", POSITION)
    return [Table("Next choice", "slates", baseline, **one) for one in renamed(results["choices"], baseline)]


def opinion_tables(results: ComparisonRecord) -> list[Table]:
    stored = results["opinions"]["tables"] if results["opinions"] else []
    return [Table("Direction of opinion change", "", "most common", **table) for table in stored]


def answer_views(answers: AnswerScores) -> dict[str, Scores]:
    """The scores under each title. There is one set if other answers change nothing."""
    given = (
        {"Given the answers that may be seen": answers["given_answers"]} if answers["uses_answers"] else {}
    )
    return given | {"Knowing no answer": answers["no_answers"]}


def answer_tables(answers: AnswerScores) -> list[Table]:
    tables = []
    for title, scores in answer_views(answers).items():
        methods: dict[str, MethodScores] = {
            name: {
                "top_1": one["top_1"],
                "log_loss": one["log_loss"],
                "calibration": one["calibration"]["error"],
                "minus": one["minus"],
            }
            for name, one in scores["respondents"].items()
        }
        everyone: StudyScores = {
            "study": "Everyone",
            "people": answers["people"],
            "cases": answers["answers"],
            "methods": methods,
        }
        tables.append(Table(title, "answers", answers["baseline"], False, [everyone]))
    return tables


def ranking(table: Table) -> Ranking:
    methods = {name: table.groups[0]["methods"][name] for name in table.scored_methods}
    leader = min(methods, key=lambda name: methods[name]["log_loss"]["value"])

    def stand(rank: str, rival: str) -> list[str]:
        others = (name for name in methods if name != rival)
        return [name for name in others if standing(methods[name]["minus"][rival]["log_loss"]) == rank]

    better, worse = (stand(rank, table.reference) for rank in ("better", "worse"))
    return Ranking(leader, methods[leader]["log_loss"]["value"], stand("tied", leader), better, worse)


def long_table(results: ComparisonRecord | ScoresRecord) -> pd.DataFrame:
    """A row for each figure. Where `minus` names a method, the figure is the paired difference from it."""
    rows = [
        {"task": table.task, "subsample": table.subsample, **figure}
        for table in tables_of(results)
        for figure in _figures(table)
    ]
    rows += [
        {"task": "Time and cost", "method": name, "measure": key, "value": policy[key]}
        for name, policy in renamed(
            results.get("policies", {}), str(results.get("baseline", POSITION))
        ).items()
        for key in ("seconds", "cost")
    ]
    counts = dict.fromkeys(["people", "cases"], "Int64")
    return pd.DataFrame(rows).astype(counts).assign(audit_overridden=results["audit"]["overridden"])


def latex(results: ComparisonRecord | ScoresRecord) -> str:
    """The tables in LaTeX, for the booktabs package."""
    doubts = " ".join(cautions(results))
    parts = ["% Needs \\usepackage{booktabs}"]
    for table in tables_of(results):
        header = ["Method", *MEASURES.values(), f"Log-loss minus {table.reference}"]
        caption = f"{table.title}: {results['data']['name']}, with 95% intervals. {doubts}"
        lines = [r"\begin{table}", r"\centering\scriptsize", rf"\caption{{{_escaped(caption)}}}"]
        lines += [r"\begin{tabular}{lrrrr}", r"\toprule", _row(header)]
        for group in table.groups:
            study = _escaped(f"{group['study']} ({table.size(group)})")
            lines += [r"\midrule", rf"\multicolumn{{5}}{{l}}{{\emph{{{study}}}}} \\"]
            lines += [_row([name, *_cells(table, method)]) for name, method in group["methods"].items()]
        parts.append("\n".join([*lines, r"\bottomrule", r"\end{tabular}", r"\end{table}"]))
    return "\n\n".join(parts) + "\n"


def plain_text(results: ComparisonRecord | ScoresRecord) -> str:
    parts = cautions(results)
    for table in tables_of(results):
        everyone = table.groups[0]
        cells = {name: _cells(table, method) for name, method in everyone["methods"].items()}
        columns = [*MEASURES.values(), f"Log-loss minus {table.reference}"]
        shown = pd.DataFrame.from_dict(cells, "index", columns=columns).drop(columns=MEASURES["calibration"])
        parts.append(f"{table.title} ({table.size(everyone)})\n{shown.to_string()}")
    if obstacle := results.get("opinion_obstacle"):
        parts.append(str(obstacle))
    return "\n" + "\n\n".join(parts) + "\n"


def tables_of(results: ComparisonRecord | ScoresRecord) -> list[Table]:
    if answers := cast("ScoresRecord", results).get("answers"):
        return answer_tables(answers)
    compared = cast("ComparisonRecord", results)
    return [*choice_tables(compared), *opinion_tables(compared)]


def cautions(results: Provenance) -> list[str]:
    return [UNTRUSTED] * results["audit"]["overridden"] + [SYNTHETIC] * results["data"]["synthetic"]


def _figures(table: Table) -> Iterator[dict[str, object]]:
    for group in table.groups:
        place = {"study": group["study"], "people": group["people"], "cases": group["cases"]}
        for name, method in group["methods"].items():
            for other, figures in [(None, _own(method)), *method["minus"].items()]:
                for key in (key for key in MEASURES if key in figures):
                    yield {**place, "method": name, "minus": other, "measure": key, **figures[key]}


def _own(method: MethodScores) -> dict[str, Estimate]:
    return {key: method[key] for key in ("top_1", "log_loss", "calibration") if key in method}


def _cells(table: Table, method: MethodScores) -> list[str]:
    gap = method["minus"].get(table.reference, {}).get("log_loss")
    own = [_cell(_own(method).get(key), ".1%" if key == "top_1" else ".3f") for key in MEASURES]
    return [*own, _cell(gap, "+.3f")]


def _cell(estimate: Estimate | None, spec: str) -> str:
    if estimate is None:
        return ""
    interval = "" if estimate["low"] is None else f" [{estimate['low']:{spec}}, {estimate['high']:{spec}}]"
    return f"{estimate['value']:{spec}}{interval}"


def _row(cells: list[str]) -> str:
    """A LaTeX row. Braces keep a name that starts with [ or * out of the line break before it."""
    name, *figures = map(_escaped, cells)
    return " & ".join([f"{{{name}}}", *(re.sub(r"-(?=\d)", "$-$", figure) for figure in figures)]) + r" \\"


def _escaped(text: str) -> str:
    return "".join(LATEX.get(character, character) for character in printable(" ".join(text.split())))
