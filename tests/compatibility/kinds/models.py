"""The respondents that need PyTorch or trees, and a model of a log with times, which has running counts."""

from pathlib import Path

from grail import api
from grail.examples.survey import example_survey
from tests.cheap_models import STAGES
from tests.news_world import news_world
from tests.worlds import save

NETWORK = {"width": 4, "most_passes": 3}
RESPONDENTS = {"auto": {"network": NETWORK}, "network": NETWORK, "trees": {}}
QUESTIONS = 3


def write():
    for name, settings in RESPONDENTS.items():
        api.train(_survey(0, 120), f"respondents/{name}", respondent=name, respondents={name: settings})
    save(_survey(1, 4), Path("survey"))
    events = news_world(people=40, slates=240, articles=24, days=1, size=3)[0]["events"]
    is_late = events["step"].isin(events["step"].drop_duplicates().nlargest(4))
    api.train(events[~is_late], "timed", policy="logit", **STAGES | {"refits": 0})
    save({"events": events[is_late]}, Path("later"))


def answers(folder):
    tables = {
        f"answers-{name}": api.predict(folder / "respondents" / name, folder / "survey")
        for name in RESPONDENTS
    }
    timed = folder / "timed", folder / "later"
    return tables | {what: api.predict(*timed, what=what) for what in ("choices", "slates")}


def _survey(seed, people):
    data = example_survey(seed, people).data
    kept = data["questions"]["question"][:QUESTIONS]
    return data | {name: data[name][data[name]["question"].isin(kept)] for name in ("questions", "answers")}
