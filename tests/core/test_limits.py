import re
import subprocess
import sys
from pathlib import Path

import pytest
import tomli_w

from grail.core import limits
from grail.core.errors import InputError
from grail.jobs.personas import check_counts
from grail.studies.design import Design
from grail.studies.study import Study
from grail.studies.templates import fill

UNITS = {None: 1, "MiB": 2**20, "GiB": 2**30}
# The cap is what the process holds once its libraries are loaded, and 256 MiB.
READER = """
import resource, sys, psutil
from grail.core.errors import InputError
from grail.studies.study import Study
from grail.personas.bank import read_bank
from grail.personas.interview import read_interview
from grail.simulation.scenario import read_scenarios

readers = {"study": Study.read, "scenario": read_scenarios, "bank": read_bank, "interview": read_interview}
resource.setrlimit(resource.RLIMIT_AS, (psutil.Process().memory_info().vms + 2**28,) * 2)
resource.setrlimit(resource.RLIMIT_CPU, (120, 120))
for path in sys.argv[1:]:
    try:
        readers[path.rpartition(".")[2]](path)
        print("read")
    except (InputError, MemoryError) as error:
        print(repr(error))
"""


def study(factors=0, levels=2, questions=1, assignment="within", **more):
    names = [f"f{number}" for number in range(factors)]
    return {
        "title": "Large",
        "instructions": " ".join(f"{{{name}}}" for name in names),
        "factors": {name: {"assignment": assignment, "levels": list(range(levels))} for name in names},
        "questions": [{"name": f"q{n}", "text": "Well?", "min": 0, "max": 10} for n in range(questions)],
    } | more


def persona(more):
    return '{"persona_id": "a", "backstory": "Hello.", ' + more + "}"


LONG_LEVEL = {"f0": {"assignment": "within", "levels": {"a": "x" * 90_000, "b": "y"}}}
TRAITS = {f"t{number}": "a" for number in range(101)}
TOO_MUCH = {  # a number stands for a file of that many bytes
    "size.study": (2**33, "more than 2,000,000 characters"),
    "lists.study": ("a = " + "[" * 500_000, "more than 32 deep"),
    "few-lists.study": ("a = " + "[" * 40 + "]" * 40, "more than 32 deep"),
    "key.study": ("a" + ".a" * 500_000 + " = 1", "more than 32 deep"),
    "quoted-key.study": ("[a" + ' . \'a\'."\\""' * 100_000 + "]", "more than 32 deep"),
    "digits.study": ("year = " + "9" * 500_000, "64 bits"),
    "hex.study": ("year = 0x" + "f" * 500_000, "64 bits"),
    "text.study": (study(title="x" * 100_001), "more than 100,000 characters"),
    "filled.study": (study(instructions="{f0}" * 20_000) | {"factors": LONG_LEVEL}, "once it is filled in"),
    "factors.study": (study(factors=200, levels=10), "more than 1,024 conditions"),
    "groups.study": (study(traits={f"t{n}": ["a", "b"] for n in range(99)}), "more than 10,000 cells"),
    "traits.study": (study(traits=TRAITS), "at most 100 items"),
    "questions.study": (study(questions=1001), "at most 1000 items"),
    "paraphrases.study": (study(paraphrases=["Hello."] * 51), "at most 50 items"),
    "answers.study": (study(1, 1000, 2, paraphrases=["{f0}"] * 50), "more than 50,000 answers"),
    "prompts.study": (study(1, 1000, instructions="{f0}" + "x" * 60_000), "characters of prompts"),
    "people.study": (study(party_counts={"Democrat": 10**12}), "equal to 100000"),
    "many.scenario": ("[[scenario]]\n" * 10_000, "more than 100 scenarios"),
    "size.scenario": ({"size": 10**9}, "equal to 10000"),
    "horizon.scenario": ({"horizon": 10**9}, "equal to 1000"),
    "candidates.scenario": ({"candidates": 10**9}, "equal to 100000"),
    "shown.scenario": ({"size": 30, "horizon": 1000, "scenario": [{}, {}]}, "more than 50,000 items"),
    "rules.scenario": ({"filter": [{"attribute": "a", "min": 1}] * 101}, "at most 100 items"),
    "questions.interview": ({"questions": ["Why?"] * 201}, "at most 200 items"),
    "size.bank": (2**33, "larger than 2 GiB"),
    "line.bank": (2**30, "line 1 is longer than 4 MiB"),
    "lists.bank": (persona('"a": ' + "[" * 500_000), "more than 32 deep"),
    "few-lists.bank": (persona('"a": ' + "[" * 40 + "]" * 40), "more than 32 deep"),
    "text.bank": (persona(f'"a": "{"x" * 100_001}"'), "more than 100,000 characters"),
    "traits.bank": (persona(f'"traits": {TRAITS}'.replace("'", '"')), "more than 100 traits"),
}


@pytest.fixture(scope="module")
def said(tmp_path_factory):
    folder = tmp_path_factory.mktemp("large")
    for name, (content, _) in TOO_MUCH.items():
        with (folder / name).open("w") as file:
            if isinstance(content, int):
                file.truncate(content)
            else:
                file.write(content if isinstance(content, str) else tomli_w.dumps(content))
    done = subprocess.run(
        [sys.executable, "-c", READER, *(folder / name for name in TOO_MUCH)], capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    return dict(zip(TOO_MUCH, done.stdout.splitlines(), strict=True))


@pytest.mark.parametrize("name", TOO_MUCH)
def test_a_file_past_a_limit_is_refused_under_a_cap_on_memory(said, name):
    assert re.search(f"{name}.*{TOO_MUCH[name][1]}", said[name])
    assert len(said[name]) < 500


def test_a_study_at_the_limits_is_read():
    assert len(Study.parse(study(factors=10, questions=9), "own").conditions("within")) == 1024
    assert len(Study.parse(study(1, 10, 200, paraphrases=["{f0}"] * 24), "own").questions) == 200


def test_a_persons_long_answer_cannot_multiply_a_text():
    with pytest.raises(InputError, match="once it is filled in"):
        fill("{job}" * 200, {"job": "x" * 1000})


def test_people_are_counted_before_their_decisions_are_made():
    design = Design({"own": Study.parse(study(factors=10), "own")}, ["qa"])
    design.check_size([4000])
    with pytest.raises(InputError, match="10,240,000 decisions"):
        design.check_size([10_000])
    with pytest.raises(InputError, match="at most 1,000,000"):
        check_counts(10**12, 200, 8)


def test_the_page_gives_every_limit_as_it_is():
    page = (Path(__file__).parents[2] / "docs/reference/limits.md").read_text()
    rows = re.finditer(r"\| ([\d,]+)(?: ([MG]iB))? \| `([A-Z_]+)` \|", page)
    stated = {row[3]: int(row[1].replace(",", "")) * UNITS[row[2]] for row in rows}
    assert stated == {name: value for name, value in vars(limits).items() if name.isupper()}
