"""The results of a study's conjoint, stimuli and moderators, and the tests among them."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import TypedDict

import pandas as pd

from grail.core.progress import track
from grail.studies.amces import ConjointOutcome, judged_profiles
from grail.studies.contrasts import Estimate, Weights
from grail.studies.moderators import Moderated, Moderation, Moderator, grouping
from grail.studies.origin import Unseen
from grail.studies.questions import StudyQuestion
from grail.studies.shrinkage import Ranking, ranking
from grail.studies.study import Study


class DesignResults(TypedDict):
    conjoint: dict[str, ConjointOutcome]  # by the name of the choice, or of a rating
    stimuli: dict[str, Ranking]  # by question
    moderators: dict[str, Moderator]  # by trait


def design_results(
    study: Study,
    decisions: Mapping[str, pd.DataFrame],
    factors_of: Callable[[StudyQuestion], Sequence[Mapping[str, Sequence[str]]]],
    gap: Weights,
    unseen: Sequence[Unseen],
) -> DesignResults:
    """`decisions` has each closed question's rows under the main variant, and `gap` the study's, if any."""
    parts, stimuli = {one.name: one for one in study.reported_parts if one.name in decisions}, study.stimuli
    profiles = judged_profiles(study.conjoint, parts, decisions, unseen) if study.conjoint else {}
    judging = study.conjoint.outcomes if study.conjoint else []

    def blind(question: str) -> set[tuple[str, str | None]]:
        return {(one["name"], one["level"]) for one in unseen if one["question"] == question}

    def ranked(question: StudyQuestion) -> Ranking:
        assert stimuli
        unknown = {level for name, level in blind(question.name) if name == stimuli.key}
        return ranking(stimuli, question, decisions[question.name], unknown)

    def moderated(moderation: Moderation) -> Iterator[Moderated]:
        for name, own in profiles.items():
            yield from moderation.of_profiles(name, own)
        for name in (name for name in parts if name not in judging):
            own_gap = gap if study.gap and study.gap.question == name else {}
            yield from moderation.of_question(
                parts[name], decisions[name], factors_of(parts[name]), own_gap, blind(name)
            )

    def moderator(trait: str) -> Moderator:
        people = pd.concat(
            (rows.drop_duplicates("source_id") for rows in decisions.values()), ignore_index=True
        )
        by = grouping(people, trait)
        moderation = Moderation(by, {one["level"] for one in unseen if one["name"] == trait})
        return {"groups": by.groups, "sd": by.sd, "effects": list(moderated(moderation)) if by.groups else []}

    repeated = [part for one in study.paths.repeated("stimuli") for part in one.parts if part.name in parts]
    return {
        "conjoint": {name: own.results() for name, own in profiles.items()},
        "stimuli": {one.name: ranked(one) for one in track(repeated, "Ranking stimuli")},
        "moderators": {trait: moderator(trait) for trait in study.moderators},
    }


def design_tests(results: DesignResults) -> Iterator[tuple[str, str, Estimate]]:
    """Every AMCE, and every difference between a moderator's groups, with its question and its label."""
    for name, outcome in results["conjoint"].items():
        for one in outcome["amces"]:
            yield name, f"{one['attribute']}, {one['reference']} → {one['level']}", one
    for trait, moderator in results["moderators"].items():
        for effect in moderator["effects"]:
            label = effect["effect"] + ("" if effect["option"] is None else f" ('{effect['option']}')")
            for difference in effect["differences"]:
                yield effect["question"], f"{label}, by {trait}, {difference['change']}", difference
