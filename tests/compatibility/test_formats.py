"""The manual's table of format versions agrees with the source, and with the stored fixtures."""

import json
import re
from collections import defaultdict
from pathlib import Path

import pytest

from tests.compatibility.store import STORED, release_of

ROOT = Path(__file__).parents[2]
CONSTANTS = (
    r"(?m)^(?:\w+, )?([A-Z_]*FORMAT[A-Z_]*)(?:: \w+)? = (?:\S+, )?(\d+)\b",
    r'(?m)^(\w+) = \("format_version", b"(\d+)"\)',
)
VERSION = ("format_version",)
# Each stored thing: the constant that has its version, its fixtures, and the keys to the version in those.
THINGS = {
    "Results": ("jobs/job.py FORMAT_VERSION", "results.json", VERSION),
    "Model": ("jobs/model.py FORMAT_VERSION", "model.json", VERSION),
    "Policy": ("policies/registry.py FORMAT_VERSION", "policy.json", VERSION),
    "Discriminator": ("discriminator/storage.py FORMAT_VERSION", "discriminator.json", VERSION),
    "Retriever": ("retrieval/learned.py FORMAT_VERSION", "retriever.json", VERSION),
    "Outcome predictor": ("outcomes/predictor.py FORMAT_VERSION", "predictor.json", VERSION),
    "Running counts": ("logs/running_counts.py FORMAT_VERSION", "running-counts/counts.json", VERSION),
    "Respondent": ("respondents/model.py FORMAT_VERSION", "respondent.json", VERSION),
    "Prompts": ("lm/render.py PROMPT_FORMAT", "language.json", ("prompt_format",)),
    "Transcripts": (
        "respondents/transcripts.py TRANSCRIPT_FORMAT",
        "respondent/language.json",
        ("training", "transcript_format"),
    ),
    "Persona bank": ("personas/bank.py FORMAT_VERSION", "personas.jsonl", VERSION),
    "Import record": ("importers/conversion.py FORMAT_VERSION", "import.json", VERSION),
    "Cached reply": ("lm/endpoint.py CACHE_FORMAT", "cache/??/*.json", VERSION),
    "Server's model": ("core/pretrained.py SIGHTING_FORMAT", "servers/*/*.json", VERSION),
    "Store": ("storage/store.py FORMAT_VERSION", "store.json", VERSION),
    "Uploaded data set": ("logs/dataset.py FORMAT_VERSION", "dataset.json", VERSION),
    "Uploaded file": ("storage/store.py FORMAT_VERSION", "file.json", VERSION),
    "Deployment": ("storage/damage.py FORMAT_VERSION", "names/*.json", VERSION),
    "Deployment history": ("storage/damage.py FORMAT_VERSION", "history/*/*.json", VERSION),
    "Pinned revision": ("storage/damage.py FORMAT_VERSION", "pins/*.json", VERSION),
    "Job": ("storage/store.py SPEC_FORMAT_VERSION", "order.json", VERSION),
    "Job status": ("storage/damage.py FORMAT_VERSION", "statuses/*.json", VERSION),
    "Job usage": ("storage/damage.py FORMAT_VERSION", "usage/*.json", VERSION),
    "Training state": ("storage/store.py FORMAT_VERSION", "plan.json", VERSION),
    "Kafka record": ("bus/producer.py HEADER", "kafka.json", ("scored", "headers", *VERSION)),
}


@pytest.fixture(scope="module")
def in_source():
    """The value of each constant that is a version."""
    found = {}
    for path in [*ROOT.glob("shared/grail/**/*.py"), *ROOT.glob("services/grail_services/**/*.py")]:
        text = path.read_text()
        assert not re.search(r'"format_version": \d+[,}]', text), f"{path} needs a constant for its version."
        for name, version in (one for pattern in CONSTANTS for one in re.findall(pattern, text)):
            found[f"{path.parent.name}/{path.name} {name}"] = int(version)
    return found


@pytest.fixture(scope="module")
def listed():
    """For each thing on the page, the release that first wrote each version."""
    page, things, thing = (ROOT / "docs/compatibility.md").read_text(), defaultdict(dict), None
    for name, version, release in re.findall(r"(?m)^\|([^|]*)\|[^|]*\| (\d+) \| (\S+) \|", page):
        thing = name.strip() or thing
        things[thing][int(version)] = release
    return things


def test_the_page_lists_every_version_of_every_format_in_the_source(in_source, listed):
    assert set(in_source) == {constant for constant, _, _ in THINGS.values()}
    versions = {thing: list(range(1, in_source[constant] + 1)) for thing, (constant, _, _) in THINGS.items()}
    assert {thing: list(releases) for thing, releases in listed.items()} == versions


@pytest.mark.parametrize("thing", THINGS)
def test_each_listed_version_has_a_fixture_from_the_release_that_first_wrote_it(listed, thing):
    (_, files, keys), first = THINGS[thing], {}
    for folder in sorted(STORED.iterdir()):
        for path in folder.rglob(files):
            stored = json.JSONDecoder().raw_decode(path.read_text())[0]
            for key in keys:
                stored = stored.get(key, 1) if thing == "Prompts" else stored[key]
            first.setdefault(int(stored), release_of(folder))
    assert first == listed[thing], "See 'Changing an interface or a format' in compatibility.md."
