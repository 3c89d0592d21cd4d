"""Telling a model who it is."""

from collections.abc import Mapping

from grail.core.games import Participant
from grail.core.personas import exchange

QUESTIONS = {
    "age": "How old are you?",
    "race": "What is your race or ethnicity?",
    "education": "How far did you go in school?",
    "income": "What does your household earn in a year?",
    "party": "Which political party do you identify with?",
}
NOUNS = {"race": "race or ethnicity", "income": "household income", "party": "political affiliation"}


def introduction(method: str, participant: Participant) -> str:
    """`deepbind` is `qa` after a backstory, so the difference between the two is the backstory's effect."""
    if method in ("bio", "portray"):
        return description(participant.traits, first_person=method == "bio")
    transcript = participant.backstory.strip() if method == "deepbind" else ""
    for trait, value in participant.traits.items():
        transcript = exchange(transcript, QUESTIONS.get(trait, f"What is your {_noun(trait)}?"), value)
    return transcript


def description(traits: Mapping[str, str], *, first_person: bool) -> str:
    am, my = ("I am", "My") if first_person else ("You are", "Your")
    sentences = []
    for trait, value in traits.items():
        if trait == "age":
            sentences.append(f"{am} {value} years old.")
        elif trait == "party" and value in ("Democrat", "Republican"):
            sentences.append(f"{am} a {value}.")
        else:
            sentences.append(f"{my} {_noun(trait)} is {value}.")
    return " ".join(sentences)


def _noun(trait: str) -> str:
    return NOUNS.get(trait, trait.replace("_", " "))
