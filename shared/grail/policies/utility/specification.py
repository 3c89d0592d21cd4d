"""Which terms a utility has: those that a modeller wrote down, or those that suit the log."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from grail.core.errors import InputError
from grail.core.limits import SMALLEST_GROUP
from grail.core.metrics import items_turn_over
from grail.core.randomness import generator
from grail.core.records import RUNNING_COUNTS
from grail.core.text import first_few
from grail.features.columns import FEWEST_SHOWINGS, POOL, STAPLE_SHARE, Columns
from grail.policies.signs import Sign, is_price, signs_of
from grail.policies.utility.interactions import next_interaction
from grail.policies.utility.likelihood import Optimum, Sample
from grail.policies.utility.plain import NO_PENALTY, WEAK, PlainLikelihood, fit_penalties
from grail.policies.utility.settings import DECLINING, UtilitySettings
from grail.policies.utility.terms import ID, Design, Source, Term

MOST_LABELLED, LABEL_SHOWINGS = 20, 30
NEW_SHARE = 0.1  # of the latest options, from which running counts serve better than constants
SPARE_ITEMS = 4  # beyond the attributes, from which the spread of the constants can be judged
MOST_CONSTANTS = 300  # beside those of the labelled items
FEW_LEVELS, MOST_LEVELS = 15, 100
FLAGGED_POSITIONS = 6
MOST_UNSHRUNK, SLATES_PER_UNSHRUNK = 100, 25
FIRST_PENALTY = 4.0
SURVEYED_CELLS, FEWEST_SURVEYED = 4_000_000, 2000  # options times attributes; slates
MOST_TRIALS, TRIAL_CELLS = 16, 1_000_000  # options times terms
MOST_INTERACTIONS, SEARCHED_OPTIONS = 4, 100_000


@dataclass(frozen=True)
class Attribute:
    """A column of the log, as the terms that it could give."""

    numbers: tuple[Term, ...]  # the plain number, and then its logarithm if it is skewed
    flags: tuple[Term, ...]  # for levels, or for a missing number
    varies: bool  # within a slate

    @property
    def terms(self) -> list[Term]:
        return [*self.numbers[:1], *self.flags]


class Survey:
    """What a sample's columns hold. Nothing about people is kept unless several of them share it."""

    def __init__(self, sample: Sample, settings: UtilitySettings, signs: Mapping[str, int]) -> None:
        self.sample, self._settings, self._signs = sample, settings, signs
        self._shown = np.flatnonzero(~sample.declining)
        self.showings = showings(sample)
        self.labelled = labelled_items(self.showings, sample.count)

    @property
    def all_labelled(self) -> bool:
        return len(self.labelled) == len(self.showings)

    def follows_the_item(self, values: np.ndarray) -> bool:
        """Whether the items' constants already say all that these values of the options do."""
        by_item = pd.Series(values[self._shown]).groupby(self.sample.rows["items"][self._shown])
        return self.all_labelled and bool((by_item.min() == by_item.max()).all())

    def attributes(self, source: Source, names: Sequence[str] | None = None) -> dict[str, Attribute]:
        table = getattr(self.sample.tables, source)
        table = table.drop(columns="title", errors="ignore") if source == "items" else table
        table = table if names is None else table[[name for name in dict.fromkeys(names) if name in table]]
        options = self._shown[self.sample.rows[source][self._shown] >= 0]
        if not table.shape[1] or not len(options):
            return {}
        person, slate = self.sample.rows["people"][options], self.sample.slate[options]
        if source == "people":
            table, varying = table.iloc[np.unique(person)], []
            columns = Columns.fit(table, flags=MOST_LEVELS)
        else:
            table = table.iloc[self.sample.rows[source][options]]
            varying = [name for name, cells in table.items() if _varies(cells, slate)]
            numbers = [name for name in varying if pd.api.types.is_float_dtype(table[name])]
            columns = Columns.fit(
                table, person, public=table.columns if source == "items" else numbers, flags=MOST_LEVELS
            )
        found: dict[str, list[Term]] = {name: [] for name in table.columns.intersection(columns.names)}
        varied = {*varying}
        for number in columns.numbers:
            term = Term("attribute", source, number.name, log=number.log, mean=number.mean)
            if number.name in self._settings.log:
                if number.log:
                    continue
                term = self._logged(term, table[number.name])
            spread = term.scale / 2 if term.log and not number.log else number.spread
            if number.name in varied:
                # Only differences within a slate move a choice.
                values = replace(term, scale=1).encode(table[number.name].to_numpy(dtype=float))
                means = np.bincount(slate, values) / np.bincount(slate).clip(min=1)
                spread = max((values - means[slate]).std(), 0.02 * spread)
            sign = 0 if source == "people" else self._signs.get(number.name, 0)
            found[number.name].append(replace(term, scale=2 * float(spread), sign=sign))
        flags = {name: list(_levels(source, name, columns)) for name in columns.categories}
        flags |= {
            name: [Term("missing", source, name, group="missing")] for name in columns.sometimes_missing
        }
        return {
            name: Attribute(tuple(numbers), tuple(flags.get(name, ())), name in varied)
            for name, numbers in found.items()
        }

    def positions(self) -> list[Term]:
        last = int(self.sample.rows["positions"].max(initial=0))
        flagged = min(last, FLAGGED_POSITIONS)
        levels = [f"{place}+" if place == flagged else str(place) for place in range(2, flagged + 1)]
        terms = [Term("position", "positions", "position", level, base="1") for level in levels]
        return terms + [Term("position", "positions", "position", log=True)] * (last > flagged + 1)

    def _logged(self, term: Term, cells: pd.Series) -> Term:
        if cells.min() < 0:
            raise InputError(f"utility.log: '{term.attribute}' has negative values, and so no logarithm.")
        values = np.log1p(cells)
        return replace(term, log=True, mean=float(values.mean()), scale=2 * float(values.std(ddof=0)))


def specify(
    sample: Sample, settings: UtilitySettings, declared: Mapping[str, Sign], seed: int
) -> tuple[list[Term], Optimum]:
    """The terms with their penalties, and the conditional logit that has them."""
    tables, signs = sample.tables, signs_of(sample.tables, declared)
    numbers = [
        name
        for table in (tables.items, tables.offers, tables.people)
        for name in table.select_dtypes("float")
    ]
    check_names("log", settings.log, numbers, "a numeric attribute")
    traits: list[Term] = []
    if settings.is_written_out:
        terms = _written(Survey(sample, settings, signs), settings)
    else:
        width = tables.items.shape[1] + tables.offers.shape[1]
        survey = Survey(_part_of(sample, SURVEYED_CELLS / max(width, 1), seed), settings, signs)
        terms, logarithms, traits = _automatic(survey, settings, sample.count)
        terms = _refined(survey, terms, logarithms, seed)
    if not settings.penalty:
        terms = [replace(term, group="", penalty=NO_PENALTY) for term in terms]
    if twice := [name for name, count in Counter(term.name for term in terms).items() if count > 1]:
        raise InputError(
            f"Two terms of the utility would be called '{twice[0]}'. Rename one of their columns."
        )
    terms, optimum = fit_penalties(sample, terms)
    for _ in range(MOST_INTERACTIONS if traits else 0):
        found = next_interaction(_part_of(sample, SEARCHED_OPTIONS, seed), terms, optimum.parameters, traits)
        if found is None:
            break
        terms, optimum = fit_penalties(sample, [*terms, found])
    return terms, optimum


def showings(sample: Sample) -> pd.Series:
    """By item, the most shown first, and of those the most chosen."""
    items, ids = sample.rows["items"], sample.tables.items.index
    picked, rows = items[sample.chosen], pd.unique(items[~sample.declining])
    shown, chosen = (np.bincount(each[each >= 0], minlength=len(ids))[rows] for each in (items, picked))
    order = np.lexsort([-chosen, -shown])
    return pd.Series(shown[order], ids[rows[order]])


def labelled_items(shown: pd.Series, slates: int) -> list[str]:
    """The items that act as named alternatives, such as "train"."""
    if len(shown) <= MOST_LABELLED:
        return list(shown.index[shown >= min(LABEL_SHOWINGS, STAPLE_SHARE * slates)])
    staples = shown.index[shown >= max(LABEL_SHOWINGS, STAPLE_SHARE * slates)]
    return list(staples) if len(staples) <= MOST_LABELLED else []


def check_names(setting: str, names: Sequence[str], known: Sequence[str], noun: str) -> None:
    for name in names:
        if name not in known:
            others = first_few(map(str, known))
            hint = f"Choose from: {others}." if others else "There are none."
            raise InputError(f"utility.{setting}: '{name[:60]}' is not {noun} of this log. {hint}")


def _written(survey: Survey, settings: UtilitySettings) -> list[Term]:
    tables, can_decline = survey.sample.tables, survey.sample.can_decline
    generic, specific, traits = settings.generic or (), settings.specific or {}, settings.traits or {}
    items, described = (
        list(tables.items.index),
        [*tables.items.columns.drop("title", errors="ignore"), *tables.offers],
    )
    alternatives = items + [DECLINING] * can_decline
    check_names("generic", generic, described, "an attribute of the options")
    check_names("specific", list(specific), described, "an attribute of the options")
    check_names("traits", list(traits), list(tables.people), "an attribute of the people")
    check_names("constants", settings.constants or (), alternatives, "an item")
    check_names("specific", [item for each in specific.values() for item in each], items, "an item")
    check_names("traits", [item for each in traits.values() for item in each], alternatives, "an item")
    named = [*generic, *specific]
    attributes = survey.attributes("items", named) | survey.attributes("offers", named)
    people = survey.attributes("people", list(traits))
    for name, found in [*((name, attributes) for name in named), *((name, people) for name in traits)]:
        if name not in found or not found[name].terms:
            raise InputError(
                f"utility: '{name}' varies for fewer than {SMALLEST_GROUP} people. Leave it out."
            )
    constants = [item for item in dict.fromkeys(settings.constants or ()) if item in items]
    terms = _constants(constants, can_decline)
    for name in dict.fromkeys(named):
        own = tuple(dict.fromkeys(specific.get(name, ())))
        terms += [replace(term, besides=own) for term in attributes[name].terms if name in generic]
        terms += [replace(term, item=item) for item in own for term in attributes[name].terms]
    for name, listed in traits.items():
        places = [item if item in items else None for item in dict.fromkeys(listed)]
        terms += _traits(people[name].terms, places)
    terms += survey.positions() if settings.positions else []
    # Its numbers are not centred, so a constant can be large, and the penalty must be slighter.
    return [replace(term, group="", penalty=WEAK / 100) for term in terms]


def _automatic(
    survey: Survey, settings: UtilitySettings, slates: int
) -> tuple[list[Term], list[Term], list[Term]]:
    """The terms, logarithms that might serve better than some, and the traits that tastes might follow."""
    sample, labelled, has_counts = survey.sample, survey.labelled, _takes_counts(survey.sample)
    compared = labelled[survey.all_labelled :]  # the first is the base, unless there are other items
    terms: list[Term] = []
    logarithms: list[Term] = []
    traits = [term for each in survey.attributes("people").values() for term in each.terms]
    for name, attribute in [*survey.attributes("items").items(), *survey.attributes("offers").items()]:
        if name in RUNNING_COUNTS:
            terms += [replace(term, kind="control", group="counts") for term in attribute.terms if has_counts]
        elif attribute.varies or sample.can_decline:
            logarithms += attribute.numbers[1:]
            terms += attribute.terms
        else:  # it describes the occasion, as a trait describes the person
            traits += [term for term in attribute.terms if not term.sign]
    if settings.positions or (
        settings.positions is None and not survey.follows_the_item(sample.rows["positions"])
    ):
        terms += survey.positions()
    if sum(not term.group for term in terms) > min(MOST_UNSHRUNK, slates / SLATES_PER_UNSHRUNK):
        terms = [term if term.group or term.sign else replace(term, group=term.kind) for term in terms]
    traits = [replace(term, group="traits", clipped=True) for term in traits]
    staples = "staples" if len(survey.showings) > MOST_LABELLED else ""
    if _are_profiles(survey, terms):
        staples, compared = "staples", labelled
    constants = _constants(compared, sample.can_decline)
    terms = [term if term.declining else replace(term, group=staples) for term in constants] + terms
    terms += _traits(traits, [*compared, *[None] * sample.can_decline])
    if not has_counts:  # constants would take their place, and new items have none
        others = survey.showings.iloc[len(labelled) :].head(MOST_CONSTANTS)
        constants = _constants(list(others.index[others >= FEWEST_SHOWINGS]), can_decline=False)
        terms += [replace(term, group="constants") for term in constants]
    terms = [replace(term, centre=term.mean, penalty=FIRST_PENALTY if term.group else WEAK) for term in terms]
    return sorted(terms, key=lambda term: (bool(term.group), term.kind != "control")), logarithms, traits


def _are_profiles(survey: Survey, terms: list[Term]) -> bool:
    """Whether the items far outnumber their fixed attributes, whose effects free constants would hide."""
    room = len(survey.labelled) - 1 - SPARE_ITEMS
    plain = [term for term in terms if term.kind in ("attribute", "level") and not term.group]
    if room < 1 or not survey.all_labelled:
        return False
    columns = Design(plain, survey.sample).dense(len(plain)).T
    return 0 < sum(map(survey.follows_the_item, columns)) <= room


def _takes_counts(sample: Sample) -> bool:
    """Only short-lived items with no price do. Earlier clicks would take the credit for a price's effect."""
    tables = sample.tables
    return (
        tables.has_running_counts and not signs_of(tables, {}) and items_turn_over(sample.choices, NEW_SHARE)
    )


def _refined(survey: Survey, terms: list[Term], logarithms: list[Term], seed: int) -> list[Term]:
    """Tries each logarithm, and then a coefficient for each alternative, and keeps what fits better."""
    logged = {(term.source, term.attribute): term for term in logarithms}
    numbers = [term for term in terms if term.kind == "attribute"]
    swaps = {
        term: replace(term, log=True, mean=other.mean, centre=other.mean, scale=other.scale)
        for term in numbers
        if (other := logged.get((term.source, term.attribute)))
    }
    if len(numbers) > MOST_TRIALS:
        return [swaps.get(term, term) for term in terms]
    # Money is worth the same whatever it is spent on, so a price keeps one coefficient.
    divisible = [
        term.attribute
        for term in numbers
        if term.source == "offers"
        and not term.group
        and not is_price(term.attribute)
        and len(survey.labelled) > 1
    ]
    if not swaps and not divisible:
        return terms
    sample = _part_of(survey.sample, TRIAL_CELLS / min(len(terms), MOST_UNSHRUNK), seed)

    def fit(terms: list[Term], start: Mapping[str, float]) -> tuple[dict[str, float], float]:
        likelihood = PlainLikelihood(sample, terms)
        likelihood.tolerance = 1e-2
        found = likelihood.maximise(np.array([start.get(term.name, 0.0) for term in terms]))
        return dict(zip((term.name for term in terms), found.parameters, strict=True)), found.log_likelihood

    values, best = fit(terms, {})
    for plain, logarithm in swaps.items():
        trial = [logarithm if term == plain else term for term in terms]
        if (found := fit(trial, values))[1] > best + 2:
            terms, (values, best) = trial, found
    for name in divisible:
        place = next(
            place for place, term in enumerate(terms) if (term.kind, term.attribute) == ("attribute", name)
        )
        term, value = terms[place], values[terms[place].name]
        if not value or len(parts := _by_alternative(term, sample, survey.labelled)) < 2:
            continue
        trial = [*terms[:place], *parts, *terms[place + 1 :]]
        found = fit(trial, values | {part.name: value for part in parts})
        agrees = all(found[0][part.name] * value > 0 for part in parts)
        if (
            agrees and 2 * (found[1] - best) > (len(parts) - 1) * np.log(sample.count) + 4
        ):  # BIC, with a margin
            sign = int(np.sign(value * term.unit))  # which then holds in every draw and refit
            values, best = found[0] | {part.name: abs(found[0][part.name]) for part in parts}, found[1]
            terms = [*terms[:place], *(replace(part, sign=sign) for part in parts), *terms[place + 1 :]]
    return terms


def _by_alternative(term: Term, sample: Sample, labelled: list[str]) -> list[Term]:
    """A term for each item in which the number varies. The first such item shares its own with the rest."""
    values = pd.Series(sample.numbers(term.source, term.attribute)).groupby(sample.among(labelled))
    varied = (values.min() < values.max()) & (values.count() >= LABEL_SHOWINGS)
    own = tuple(item for place, item in enumerate(labelled, 1) if varied.get(place, False))
    owner, own = (own[0], own[1:]) if own and not varied.get(0, False) else (None, own)
    return [replace(term, besides=own, owner=owner), *(replace(term, item=item) for item in own)]


def _constants(items: Sequence[str], can_decline: bool) -> list[Term]:
    terms = [Term("constant", "items", ID, item) for item in items]
    return terms + [Term("constant", "people", declining=True)] * can_decline


def _traits(terms: Sequence[Term], places: Sequence[str | None]) -> list[Term]:
    """A place is an item, or None for declining."""
    terms = [term for term in terms if term.kind != "missing"]
    return [
        replace(term, kind="trait", item=item, declining=item is None) for term in terms for item in places
    ]


def _levels(source: Source, name: str, columns: Columns) -> Iterator[Term]:
    """A few levels are compared with the commonest. Many are each shrunk toward the rest."""
    levels = [level for level in columns.categories[name] if level != POOL]
    if len(levels) <= FEW_LEVELS and name not in columns.pooled:
        yield from (Term("level", source, name, level, base=levels[0]) for level in levels[1:])
    else:
        yield from (Term("level", source, name, level, group=f"levels of {name}") for level in levels)


def _varies(cells: pd.Series, slate: np.ndarray) -> bool:
    is_number = pd.api.types.is_float_dtype(cells)
    values = cells.fillna(np.inf).to_numpy() if is_number else pd.factorize(cells)[0]
    return bool(((values[1:] != values[:-1]) & (slate[1:] == slate[:-1])).any())


def _part_of(sample: Sample, options: float, seed: int) -> Sample:
    """Random slates with about this many options, if the sample has more."""
    count = max(int(sample.count * options / len(sample)), FEWEST_SURVEYED)
    if count >= sample.count:
        return sample
    return Sample(
        sample.choices[np.sort(generator(seed, "survey").choice(sample.count, count, replace=False))]
    )
