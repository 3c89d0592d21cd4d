"""Users' text stays text wherever it goes, and results show in a notebook."""

import base64
import csv
import html
import io
import json
import re
from xml.etree import ElementTree

import pandas as pd
import pytest

from grail import api
from grail.core.errors import InputError
from grail.logs.reading import load
from grail.logs.tables import csv_bytes, read_table
from grail.report.page import Mark, intervals
from tests import awkward
from tests.awkward import FORMULA, IDS, LEVELS, REPORTS, SCRIPT, TITLE, made
from tests.lm.doubles import Scripted

SHOWN = TITLE.replace("\x1b", "\\x1b")


def written(command, name):
    getattr(made, command)
    return (made.folder / command / name).read_text(encoding="utf-8")


def lettering(address):
    """Parsing fails as a browser would, if the picture is not well formed."""
    picture = ElementTree.fromstring(base64.b64decode(address.partition(",")[2]))
    return [text.text for text in picture.iterfind(".//{*}text")]


def as_text(source):
    return pd.read_csv(source, dtype=str, keep_default_na=False)


@pytest.mark.parametrize("command", REPORTS)
def test_a_title_is_text_in_a_report(command):
    page = written(command, "report.html")
    assert "<script" not in page and "\x1b" not in page
    assert SHOWN in html.unescape(re.search("<h1>(.*)</h1>", page)[1])


@pytest.mark.parametrize("command", ["run", "simulate", "game"])
def test_a_name_is_text_in_a_plot(command):
    addresses = re.findall(r'"(data:image/svg[^"]+)"', written(command, "report.html"))
    assert any("_$5 or $6\\x07" in text for address in addresses for text in lettering(address))


def test_long_names_that_differ_at_the_end_keep_a_row_each():
    estimate = {"value": 1, "low": 0, "high": 2}
    picture = intervals(
        [Mark("Strongly agrees that " * 9 + end, estimate) for end in ("it is", "it is not")], ""
    )
    for address in picture:
        assert len([text for text in lettering(address) if text.endswith(("it is", "it is not"))]) == 2


def test_a_name_is_text_in_latex():
    source = written("compare", "tables.tex")
    escaped = r"\$5 \& \$x\_1\textasciicircum{}\$ \{\{ 7 * 7 \}\} \textbackslash{}input\{secret\} 100\% "
    assert escaped in source and not re.search(r"[\x00-\x09\x0b-\x1f<>^]", source)
    ours = "usepackage begin end centering scriptsize caption toprule midrule bottomrule multicolumn emph"
    assert {name for name in re.findall(r"\\([a-z]+)", source) if not name.startswith("text")} == {
        *ours.split()
    }


@pytest.mark.parametrize("kind", ["str", "object", "category"])
def test_no_cell_or_header_starts_a_formula(kind):
    formulas = [FORMULA, "+1+1", "-1+A2", "@SUM(1)", "\t=1", "\r=1", " =1"]
    harmless = ["-1.5", "+3", "-1e-05", "a=b", "one\r=two", "one\n=two"]
    table = pd.DataFrame({"=name": pd.Series([*formulas, *harmless], dtype=kind), 7: -0.5})
    header, *rows = csv.reader(io.StringIO(csv_bytes(table).decode(), newline=""))
    assert header == ["'=name", "7"]
    assert rows == [[cell, "-0.5"] for cell in [*(f"'{formula}" for formula in formulas), *harmless]]


def test_an_id_that_is_a_formula_is_kept_with_a_warning(caplog):
    assert as_text(io.BytesIO(csv_bytes(pd.DataFrame({"item_id": IDS}))))["item_id"].tolist() == IDS
    assert not caplog.text
    assert as_text(io.BytesIO(csv_bytes(pd.DataFrame({"item_id": [FORMULA]}))))["item_id"].item() == FORMULA
    assert "would run as a formula" in caplog.text


def test_every_csv_keeps_its_ids_and_holds_no_formula(tmp_path):
    data = awkward.log()
    for what in ("choices", "slates", "outcomes"):
        api.predict(made.model, data, tmp_path / f"{what}.csv", what=what, size=20)
    api.effects(data, tmp_path / "effects.csv")
    api.match_personas(awkward.pool(), awkward.bank(tmp_path / "bank"), out=tmp_path / "pairs.csv")
    wide = awkward.pool().assign(choice="a", price_a=1, price_b=2, motto=FORMULA)
    api.import_wide(wide, tmp_path / "imported", options=["a", "b"])
    assert made.game and made.compare
    paths = [*tmp_path.rglob("*.csv"), *made.folder.rglob("*.csv")]
    columns = 0
    for path in paths:
        table = as_text(path)
        ids = table.filter(["person_id", "source_id", "persona_id", *["item_id"] * (path.parent == tmp_path)])
        for name in ids:
            assert set(IDS) <= set(ids[name]), (path, name)
            assert read_table(path, "", [name]).cells[name].tolist() == ids[name].tolist()
            columns += 1
        cells = pd.Series(table.drop(columns=ids.columns).to_numpy().ravel(), dtype="str")
        assert pd.to_numeric(cells[cells.str.match("[-+=@]")], errors="coerce").notna().all(), path
    assert columns == 15
    assert set(load(tmp_path / "imported").person_ids) == set(IDS)
    assert f"'{FORMULA}" in as_text(tmp_path / "effects.csv")[["treatment", "reference"]].to_numpy()


def test_a_backstory_and_a_trait_are_no_template_in_a_prompt(tmp_path):
    backstory, party = "I say {partner}, {{ 7 * 7 }}, %s and \\1.", "{partner} \\g<0>"
    study = awkward.study(tmp_path / "study.toml")
    study.write_text(study.read_text().replace('"Democrat"', json.dumps(party)))
    bank = awkward.bank(tmp_path / "bank", backstory)
    bank.write_text(bank.read_text().replace('"Democrat"', json.dumps(party)))
    pool = awkward.pool().replace("Democrat", party)
    with awkward.scripted(Scripted()) as model:
        api.play_game(study, model="any", out=tmp_path / "out", pool=pool, personas=bank)
    assert all(backstory in prompt for prompt in model.scored)
    assert any(f"You meet {party}." in prompt for prompt in model.scored)


def test_an_escape_sequence_does_not_reach_the_terminal(grail, tmp_path, monkeypatch):
    monkeypatch.setenv("PYTHONIOENCODING", "ascii")
    pool = awkward.pool().replace("Democrat", "Zoë\x1b[2J")
    (tmp_path / "pool.csv").write_text(pool.to_csv(index=False), encoding="utf-8")
    bank = awkward.bank(tmp_path / "bank")
    bank.write_text(bank.read_text().replace('"Democrat"', json.dumps("Zoë\x1b[2J")))
    printed = grail("personas", "match", tmp_path / "pool.csv", bank, "--out", tmp_path / "pairs.csv")
    assert "Zo\\xeb\\x1b[2J" in printed.stdout
    refused = grail("personas", "match", tmp_path / "pool.csv", "\x1b[2J", "--out", tmp_path / "more.csv")
    assert "\\x1b[2J" in refused.stderr and "\x1b" not in refused.stderr + printed.stdout + printed.stderr


def generated(tmp_path, **options):
    with awkward.scripted():
        return api.generate_personas(model=SCRIPT, count=1, out=tmp_path / "bank", **options)


RESULTS = {name: lambda _, name=name: getattr(made, name) for name in [*REPORTS, "model"]} | {
    "power": lambda _: made.game and api.sample_size(made.folder / "game", effect=0.5),
    "audit": lambda _: api.audit(awkward.log()),
    "import": lambda folder: api.import_wide(
        awkward.pool().assign(choice="a", price_a=1, price_b=2), folder, options=["a", "b"]
    ),
    "match": lambda folder: api.match_personas(awkward.pool(), awkward.bank(folder / "bank")),
    "generate": generated,
    "dry run": lambda folder: generated(folder, dry_run=True),
}


@pytest.mark.parametrize("name", RESULTS)
def test_a_result_shows_in_a_notebook_and_gives_tables(name, tmp_path):
    result = RESULTS[name](tmp_path)
    shown = result._repr_html_()
    assert "<script" not in shown and "\x1b" not in shown + repr(result)
    assert len(repr(result)) < 400 and "\n" not in repr(result)
    assert shown.count("<table") == len(result.tables) and len(shown) < 40_000
    assert result.to_frame().equals(result.to_frame(result.tables[0]))
    assert all(len(result.to_frame(table)) for table in result.tables)
    with pytest.raises(InputError, match=f"Use one of: {result.tables[0]}"):
        result.to_frame("nothing")


def test_the_tables_hold_the_figures_of_the_stored_results():
    stored = {command: json.loads(written(command, "results.json")) for command in REPORTS}
    assert stored["run"]["choices"] == made.run["choices"]
    choices = made.run.to_frame().set_index(["policy", "measure"])
    assert (
        choices.loc["logit", "log_loss"].to_dict()
        == stored["run"]["choices"]["policies"]["logit"]["log_loss"]
    )
    [difference] = made.simulate.to_frame("differences").query("measure == 'outcome'")["value"]
    assert difference == stored["simulate"]["differences"][0]["outcome"]["value"]
    cells = made.game.to_frame().query("question == 'gift'")
    assert cells["value"].tolist() == [cell["value"] for cell in stored["game"]["questions"]["gift"]["cells"]]
    assert LEVELS[1] in cells["partner"].tolist()
    assert html.escape(SCRIPT) in made.game._repr_html_()


def test_an_overridden_audit_takes_the_headline():
    doubtful = type(made.run)(made.run | {"audit": made.run["audit"] | {"overridden": True}})
    assert "cannot be trusted" in repr(doubtful) and "cannot be trusted" not in repr(made.run)
