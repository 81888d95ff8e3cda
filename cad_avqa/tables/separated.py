"""CSV and its kin. Arrow reads the regular rows, and the `csv` module those with too few or too many cells."""

import csv
import io
from collections.abc import Iterator
from functools import reduce
from itertools import islice

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from cad_avqa.errors import UserError
from cad_avqa.tables.header import HEAD_ROWS, Header, Request

SEPARATORS = ",\t;| "
HEAD_BYTES = 2**16


def read_separated(request: Request) -> pa.Table:
    with request.open() as file:
        head = file.read(HEAD_BYTES)
    text = (head if len(head) < HEAD_BYTES else head.rpartition(b"\n")[0] or head).decode("utf-8-sig")
    reading, header = request.header([list(islice(_split(text, one), HEAD_ROWS)) for one in SEPARATORS])
    separator = SEPARATORS[reading]

    table, ragged = _regular_rows(request, header, separator)
    count = len(table) + len(ragged)
    _check_quotes(request, count)
    if f'{separator} "' in text:  # Arrow sees no quote after a space
        unquoted = (pc.replace_substring_regex(column, r'^ +"(.*)" *$', r"\1") for column in table.columns)
        table = pa.table(list(unquoted), table.column_names)
    numbers = np.delete(np.arange(1, count + 1), [number - 1 for number in ragged])
    table = table.add_column(0, "row", [numbers]).slice(np.searchsorted(numbers, header.row, "right"))
    if len(others := header.table(_ragged_rows(request, header, separator, ragged))):
        table = pa.concat_tables([table, others]).sort_by("row")
    # Files that were joined end to end repeat their header.
    differs = (pc.not_equal(table[name], header.cells[at]) for name, at in header.positions.items())
    return table.filter(reduce(pc.or_, differs))


def _regular_rows(request: Request, header: Header, separator: str) -> tuple[pa.Table, dict[int, str]]:
    """The rows as wide as the header, and the text of the others by their number."""
    names = [str(position) for position in range(len(header.cells))]
    ragged: dict[int, str] = {}

    def set_aside(row: pyarrow.csv.InvalidRow) -> str:
        ragged[row.number] = row.text
        return "skip"

    with request.open() as file:
        table = pyarrow.csv.read_csv(
            file,
            pyarrow.csv.ReadOptions(column_names=names, use_threads=False),  # threads lose the row numbers
            pyarrow.csv.ParseOptions(
                delimiter=separator,
                newlines_in_values=True,
                ignore_empty_lines=False,
                invalid_row_handler=set_aside,
            ),
            pyarrow.csv.ConvertOptions(
                column_types=dict.fromkeys(names, pa.string()),
                include_columns=[names[position] for position in header.positions.values()],
            ),
        )
    return table.rename_columns(list(header.positions)), ragged


def _ragged_rows(
    request: Request, header: Header, separator: str, ragged: dict[int, str]
) -> Iterator[tuple[int, list[str]]]:
    width = len(header.cells)
    for number, line in ragged.items():
        if number <= header.row:
            continue
        cells = next(_split(line, separator), [])
        if any(cell.strip() for cell in cells[width:]):
            raise UserError(
                f"{request.place} has {len(cells)} values in row {number}, and {width} columns; "
                f"put quotes around a value that holds {separator!r}."
            )
        yield number, cells


def _check_quotes(request: Request, rows: int) -> None:
    """A quote that is never closed swallows the lines after it, and Arrow does not mind."""
    quotes, lines = 0, 1
    with request.open() as file:
        while block := file.read(2**24):
            quotes, lines, last = quotes + block.count(b'"'), lines + block.count(b"\n"), block[-1:]
    if quotes % 2 and lines - (last == b"\n") > rows:
        raise UserError(
            f"{request.place} opens a quote in row {rows} or before and never closes it; close it."
        )


def _split(text: str, separator: str) -> Iterator[list[str]]:
    return csv.reader(io.StringIO(text, newline=""), delimiter=separator, skipinitialspace=True)
