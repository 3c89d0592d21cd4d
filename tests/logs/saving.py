"""Saving a table as each program would."""

import csv
import json

import openpyxl
import pandas as pd
import pyreadstat


def rows_of(frame):
    return [list(frame.columns), *frame.astype("object").where(frame.notna(), None).to_numpy().tolist()]


def workbook(path, **sheets):
    book = openpyxl.Workbook()
    book.remove(book.active)
    for title, rows in sheets.items():
        sheet = book.create_sheet(title)
        for row in rows:
            sheet.append(row)
        for row in sheet.iter_rows():
            for cell in row:
                cell.data_type = "s" if cell.data_type == "f" else cell.data_type
    book.save(path)
    return path


def delimited(path, rows, **dialect):
    with path.open("w", encoding="utf-8-sig", newline="") as file:
        csv.writer(file, **dialect).writerows(rows)


def german_csv(frame, path):
    header, *rows = rows_of(frame)
    rows = [
        [str(cell).replace(".", ",") if isinstance(cell, float) else cell for cell in row] for row in rows
    ]
    header = [name.replace("_", " ").title() for name in header]
    delimited(path, [["Export, März"], [], header, *rows[:1], [""] * len(header), *rows[1:]], delimiter=";")


def qualtrics_rows(frame):
    header, *rows = rows_of(frame)
    wording = ["Start Date", *(f"What is your\n{name}?" for name in header)]
    return [["StartDate", *header], wording, *([None, *row] for row in rows)]


def qualtrics_csv(frame, path):
    header, wording, *rows = qualtrics_rows(frame)
    delimited(path, [header, wording, [json.dumps({"ImportId": name}) for name in header], *rows])


def records(frame):
    header, *rows = rows_of(frame)
    return [dict(zip(header, row, strict=True)) for row in rows]


def json_lines(frame, path):
    path.write_text("".join(json.dumps(record) + "\r\n" for record in records(frame)) + "\n")


def labelled(write):
    return lambda frame, path: write(frame.fillna(dict.fromkeys(frame.select_dtypes("str"), "")), path)


SAVERS = {
    "plain.csv": lambda frame, path: frame.to_csv(path, index=False),
    "with_row_numbers.csv": pd.DataFrame.to_csv,
    "german.csv": german_csv,
    "qualtrics.csv": qualtrics_csv,
    "tabs.tsv": lambda frame, path: frame.to_csv(path, index=False, sep="\t"),
    "titled.xlsx": lambda frame, path: workbook(
        path, Notes=[["Read me"]], Data=[["Wave 1"], [], *rows_of(frame)]
    ),
    "qualtrics.xlsx": lambda frame, path: workbook(path, Sheet0=qualtrics_rows(frame)),
    "stata.dta": labelled(pyreadstat.write_dta),
    "spss.sav": labelled(pyreadstat.write_sav),
    "lines.jsonl": json_lines,
    "list.json": lambda frame, path: path.write_text(json.dumps(records(frame), indent=1)),
    "table.parquet": pd.DataFrame.to_parquet,
}


def save_as(form, frame, folder, name):
    folder.mkdir(exist_ok=True)
    path = folder / f"{name}.{form.rpartition('.')[2]}"
    SAVERS[form](frame, path)
    return path
