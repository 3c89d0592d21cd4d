import json
import re
import subprocess

from tests.docs.pages import ROOT, blocks
from tests.docs.reader import Reader


def test_the_one_command_runs_what_the_readme_spells_out():
    made = subprocess.run(
        ["make", "--dry-run", "first-report"], cwd=ROOT, capture_output=True, text=True
    ).stdout
    made = made.replace(".venv/bin/", "").replace("build/first-report/", "").replace(" --overwrite", "")
    [spelt] = [block.text for block in blocks("README.md") if block.heading == "Run"]
    assert re.findall("(?m)^grail.*", made) == re.findall("(?m)^(grail.*?) +#", spelt) != []


def test_the_readme_gives_a_report_as_written(tmp_path):
    """Its Install section has made the environment that this runs in."""
    printed = Reader(tmp_path).follow(block for block in blocks("README.md") if block.heading != "Install")
    verdict = json.loads((tmp_path / "run/results.json").read_text())["choices"]["verdict"]
    assert verdict["headline"].startswith("auto beats") and verdict["headline"] in printed
    assert (tmp_path / "run/report.html").is_file()
