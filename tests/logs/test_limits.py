"""Each file here is small on disk, and would fill the memory or take hours if it were read."""

import json
import subprocess
import sys
import zipfile

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pyreadstat
import pytest

from grail.core import limits
from grail.logs.reading import load
from tests.logs.saving import workbook

MEMORY_CAP = 2**29
READ_EACH = f"""
import json, pathlib, resource, sys
resource.setrlimit(resource.RLIMIT_DATA, (8 * {MEMORY_CAP}, 8 * {MEMORY_CAP}))  # reserved, more than used
from grail.core.errors import InputError
from grail.logs.reading import load
messages = {{}}
for folder in pathlib.Path(sys.argv[1]).iterdir():
    try:
        load(folder)
    except InputError as error:
        messages[folder.name] = str(error)
peak = next(int(line.split()[1]) for line in open("/proc/self/status") if line.startswith("VmHWM")) * 1024
print(json.dumps([messages, peak]))
"""


def sparse(path, size):
    with path.open("wb") as file:
        file.write(b"person_id\n")
        file.truncate(size)


def with_sheet(path, *parts):
    plain = workbook(path.with_name("plain.xlsx"), Sheet=[["person_id"]])
    with zipfile.ZipFile(plain) as source, zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        for name in source.namelist():
            with archive.open(name, "w") as file:
                if name.endswith("sheet1.xml"):
                    before, _, after = source.read(name).partition(b"</sheetData>")
                    file.writelines([before, *parts, b"</sheetData>", after])
                else:
                    file.write(source.read(name))
    plain.unlink()


def repeated_text(path):
    text = pa.DictionaryArray.from_arrays(np.zeros(100_000, dtype=np.int32), ["x" * 900_000])
    pq.write_table(pa.table({"person_id": text}), path, store_schema=False)


def promising(rows):
    def write(path):
        pyreadstat.write_sav(pd.DataFrame({"person_id": [1]}), path, compress=True)
        content = bytearray(path.read_bytes())
        content[80:84] = rows.to_bytes(4, "little", signed=True)  # the header's count of cases
        path.write_bytes(content)

    return write


def slate(size):
    return "person_id,step,item_id,chosen\n" + "".join(f"p,1,i{n},{int(n == 0)}\n" for n in range(size))


def header(width):
    return ",".join(["person_id", *(f"c{number}" for number in range(width - 1))]) + "\n"


def text(content):
    return lambda path: path.write_text(content())


LONG = "x" * (limits.MOST_CELL_CHARACTERS + 1)
CASES = {
    "huge file": ("people.csv", lambda path: sparse(path, limits.MOST_TABLE_BYTES + 1), "more than 8 GiB"),
    "huge list": (
        "people.json",
        lambda path: sparse(path, limits.MOST_DOCUMENT_BYTES + 1),
        "more than 1 GiB",
    ),
    "endless line": ("people.csv", lambda path: sparse(path, 2**32), "line 2, is longer than the limit"),
    "endless record": ("people.jsonl", lambda path: sparse(path, 2**32), "line 2, is longer than the limit"),
    "long cell": ("people.csv", text(lambda: f"person_id,a\n1,{LONG}\n"), "row 2, column 'a': the text is"),
    "open quote": ("people.csv", text(lambda: 'person_id\n"' + f"{LONG}\n" * 9), "row 2: a cell is longer"),
    "long field": ("people.jsonl", text(lambda: json.dumps({"person_id": LONG})), "the text is longer"),
    "columns": ("people.csv", text(lambda: header(limits.MOST_COLUMNS + 1)), "20,001 columns"),
    "short rows": ("people.csv", text(lambda: header(10_000) + "1\n" * 10**6), "500,000,000 cells"),
    "own keys": (
        "people.jsonl",
        text(lambda: "".join(f'{{"a{n}": 1, "b{n}": 1}}\n' for n in range(20_000))),
        "40,000 columns",
    ),
    "deep": ("people.jsonl", text(lambda: f'{{"person_id": {"[" * 40}{"]" * 40}}}'), "nested deeper"),
    "bottomless": ("people.json", text(lambda: "[" * 10**6), "nested deeper"),
    "zip bomb": (
        "people.xlsx",
        lambda path: with_sheet(path, *[b"<row/>" * 2**20] * 5),
        "100 times its size",
    ),
    "far row": ("people.xlsx", lambda path: with_sheet(path, b'<row r="9999999999"/>'), "1,048,576 rows"),
    "repeated text": ("people.parquet", repeated_text, "unpacked, holds more than 8 GiB"),
    "promised rows": ("people.zsav", promising(10**9), "500,000,000 cells"),
    "untold rows": ("people.zsav", promising(-1), "does not say how many rows"),
    "slate": ("events.csv", text(lambda: slate(limits.MOST_SLATE_OPTIONS + 1)), "the limit of 10,000"),
}


@pytest.fixture(scope="module")
def refusals(tmp_path_factory):
    root = tmp_path_factory.mktemp("limits")
    for case, (name, write, _) in CASES.items():
        (root / case).mkdir()
        write(root / case / name)
    done = subprocess.run([sys.executable, "-c", READ_EACH, root], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


@pytest.mark.parametrize("case", CASES)
def test_past_a_limit_the_message_names_it(refusals, case):
    name, _, message = CASES[case]
    assert name in refusals[0][case]
    assert message in refusals[0][case]


def test_refusing_takes_little_memory(refusals):
    assert refusals[1] < MEMORY_CAP


def test_a_table_at_the_limits_is_read(tmp_path):
    (tmp_path / "events.csv").write_text(slate(limits.MOST_SLATE_OPTIONS))
    (tmp_path / "people.csv").write_text(f"person_id,story\np,{LONG[1:]}\n")
    dataset = load(tmp_path)
    assert dataset.actions["size"].tolist() == [limits.MOST_SLATE_OPTIONS]
    assert dataset.people["story"].item() == LONG[1:]
