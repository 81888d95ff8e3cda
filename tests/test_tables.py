import csv
import gzip
import io
import json

import openpyxl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from cad_avqa.errors import UserError
from cad_avqa.tables import read_table

COLUMNS = {"media": ["file name"], "question": [], "answer": [], "split": []}
REQUIRED = ["media", "question", "answer"]
HEADER = ["media", "question", "answer"]
ROWS = [["007", "Who, if anybody?", "NA"], ["-b c", 'Is it "né"; or not?', "None"], ["1e3", "Loud?", "no"]]


def read(path):
    table = read_table(path, COLUMNS, REQUIRED)
    return [[row[name] for name in HEADER] for row in table.to_pylist()]


def separated(rows, separator=",", **style):
    text = io.StringIO()
    csv.writer(text, delimiter=separator, **style).writerows(rows)
    return text.getvalue()


def saved(folder, name, content):
    (folder / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return folder / name


CLEAN = separated([HEADER, *ROWS])
RECORDS = [dict(zip(HEADER, row, strict=True)) for row in ROWS]
FORMS = {
    "tabs.tsv": separated([HEADER, *ROWS], "\t"),
    "semicolons.CSV": "sep=;\n" + separated([HEADER, *ROWS], ";"),
    "spaces.txt": separated([HEADER, *ROWS], " "),
    "mark.csv": "\ufeff" + separated([HEADER, *ROWS], quoting=csv.QUOTE_ALL),
    "from-the-web.csv": CLEAN.replace("b c", "b\xa0c"),
    "old-mac.csv": separated([HEADER, *ROWS], lineterminator="\r"),
    "case.csv": separated([[" File_Name", "QUESTION ", "Answer"], *ROWS]),
    "title.csv": "Questions, second round\nanswer\n\n" + CLEAN,
    "empty-rows.csv": separated([[], HEADER, ["", "", ""], ROWS[0], [], [" "], *ROWS[1:], []]),
    "trailing-separators.csv": separated([HEADER, ROWS[0], [*ROWS[1], "", ""], ROWS[2]]),
    "index-column.csv": separated([["", *HEADER], *([number, *row] for number, row in enumerate(ROWS))]),
    "spaced.csv": "\n".join(", ".join(map(json.dumps, row)) for row in [HEADER, ROWS[0]])
    + "\n"
    + separated(ROWS[1:]),
    "joined.csv": separated([HEADER, ROWS[0], HEADER, *ROWS[1:]]),
    "packed.csv.gz": gzip.compress(CLEAN.encode()),
    "lines.jsonl": "\ufeff" + "\n\n".join(map(json.dumps, RECORDS)),
    "list.json": json.dumps(RECORDS, indent=2),
}


@pytest.mark.parametrize("name", FORMS)
def test_every_form_reads_as_the_clean_table(tmp_path, name):
    assert read(saved(tmp_path, name, FORMS[name])) == ROWS


def test_a_spreadsheet_reads_as_its_user_sees_it(tmp_path):
    book = openpyxl.Workbook()
    book.active.append(["Notes"])
    sheet = book.create_sheet()
    for row in [["Round 2"], [], [None, "Media", "Question", "Answer"], [None, 7, "How many?", 2.0], []]:
        sheet.append(row)
    sheet.append([None, "b", "Who?", "NA"])
    sheet["B4"].number_format = "000"
    book.save(tmp_path / "a.xlsx")
    assert read(tmp_path / "a.xlsx") == [["007", "How many?", "2"], ["b", "Who?", "NA"]]


def test_typed_values_become_their_text(tmp_path):
    pq.write_table(
        pa.table({"Media": [7, 8], "question": ["a", None], "answer": [2.0, 2.5]}), tmp_path / "a.parquet"
    )
    assert read(tmp_path / "a.parquet") == [["7", "a", "2"], ["8", "", "2.5"]]
    lines = '{"media": 7, "question": "a", "answer": 2.50}\n{"Media": "b", "answer": true, "question": null}'
    assert read(saved(tmp_path, "a.jsonl", lines)) == [["7", "a", "2.50"], ["b", "", "true"]]


def test_rows_keep_their_numbers_and_absent_columns_stay_absent(tmp_path):
    path = saved(tmp_path, "a.csv", 'Title\nmedia,question,answer\na,"two\nlines",c\n\nshort,row\nd,e,f\n')
    assert read_table(path, COLUMNS, REQUIRED).to_pydict() == {
        "media": ["a", "short", "d"],
        "question": ["two\nlines", "row", "e"],
        "answer": ["c", "", "f"],
        "row": [3, 5, 6],
    }


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.csv", "media,query,answer\na,b,c\n", "no column for question .*media, query, answer"),
        ("a.csv", "", "no column for media"),
        ("a.csv", "media,question,answer,Answer\na,b,c,d\n", "two columns for answer"),
        ("a.csv", "media,question,answer\na,b,c\nd,Who, then?,e\n", "4 values in row 3"),
        ("a.csv", 'media,question,answer\na,b,"c\nd,e,f\n', "quote in row 2"),
        ("a.csv", 'media,question,answer\na,"b,c\nd,e,f', "quote in row 2"),
        ("a.csv", CLEAN.encode("utf-16"), "UTF-8"),
        ("a.csv", CLEAN.encode("cp1252"), "UTF-8"),
        ("a.jsonl", '{"media": "a"}\n{"media": ', "line 2"),
        ("a.jsonl", "3\n", "no object in row 1"),
        ("a.xlsx", CLEAN, "cannot be read"),
        ("a.ods", b"PK\5\6" + bytes(18), "cannot be read"),  # a zip, and no workbook
        ("a.parquet", CLEAN, "cannot be read"),
    ],
)
def test_a_table_that_cannot_be_read_for_sure_is_refused_in_one_line(tmp_path, name, content, message):
    with pytest.raises(UserError, match=message) as refusal:
        read(saved(tmp_path, name, content))
    assert name in str(refusal.value) and "\n" not in str(refusal.value)


cells = st.text('ab0é ,;|\t"\n', min_size=1, max_size=6).map(str.strip).filter(bool)


@settings(derandomize=True, database=None, deadline=None, max_examples=150)
@given(
    st.lists(st.lists(cells, min_size=3, max_size=3), max_size=5),
    st.sampled_from(",;\t|"),
    st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
    st.permutations(range(3)),
    st.sampled_from([[], [["A title"], []]]),
)
def test_what_the_csv_module_writes_comes_back(tmp_path_factory, rows, separator, quoting, order, title):
    shuffled = [[row[position] for position in order] for row in [HEADER, *rows]]
    content = separated(title + shuffled, separator, quoting=quoting)
    assert read(saved(tmp_path_factory.getbasetemp(), "property.csv", content)) == rows
