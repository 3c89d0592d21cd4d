"""Deciding whether a reply belongs in an interview: cheap rules first, then an instruction-tuned model."""

import re
from collections.abc import Sequence

import numpy as np

from grail.core.personas import Turn, exchange
from grail.lm.answers import LETTER_OPENING
from grail.lm.interface import LanguageModel
from grail.persona.choices import Choice, choose
from grail.persona.statements import stated_ages

RULES = {
    "code": r"```|[{}]|==|=>|\w\(\)|\w_\w+ ?[=(]|^\s*(?:def \w+\(|import [\w.]+$|#include)|\);\s*$",
    "markup": r"</?[a-zA-Z][^>]*>|<\||&\w+;|https?://|www\.|\*\*|\]\(|\[\d+\]|\\[a-z]+|^\s*#|\|.*\||_{3}",
    "not_dialogue": r"^\s*(?:[-*•]|\(?(?:\d{1,2}|[a-eA-E])[.)])\s|^\s*[A-Z]\w*(?: \w+)?:|©",
}
FIRST_PERSON = r"\b(?:I|[Mm]e|[Mm]y|[Ww]e|[Oo]ur|us)\b"
IMPERSONAL_WORDS = 15  # a short answer can do without "I"

READER = "You check interview transcripts."
VERDICT = "What is the last answer?"
VERDICTS = {
    None: "A person's own reply",
    "not_dialogue": "Not a spoken reply",
    "contradiction": "At odds with an earlier answer",
}

_EARLIER = "Question: Do you have family?\n\nAnswer: I am an only child, and I never married."
_ASKED = "Who do you see most?"
KNOWN_CASES = {
    Turn(_EARLIER, _ASKED, "My neighbour. We have coffee on Sundays."): False,
    Turn(_EARLIER, _ASKED, "I mostly see friends from work."): False,
    Turn(_EARLIER, _ASKED, "My wife, and my two older brothers."): True,
    Turn(_EARLIER, _ASKED, "Subscribe today for free shipping on all orders."): True,
}


def broken_rule(turn: Turn) -> str | None:
    words = turn.reply.casefold().split()
    if not re.search(r"\w", turn.reply):
        return "empty"
    for reason, pattern in RULES.items():
        if re.search(pattern, turn.reply, re.MULTILINE):
            return reason
    if len(words) >= IMPERSONAL_WORDS and not re.search(FIRST_PERSON, turn.reply):
        return "not_dialogue"
    if len(words) >= 20 and len(set(zip(words, words[1:], words[2:], strict=False))) < len(words) / 2:
        return "repetition"
    if stated_ages(turn.reply) and len(stated_ages(f"{turn.transcript}\n{turn.reply}")) > 1:
        return "contradiction"
    return None


class ModelCritic:
    def __init__(self, model: LanguageModel) -> None:
        self.model = model

    def objections(self, turns: Sequence[Turn]) -> list[str | None]:
        reasons = [broken_rule(turn) for turn in turns]
        verdicts = iter(
            self._judge([turn for turn, reason in zip(turns, reasons, strict=True) if not reason])
        )
        return [reason or next(verdicts) for reason in reasons]

    def known_cases_right(self) -> int:
        """How many of a few plain cases, which no rule catches, the model judges rightly."""
        verdicts = self._judge(list(KNOWN_CASES))
        return sum(bool(reason) == bad for reason, bad in zip(verdicts, KNOWN_CASES.values(), strict=True))

    def consider(self, choices: Sequence[Choice], most_orders: int) -> list[np.ndarray | None]:
        answers = choose(self.model, choices, self._prompt, most_orders=most_orders, greedy=True)
        return [answer.shares for answer in answers]

    def _judge(self, turns: Sequence[Turn]) -> list[str | None]:
        """People are inconsistent too, so it takes most of the probability on one fault to reject a reply."""
        choices = [
            Choice(
                f"{exchange(turn.transcript, turn.question, turn.reply)}\n\n{VERDICT}", [*VERDICTS.values()]
            )
            for turn in turns
        ]
        return [
            "no_verdict" if shares is None else [*VERDICTS][shares.argmax()] if shares.max() > 0.5 else None
            for shares in self.consider(choices, most_orders=len(VERDICTS))
        ]

    def _prompt(self, request: str) -> str:
        return self.model.frame(READER, request, LETTER_OPENING)
