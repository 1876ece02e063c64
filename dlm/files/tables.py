"""Files of records: JSON, Parquet, and CSV and TSV as spreadsheets save them."""

import csv
import io
import itertools
import re
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from dlm.errors import DlmError, summarise
from dlm.files.source import MAX_INPUT_BYTES, Source, located

JSON, SPREADSHEETS = (".json", ".jsonl", ".ndjson"), (".csv", ".tsv")
DELIMITERS = ",;\t|"
UNIT_SEPARATOR = "\x1f"
ROWS_ABOVE_THE_HEADER = 20

Check = Callable[[list[str]], None]
"""Sees the cells that belong to no record: those above the header, or in a column with no name."""


def records_of(
    source: Source, required: Sequence[Sequence[str]], check_margins: Check = lambda cells: None
) -> Iterator[tuple[str, Any]]:
    """The records of Parquet, JSON or a spreadsheet, told apart by content."""
    if is_parquet(source):
        return _parquet_records(source)
    if source.suffix in JSON or (source.suffix not in SPREADSHEETS and source.text.lstrip()[:1] in ("{", "[", "")):
        return source.records()
    return _spreadsheet_records(source, required, check_margins)


def is_parquet(source: Source) -> bool:
    return source.data.startswith(b"PAR1")


def _parquet_records(source: Source) -> Iterator[tuple[str, Any]]:
    import pyarrow.parquet

    try:
        file = pyarrow.parquet.ParquetFile(io.BytesIO(source.data))
        size, number = 0, 0
        for batch in file.iter_batches(batch_size=64):
            if (size := size + batch.nbytes) > MAX_INPUT_BYTES:
                raise DlmError(f"{source.name} unpacks to over {MAX_INPUT_BYTES >> 20} MiB", "Use a part of it")
            for record in batch.to_pylist():
                yield f"{source.name}, row {(number := number + 1)}", record
    except (pyarrow.ArrowException, OSError) as error:
        raise DlmError(f"{source.name} is damaged ({summarise(error)})", "Write the Parquet file again") from error


def _spreadsheet_records(
    source: Source, required: Sequence[Sequence[str]], check_margins: Check
) -> Iterator[tuple[str, Any]]:
    """The rows under the header, which is the first row to name one column of each required group."""
    csv.field_size_limit(MAX_INPUT_BYTES)
    delimiter, header_line, header = _find_header(source, required)
    for line, row in _rows(source, delimiter):
        place, cells = source.place(line), [cell for cell in row if cell.strip()]
        unnamed = [cell for name, cell in itertools.zip_longest(header, row, fillvalue="") if not name and cell.strip()]
        with located(place):
            check_margins(cells if line < header_line else unnamed)
        if line <= header_line or not cells or _names(row) == header:
            continue
        if any(cell.strip() for cell in row[max(i for i, name in enumerate(header) if name) + 1 :]):
            raise DlmError(f"{place} has more cells than the header", f"Quote any text that holds a {delimiter!r}")
        yield place, {name: cell.rstrip(" ") for name, cell in zip(header, row, strict=False) if name}


def _find_header(source: Source, required: Sequence[Sequence[str]]) -> tuple[str, int, list[str]]:
    candidates = [
        (line, delimiter, _names(row))
        for delimiter in DELIMITERS
        for line, row in itertools.islice(_rows(source, delimiter, strict=False), ROWS_ABOVE_THE_HEADER)
    ]
    for line, delimiter, names in sorted(candidates, key=lambda candidate: candidate[0]):
        if all(set(group) & set(names) for group in required):
            if repeated := [name for name in names if name and names.count(name) > 1]:
                raise DlmError(f"{source.place(line)} names the column `{repeated[0]}` twice", "Rename one")
            # With one column, a spreadsheet that splits at semicolons leaves its commas unquoted.
            return delimiter if len(names) > 1 else UNIT_SEPARATOR, line, names
    wanted = " and ".join(f"`{group[0]}`" for group in required)
    raise DlmError(f"{source.name} is not JSON, and has no header row with {wanted}", "Add one, or check the file")


def _names(row: Sequence[str]) -> list[str]:
    return [cell.strip().lower() for cell in row]


def _rows(source: Source, delimiter: str, strict: bool = True) -> Iterator[tuple[int, list[str]]]:
    # Spreadsheets quote whole cells. In tab-separated text that never does, a quote is just a character.
    unquoted = delimiter == "\t" and re.search(r'(^|\t)"[^"\t\n]*"[^"\t\n]', source.text, re.MULTILINE)
    quoting: Any = csv.QUOTE_NONE if unquoted else csv.QUOTE_MINIMAL
    reader = csv.reader(
        io.StringIO(source.text), delimiter=delimiter, quoting=quoting, strict=strict, skipinitialspace=True
    )
    line = 1
    try:
        for row in reader:
            yield line, row
            line = reader.line_num + 1
    except csv.Error as error:
        raise DlmError(
            f"{source.place(line)} has a stray or unclosed quote", "Double each quote inside a quoted cell"
        ) from error
