"""Users' tables as they really save them. Every value stays text, so `NA`, `007` and `no` survive."""

import csv
import io
import json
import re
import zipfile
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import reduce
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import pyarrow.parquet as pq

from cad_avqa.errors import UserError
from cad_avqa.storage import Place

SEPARATORS = ",\t;| "
HEAD_ROWS, HEAD_BYTES = 50, 2**16
"""The header is looked for this far into a table."""
BATCH_ROWS = 2**16

Headerless = Callable[[list[str]], Sequence[str] | None]
"""Names the cells of a row that looks like data, "" for those to ignore; gives None for any other row."""


@dataclass(frozen=True)
class _Header:
    row: int
    """The last row above the data, counted from 1."""
    cells: Sequence[str]
    positions: dict[str, int]


@dataclass(frozen=True)
class _Request:
    place: Place
    columns: Mapping[str, Sequence[str]]
    required: Sequence[str]
    headerless: Headerless | None

    def positions(self, cells: Sequence[str]) -> dict[str, int]:
        """Where each column is. Of several spellings in one header, the first listed wins."""
        plain = [_plain(cell) for cell in cells]
        found = {}
        for name, others in self.columns.items():
            if spelling := next((s for s in map(_plain, (name, *others)) if s in plain), None):
                found[name] = plain.index(spelling)
        return found

    def header(self, readings: Sequence[Sequence[list[str]]]) -> tuple[int, _Header]:
        """The best header in any of several readings of the first rows, and which reading holds it."""
        titled = [
            (reading, _Header(number, cells, self.positions(cells)))
            for reading, rows in enumerate(readings)
            for number, cells in enumerate(rows, 1)
        ]
        reading, best = max(titled, key=lambda pair: self._merit(pair[1]), default=(0, _Header(0, [], {})))
        if self._merit(best)[0]:
            plain = [_plain(cell) for cell in best.cells]
            for name, position in best.positions.items():
                if plain.count(plain[position]) > 1:
                    raise UserError(f"{self.place} has two columns for {name}; remove or rename one.")
            return reading, best
        for reading, rows in enumerate(readings):
            if guessed := self._guess(rows):
                return reading, guessed
        missing = [name for name in self.required if name not in best.positions] or list(self.columns)[:1]
        seen = ", ".join(filter(None, best.cells))[:200] or "nothing"
        raise UserError(
            f"{self.place} has no column for {' or '.join(missing)} (its header reads: {seen}); "
            f"name one {' or '.join([missing[0], *self.columns[missing[0]]][:4])}."
        )

    def _merit(self, header: _Header) -> tuple[bool, int]:
        found = header.positions
        return bool(found) and all(name in found for name in self.required), len(found)

    def _guess(self, rows: Sequence[list[str]]) -> _Header | None:
        for above, cells in enumerate(rows):
            if self.headerless and (names := self.headerless([cell.strip() for cell in cells])):
                names = [*names, *[""] * (len(cells) - len(names))]
                return _Header(above, names, self.positions(names))
            if sum(map(bool, cells)) > 1 and len(cells) == len(rows[-1]):
                break  # a header that we do not know is no title: the order of its columns may be any
        return None


def is_table(name: str) -> bool:
    return _suffix(name) in _READERS


def read_table(
    path: str | Path | Place,
    columns: Mapping[str, Sequence[str]],
    required: Sequence[str],
    headerless: Headerless | None = None,
) -> pa.Table:
    """Those of `columns` (a name, then its other spellings) that the table has, as trimmed text.

    Empty rows are left out, and a column `row` numbers the rest as a spreadsheet would.
    """
    place = Place.of(path)
    if place.info().type != pa.fs.FileType.File:
        raise UserError(f"{place} is not a file; check the path.")
    reader = _READERS.get(_suffix(place.url), _separated)
    try:
        table = reader(_Request(place, columns, required, headerless))
    except (ValueError, OSError, csv.Error, zipfile.BadZipFile, pa.ArrowNotImplementedError) as error:
        cause = str(error).partition("\n")[0][:160]
        raise UserError(f"{place} cannot be read ({cause}); save it again as UTF-8 CSV.") from None
    values = {name: pc.utf8_trim_whitespace(table[name].fill_null("")) for name in table.column_names[1:]}
    filled = reduce(pc.or_, (pc.not_equal(column, "") for column in values.values()))
    return pa.table(values | {"row": table["row"]}).filter(filled)


def _separated(request: _Request) -> pa.Table:
    with _stream(request.place) as file:
        head = file.read(HEAD_BYTES)
    text = (head if len(head) < HEAD_BYTES else head.rpartition(b"\n")[0] or head).decode("utf-8-sig")
    reading, header = request.header([list(islice(_split(text, s), HEAD_ROWS)) for s in SEPARATORS])
    separator, names = SEPARATORS[reading], [str(position) for position in range(len(header.cells))]
    ragged: dict[int, str] = {}

    def set_aside(row: pyarrow.csv.InvalidRow) -> str:
        ragged[row.number] = row.text
        return "skip"

    with _stream(request.place) as file:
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
        ).rename_columns(list(header.positions))
    if f'{separator} "' in text:  # Arrow sees no quote after a space
        unquoted = (pc.replace_substring_regex(column, r'^ +"(.*)" *$', r"\1") for column in table.columns)
        table = pa.table(list(unquoted), table.column_names)
    numbers = np.delete(np.arange(1, len(table) + len(ragged) + 1), [number - 1 for number in ragged])
    table = table.add_column(0, "row", [numbers]).slice(np.searchsorted(numbers, header.row, "right"))
    odd = [
        (number, next(_split(line, separator), [])) for number, line in ragged.items() if number > header.row
    ]
    for number, cells in odd:
        if any(cell.strip() for cell in cells[len(names) :]):
            raise UserError(
                f"{request.place} has {len(cells)} values in row {number}, and {len(names)} columns; "
                f"put quotes around a value that holds {separator!r}."
            )
    if odd:
        table = pa.concat_tables([table, _from_cells(odd, header)]).sort_by("row")
    _check_quotes(request.place, table, separator)
    # Files that were joined end to end repeat their header.
    differs = (
        pc.not_equal(table[name], header.cells[position]) for name, position in header.positions.items()
    )
    return table.filter(reduce(pc.or_, differs))


def _check_quotes(place: Place, table: pa.Table, separator: str) -> None:
    """A quote that is never closed swallows every row after it."""
    for last in table.slice(max(len(table) - 1, 0)).to_pylist():
        if any(
            separator in str(value).partition("\n")[2] and "\n" in str(value)[-1:] for value in last.values()
        ):
            raise UserError(f"{place} opens a quote in row {last['row']} and never closes it; close it.")


def _excel(request: _Request) -> pa.Table:
    import openpyxl

    book = openpyxl.load_workbook(io.BytesIO(request.place.read_bytes()), read_only=True, data_only=True)

    def rows(sheet: Any) -> Iterator[list[str]]:
        sheet.reset_dimensions()  # some writers state too few rows
        return ([_shown(cell) for cell in row] for row in sheet.iter_rows())

    reading, header = request.header([list(islice(rows(sheet), HEAD_ROWS)) for sheet in book.worksheets])
    return _from_cells(islice(enumerate(rows(book.worksheets[reading]), 1), header.row, None), header)


def _json(request: _Request) -> pa.Table:
    """One object on each line, or one list of objects. Their keys may differ."""
    keys = list(dict.fromkeys(key for _, record in _records(request.place) for key in record))
    _, header = request.header([[keys]])
    wanted = {name: keys[position] for name, position in header.positions.items()}
    rows = ((number, [_text(r.get(key)) for key in wanted.values()]) for number, r in _records(request.place))
    return _from_cells(rows, _Header(0, [], {name: position for position, name in enumerate(wanted)}))


def _records(place: Place) -> Iterator[tuple[int, dict[str, Any]]]:
    parse = json.JSONDecoder(parse_int=str, parse_float=str, parse_constant=lambda _: None).decode
    with io.TextIOWrapper(_stream(place), "utf-8-sig") as file:
        for number, line in enumerate(file, 1):
            if not line.strip():
                continue
            try:
                parsed = (
                    enumerate(parse(line + file.read()), 1) if line[0] == "[" else [(number, parse(line))]
                )
            except json.JSONDecodeError as error:
                raise UserError(f"{place} is not JSON in line {number} ({error.msg}); correct it.") from None
            for row, record in parsed:
                if not isinstance(record, dict):
                    raise UserError(f"{place} holds no object in row {row}; give each row as {{...}}.")
                yield row, record


def _parquet(request: _Request) -> pa.Table:
    with request.place.open() as file:
        parquet = pq.ParquetFile(file)
        names = parquet.schema_arrow.names
        _, header = request.header([[names]])
        table = parquet.read([names[position] for position in header.positions.values()])

    def text(column: pa.ChunkedArray) -> pa.ChunkedArray:
        if pa.types.is_nested(column.type):
            return pc.binary_join(column.cast(pa.list_(pa.string())), ", ")
        return column.cast(pa.string())

    values = {name: text(table[names[position]]) for name, position in header.positions.items()}
    return pa.table({"row": np.arange(1, len(table) + 1)} | values)


def _from_cells(rows: Iterable[tuple[int, list[str]]], header: _Header) -> pa.Table:
    schema = pa.schema({"row": pa.int64()} | dict.fromkeys(header.positions, pa.string()))
    rows, batches = iter(rows), []
    while batch := list(islice(rows, BATCH_ROWS)):
        columns = [
            [cells[at] if at < len(cells) else "" for _, cells in batch] for at in header.positions.values()
        ]
        batches.append(pa.record_batch([[number for number, _ in batch], *columns], schema=schema))
    return pa.Table.from_batches(batches, schema)


def _stream(place: Place) -> pa.NativeFile:
    return place.filesystem.open_input_stream(place.path)  # which unpacks a .gz


def _split(text: str, separator: str) -> Iterator[list[str]]:
    return csv.reader(io.StringIO(text, newline=""), delimiter=separator, skipinitialspace=True)


def _shown(cell: Any) -> str:
    """A spreadsheet's cell as its user sees it, leading zeros included."""
    text = _text(cell.value)
    return (
        text.zfill(len(cell.number_format)) if text.isdigit() and not cell.number_format.strip("0") else text
    )


def _text(value: object) -> str:
    if isinstance(value, list):
        return ", ".join(map(_text, value))
    if isinstance(value, bool):
        return str(value).lower()
    return "" if value is None else str(value)


def _plain(name: str) -> str:
    return re.sub(r"[\W_]", "", name).casefold()


def _suffix(name: str) -> str:
    return Path(name.lower().removesuffix(".gz")).suffix


_READERS = (
    dict.fromkeys([".csv", ".tsv", ".tab", ".psv", ".txt"], _separated)
    | dict.fromkeys([".jsonl", ".ndjson", ".json"], _json)
    | dict.fromkeys([".xlsx", ".xlsm", ".xls", ".ods"], _excel)
    | dict.fromkeys([".parquet", ".pq"], _parquet)
)
