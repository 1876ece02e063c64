"""Files of records: JSON, Parquet, workbooks, and CSV and TSV as spreadsheets save them."""

import csv
import io
import itertools
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

from dlm.errors import DlmError, summarise
from dlm.files import workbooks
from dlm.files.columns import NAMES, listing, plain_name
from dlm.files.source import MAX_INPUT_BYTES, Source, located

JSON, SPREADSHEETS = (".json", ".jsonl", ".ndjson"), (".csv", ".tsv")
PARQUET = b"PAR1"
DELIMITERS = ",;\t|"
UNIT_SEPARATOR = "\x1f"
ROWS_ABOVE_THE_HEADER = 20

Check = Callable[[list[str]], None]
"""Sees the cells that belong to no record: those above the header, or in a column with no name."""

Headers = Sequence[Sequence[Sequence[str]]]
"""The forms that a table may have. Each lists the columns that it needs, and each of those its possible names."""

Row = tuple[str, list[str]]


def records_of(
    source: Source, headers: Headers, remedy: str, check_margins: Check = lambda cells: None
) -> Iterator[tuple[str, Any]]:
    """The records of Parquet, JSON, a workbook or a spreadsheet's text, told apart by content."""
    if source.data.startswith(PARQUET):
        return _parquet_records(source)
    if source.data.startswith(workbooks.SIGNATURES):
        return _workbook_records(source, headers, remedy, check_margins)
    if source.suffix in JSON or (source.suffix not in SPREADSHEETS and source.text.lstrip()[:1] in ("{", "[", "")):
        return _json_records(source, headers, check_margins)
    csv.field_size_limit(MAX_INPUT_BYTES)
    if not (found := _delimiter(source, headers)):
        tops = [[*itertools.islice(_rows(source, each, strict=False), ROWS_ABOVE_THE_HEADER)] for each in DELIMITERS]
        raise _no_header(source, itertools.chain(*tops), headers, remedy)
    return _under_the_header(_rows(source, found), headers, check_margins, f"Quote any text that holds a {found!r}")


def is_binary(source: Source) -> bool:
    return source.data.startswith((PARQUET, *workbooks.SIGNATURES))


def has_header(source: Source, headers: Headers) -> bool:
    """For text that may be a plain list. A line of a few words there can be a prompt that happens to hold a name."""
    csv.field_size_limit(MAX_INPUT_BYTES)
    if not (delimiter := _delimiter(source, headers)):
        return False
    top = [row for _, row in itertools.islice(_rows(source, delimiter, strict=False), ROWS_ABOVE_THE_HEADER)]
    if (at := next((at for at, row in enumerate(top) if _is_header(row, headers)), None)) is None:
        return False
    if len(top[at]) == 1:
        return not any(any(row) for row in top[:at]) or not any(top[at - 1])
    below = [row for row in top[at + 1 :] if any(row)]
    return delimiter == "\t" or (bool(below) and sum(len(row) == len(top[at]) for row in below) > len(below) / 2)


def _json_records(source: Source, headers: Headers, check_margins: Check) -> Iterator[tuple[str, Any]]:
    """A lone object may wrap the list of records, or hold a list for each column."""
    records = source.records()
    first = [*itertools.islice(records, 2)]
    if len(first) == 1 and isinstance(whole := first[0][1], dict):
        inner = None
        lists = [value for value in whole.values() if isinstance(value, list) and value]
        is_record = _is_header([name for name in whole if name.lower() not in ("prompts", "questions")], headers)
        if not is_record and len(lists) == 1:
            check_margins([f"{name}: {value}" for name, value in whole.items() if value is not lists[0]])
            common = {name: value for name, value in whole.items() if plain_name(name) in NAMES["system"]}
            inner = [common | (item if isinstance(item, dict) else {"prompt": item}) for item in lists[0]]
        elif whole and all(_is_column(value) for value in whole.values()):
            columns = [[*value.values()] if isinstance(value, dict) else value for value in whole.values()]
            inner = [dict(zip(whole, row, strict=True)) for row in itertools.zip_longest(*columns)]
        if inner:
            return ((f"{source.name}, entry {number}", item) for number, item in enumerate(inner, 1))
    return itertools.chain(first, records)


def _is_column(value: Any) -> bool:
    """A list of texts, or pandas' mapping from row numbers."""
    if isinstance(value, dict):
        return bool(value) and all(key.isdigit() for key in value)
    return isinstance(value, list) and not any(isinstance(item, dict) for item in value)


def _parquet_records(source: Source) -> Iterator[tuple[str, Any]]:
    import pyarrow.parquet

    try:
        file = pyarrow.parquet.ParquetFile(io.BytesIO(source.data))
        size, number = 0, 0
        for batch in file.iter_batches(batch_size=64):
            source.require_unpacks_to(size := size + batch.nbytes)
            for record in batch.to_pylist():
                yield f"{source.name}, row {(number := number + 1)}", record
    except (pyarrow.ArrowException, OSError) as error:
        raise DlmError(f"{source.name} is damaged ({summarise(error)})", "Write the Parquet file again") from error


def _workbook_records(source: Source, headers: Headers, remedy: str, check_margins: Check) -> Iterator[tuple[str, Any]]:
    sheets = {
        name: [(f"{source.name}, {name} row {number}", row) for number, row in enumerate(rows, 1)]
        for name, rows in workbooks.sheets_of(source).items()
    }
    tops = {name: rows[:ROWS_ABOVE_THE_HEADER] for name, rows in sheets.items()}
    fitting = [name for name, top in tops.items() if any(_is_header(row, headers) for _, row in top)]
    if not fitting:
        raise _no_header(source, itertools.chain(*tops.values()), headers, remedy)
    if len(fitting) > 1:
        raise DlmError(f"{source.name} has records on the sheets {listing(fitting)}", "Save the one to read alone")
    with located(source.name):
        check_margins([*sheets])
        for _, row in itertools.chain(*(top for name, top in tops.items() if name != fitting[0])):
            check_margins(row)
    return _under_the_header(sheets[fitting[0]], headers, check_margins, "Give that column a name")


def _under_the_header(
    rows: Iterable[Row], headers: Headers, check_margins: Check, remedy: str
) -> Iterator[tuple[str, Any]]:
    header: list[str] = []
    for place, row in rows:
        cells = [cell for cell in row if cell.strip()]
        unnamed = [cell for name, cell in itertools.zip_longest(header, row, fillvalue="") if not name and cell.strip()]
        if not header and _is_header(row, headers):
            header = _names(row)
            if repeated := [name for name in header if name and header.count(name) > 1]:
                raise DlmError(f"{place} names the column `{repeated[0]}` twice", "Rename one")
            continue
        with located(place):
            check_margins(unnamed)
        is_rule = len(cells) > 1 and all(re.fullmatch(r"\s*:?-{3,}:?\s*", cell) for cell in cells)
        if not header or not cells or is_rule or _names(row) == header:
            continue
        if any(cell.strip() for cell in row[max(i for i, name in enumerate(header) if name) + 1 :]):
            raise DlmError(f"{place} has more cells than the header", remedy)
        record = {name: cell.strip(" ") for name, cell in zip(header, row, strict=False) if name}
        # pandas leaves its index unnamed. A sentence in such a column may be a prompt.
        yield place, record | ({"(unnamed)": " ".join(unnamed)} if unnamed else {})


def _delimiter(source: Source, headers: Headers) -> str | None:
    """The one under which a header comes first."""
    found = [
        (at, -len(row), delimiter)
        for delimiter in DELIMITERS
        for at, (_, row) in enumerate(itertools.islice(_rows(source, delimiter, strict=False), ROWS_ABOVE_THE_HEADER))
        if _is_header(row, headers)
    ]
    if not found:
        return None
    _, width, delimiter = min(found, key=lambda each: (each[1] == -1, *each[:2]))
    # With one column, a spreadsheet that splits at semicolons leaves its commas unquoted.
    return delimiter if width < -1 else UNIT_SEPARATOR


def _is_header(row: Sequence[str], headers: Headers) -> bool:
    names = {plain_name(cell[:100]) for cell in row}
    return any(all(names.intersection(column) for column in form) for form in headers)


def _no_header(source: Source, rows: Iterable[Row], headers: Headers, remedy: str) -> DlmError:
    widest = max(([cell.strip() for cell in row if cell.strip()] for _, row in rows), key=_as_a_header, default=[])
    wanted = " and ".join(f"`{column[0]}`" for column in headers[0] if column)
    return DlmError(f"{source.name} has no header row with {wanted} (its columns seem to be {listing(widest)})", remedy)


def _as_a_header(cells: Sequence[str]) -> int:
    """How many columns a row would name. Sentences name none."""
    return len(cells) if all(len(cell) < 40 and cell[-1] not in ".?!" for cell in cells) else 0


def _names(row: Sequence[str]) -> list[str]:
    return [cell.strip().lower() for cell in row]


def _rows(source: Source, delimiter: str, strict: bool = True) -> Iterator[Row]:
    # Spreadsheets quote whole cells. In tab-separated text that never does, a quote is just a character.
    unquoted = delimiter in "\t\x1f" and re.search(r'(^|\t)"[^"\t\n]*"[^"\t\n]', source.text, re.MULTILINE)
    quoting: Any = csv.QUOTE_NONE if unquoted else csv.QUOTE_MINIMAL
    lines = (found[0] for found in re.finditer(r"[^\n]*\n|[^\n]+", source.text))
    reader = csv.reader(lines, delimiter=delimiter, quoting=quoting, strict=strict, skipinitialspace=True)
    line = 1
    try:
        for row in reader:
            yield source.place(line), row
            line = reader.line_num + 1
    except csv.Error as error:
        raise DlmError(
            f"{source.place(line)} has a stray or unclosed quote", "Double each quote inside a quoted cell"
        ) from error
