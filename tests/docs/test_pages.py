"""What can be checked of every page without running it."""

import ast
import re
import shlex
import shutil
import tomllib
from urllib.parse import urlsplit

import pytest
import yaml

from grail.core.errors import InputError
from grail.examples.scenarios import load_scenarios
from grail.examples.studies import built_in_studies, load_study
from grail.jobs.config import Config
from grail.lm.settings import model_settings
from grail.logs.description import Description
from grail.personas.categories import read_mapped_pool
from grail.personas.interview import read_interview
from grail.personas.population import read_population
from grail.studies.groups.strategies import StrategyFile
from grail_services.settings import Cluster
from tests.docs.pages import PAGES, ROOT, anchors, blocks, spans
from tools import command_reference

COMMANDS = command_reference.commands()
TOML_READERS = {
    "dataset.toml": lambda path: Description.parse(tomllib.loads(path.read_text()), path.name),
    "--config": Config.layered,
    "--config with --model": lambda path: Config.layered(path, model="any"),
    "--scenario": load_scenarios,
    "--interview": read_interview,
    "--shares": lambda path: read_population(read_interview(), None, path, None),
    "--model": model_settings,
    "--cluster": lambda path: Cluster.layered([path]),
    "a study": load_study,
    "--strategies": StrategyFile.read,
    "--mapping": lambda path: read_mapped_pool(pool_for(path), path),
}
each_page = pytest.mark.parametrize("page", PAGES)


def pool_for(mapping):
    sections = tomllib.loads(mapping.read_text()).values()
    mapped = [one for one in sections if isinstance(one, dict) and "column" in one]
    if not mapped:
        raise InputError("It maps no column.")
    row = {one.pop("column"): next(iter(one), "p1") for one in mapped}
    (pool := mapping.with_name("pool.csv")).write_text(f"{','.join(row)}\n{','.join(row.values())}\n")
    return pool


def shell_lines(page):
    scripts = (block.text.replace("\\\n", " ") for block in blocks(page) if block.language == "sh")
    return [line for script in scripts for line in script.splitlines()]


def code_spans(page):
    return [span.content for span in spans(page) if span.type == "code_inline"]


def split_command(line):
    """The command that a line calls, and its arguments."""
    words = shlex.split(re.split(r" (?:\||>|&&?)(?: |$)", line)[0], comments=True)
    for count in range(len(words), 1, -1):
        if (name := " ".join(words[:count])) in COMMANDS:
            return COMMANDS[name], words[count:]
    return None, words[1:]


def parse(line):
    command, arguments = split_command(line)
    if command:
        command.make_context("grail", arguments)
    else:
        assert set(arguments[:1]) <= command_reference.root_flags(), f"No such command: {line}"


@each_page
def test_each_command_parses(page):
    for line in shell_lines(page):
        if line.startswith("grail "):
            parse(line)


@pytest.mark.parametrize(
    "line", ["grail walk d", "grail run d", "grail run d --out o --fast", "grail run d --out o --folds many"]
)
def test_a_wrong_command_would_not(line):
    with pytest.raises(Exception, match=r"No such|Missing|valid integer"):
        parse(line)


@each_page
def test_the_commands_flags_and_targets_that_the_text_names_exist(page):
    targets = re.findall(r"^([a-z-]+):", (ROOT / "Makefile").read_text(), re.MULTILINE)
    for text in (*code_spans(page), *shell_lines(page)):
        if made := re.match(r"make ([a-z-]+)", text):
            assert made[1] in targets, text
        if re.match(r"grail [a-z]", text):
            command, arguments = split_command(text)
            if not command:  # a group of commands, perhaps with placeholders
                group = re.match(r"[a-z ]+", text)[0].strip()
                assert any(name.startswith(f"{group} ") for name in COMMANDS), text
                continue
            assert {word for word in arguments if word.startswith("--")} <= {"--help", *spellings(command)}, (
                text
            )


@each_page
def test_the_paths_that_the_text_names_exist(page):
    words = (word for text in (*code_spans(page), *shell_lines(page)) for word in text.split())
    paths = [word for word in words if re.fullmatch(r"(tests|tools|shared|services)/[\w./-]+", word)]
    assert [path for path in paths if not (ROOT / path).exists()] == []


@each_page
def test_each_example_file_loads(page, tmp_path):
    shutil.copy(built_in_studies()["blood-appeals"].with_suffix(".csv"), tmp_path)
    for block in blocks(page):
        if block.language == "python":
            ast.parse(block.text)
        if block.language == "toml":
            (path := tmp_path / "example.toml").write_text(block.text, encoding="utf-8")
            refusals = [
                f"{name}: {why}" for name, read in TOML_READERS.items() if (why := refusal(read, path))
            ]
            assert len(refusals) < len(TOML_READERS), "\n".join([block.text, *refusals])


def refusal(read, path):
    try:
        read(path)
    except InputError as error:
        return error
    return None


@each_page
def test_each_link_leads_somewhere(page):
    for place, path, anchor in links(page):
        assert path.exists() and path.is_relative_to(ROOT), place
        assert not anchor or anchor in anchors(path), place


def links(page):
    places = [span.attrs.get("href") or span.attrs.get("src") for span in spans(page)]
    for place in (place for place in places if place and not urlsplit(place).scheme):
        name, _, anchor = place.partition("#")
        yield place, ((ROOT / page).parent / name).resolve() if name else ROOT / page, anchor


def test_the_readme_leads_to_the_index_and_the_index_to_every_page():
    listed = {path for _, path, _ in links("docs/README.md")} | {index := ROOT / "docs/README.md"}
    assert index in {path for _, path, _ in links("README.md")}
    assert listed == {*ROOT.glob("docs/**/*.md")}


def spellings(command):
    return {
        name for one in command_reference.parameters(command) for name in command_reference.spellings(one)
    }


def test_the_reference_has_every_command_and_flag_and_no_other():
    text = command_reference.PAGE.read_text(encoding="utf-8").partition(command_reference.HEADING)[2]
    named = {}
    for section in text.split("\n### ")[1:]:
        title, *lines = section.splitlines()
        places = [
            line.split(" | ")[0] if line[0] == "|" else line for line in lines if line[:3] in ("| `", "[Sh")
        ]
        named[title] = set(re.findall(r"--[a-z-]+|(?<=`)[A-Z]+|(?<=`\[)[A-Z]+", " ".join(places)))
    assert named.pop("Shared flags") <= set().union(*named.values())
    real = {words: spellings(command) for words, command in COMMANDS.items()}
    assert named == real, "Run: python -m tools.command_reference"


def test_the_citation_is_of_this_version():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    assert yaml.safe_load((ROOT / "CITATION.cff").read_text())["version"] == project["version"]
