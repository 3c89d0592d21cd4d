"""The critic, which screens replies and reads traits from a backstory: by rule, then with a chat model."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from grail.core.protocols import Turn, exchange
from grail.core.randomness import derive_seed
from grail.core.text import fold
from grail.lm.answers import LETTER_OPENING, LETTERS, lettered, shares
from grail.lm.interface import LanguageModel
from grail.personas.categories import overlaps, spellings

# A statement of oneself starts a sentence or clause: "he thinks I am a Democrat" states nothing.
I_AM = r"(?:^|Answer: |[.!?,;] |\n|\b(?:and|but|so) )(?:I am|I['’]m|I identify as|I consider myself) "
AGE = r"(?:now |an? )?(\d{2})[- ]years?[- ]old\b"
MODIFIERS = (
    r"(?:(?:proud|lifelong|registered|staunch|strong|single|married|young|white|black|\d{2}-year-old) )*"
)
ENDS = r"(?=\s*(?:[.,;!]|$)|\s+(?:and|but|who|from|with|because|like|living)\b)"
# What comes before and after a category's name. Other traits have no such form: "I am poor" is not of health.
CLAIMS = {
    "gender": (rf"{I_AM}(?:an? )?{MODIFIERS}", ENDS),
    "race": (rf"{I_AM}(?:an? )?{MODIFIERS}", rf"(?: man| woman)?{ENDS}"),
    "party": (rf"{I_AM}an? {MODIFIERS}", ENDS),
}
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


@dataclass(frozen=True)
class Choice:
    text: str  # all that comes before the options
    options: Sequence[str]


@dataclass(frozen=True, eq=False)
class Chosen:
    shares: np.ndarray | None  # None where no reply was valid
    valid_mass: float


def choose(
    model: LanguageModel,
    choices: Sequence[Choice],
    prompt: Callable[[str], str],
    *,
    most_orders: int,
    seed: int = 0,
    greedy: bool = False,
) -> list[Chosen]:
    """Each choice's distribution, averaged over rotations of its options, so that no letter is favoured."""
    asked = [
        (index, np.roll(np.arange(count), shift))
        for index, count in enumerate(len(choice.options) for choice in choices)
        for shift in np.linspace(0, count, min(count, most_orders), endpoint=False).astype(int)
    ]
    prompts = [
        prompt(f"{choices[index].text}\n{lettered(np.take(choices[index].options, order).tolist())}")
        for index, order in asked
    ]
    letters = [list(LETTERS[: len(order)]) for _, order in asked]
    table = shares(model, prompts, letters, [derive_seed(seed, text) for text in prompts], greedy=greedy)
    found: list[list[np.ndarray]] = [[] for _ in choices]
    for (index, order), row in zip(asked, table, strict=True):
        found[index].append(row[order.argsort()])
    return [_averaged(rows) for rows in found]


def _averaged(masses: list[np.ndarray]) -> Chosen:
    valid = [row / row.sum() for row in masses if row.sum() > 0]
    return Chosen(np.mean(valid, axis=0) if valid else None, float(np.sum(masses) / len(masses)))


def stated_ages(text: str) -> set[str]:
    return set(re.findall(I_AM + AGE, text, re.IGNORECASE))


def stated_options(text: str, trait: str, options: Sequence[str]) -> set[str]:
    """The options that the speaker claims, as in "I am 34 years old" or "I'm a proud Democrat"."""
    if trait == "age":
        return {option for age in stated_ages(text) for option in overlaps(age, options)}
    forms = [(rf"\bmy {re.escape(trait.replace('_', ' '))} is (?:an? )?", ENDS)]
    if trait in CLAIMS:
        forms.append(CLAIMS[trait])
    return {
        option
        for option in options
        for name in spellings(trait, option)
        if name == fold(option) or len(name) > 3  # a survey's "rep" is a Republican, and a speaker's is not
        for before, after in forms
        if re.search(before + re.escape(name) + after, text, re.IGNORECASE)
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
        """For each reply, the reason to reject it, or None. Only those that break no rule reach the model."""
        reasons = [broken_rule(turn) for turn in turns]
        verdicts = iter(self._faults([turn for turn, why in zip(turns, reasons, strict=True) if not why]))
        return [reason or next(verdicts) for reason in reasons]

    def known_cases_right(self) -> int:
        """How many of a few plain cases, which no rule catches, the model judges rightly."""
        verdicts = self._faults(list(KNOWN_CASES))
        return sum(bool(reason) == bad for reason, bad in zip(verdicts, KNOWN_CASES.values(), strict=True))

    def consider(self, choices: Sequence[Choice], most_orders: int) -> list[np.ndarray | None]:
        answers = choose(self.model, choices, self._prompt, most_orders=most_orders, greedy=True)
        return [answer.shares for answer in answers]

    def _faults(self, turns: Sequence[Turn]) -> list[str | None]:
        """Each reply's fault, or None. People are inconsistent too, so a fault needs most of the mass."""
        texts = (f"{exchange(turn.transcript, turn.question, turn.reply)}\n\n{VERDICT}" for turn in turns)
        choices = [Choice(text, [*VERDICTS.values()]) for text in texts]
        return [
            "no_verdict" if shares is None else [*VERDICTS][shares.argmax()] if shares.max() > 0.5 else None
            for shares in self.consider(choices, most_orders=len(VERDICTS))
        ]

    def _prompt(self, request: str) -> str:
        return self.model.frame(READER, request, LETTER_OPENING)
