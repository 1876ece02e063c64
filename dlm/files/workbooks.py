"""The cells of an Excel or OpenDocument workbook, as text."""

import io
from typing import Any

from dlm.errors import DlmError, summarise
from dlm.files.source import Source

SIGNATURES = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")


def sheets_of(source: Source) -> dict[str, list[list[str]]]:
    from python_calamine import CalamineError, CalamineWorkbook

    source.require_archive_fits()
    is_excel = b"opendocument" not in source.data[:128]
    try:
        book = CalamineWorkbook.from_filelike(io.BytesIO(source.data))
        sheets = [book.get_sheet_by_name(name, load_merged_cells=is_excel) for name in book.sheet_names]
        return {sheet.name: _cells(sheet, sheet.merged_cell_ranges if is_excel else []) for sheet in sheets}
    except CalamineError as error:
        raise DlmError(
            f"{source.name} is no readable workbook ({summarise(error)})", "Save it again as .xlsx"
        ) from error


def _cells(sheet: Any, merged: Any) -> list[list[str]]:
    """A cell that is merged over several rows, such as their common prompt, belongs to each."""
    rows = [[*map(_shown, row)] for row in sheet.to_python(skip_empty_area=False)]
    for (top, column), (bottom, _) in merged:
        for row in rows[top + 1 : bottom + 1]:
            row[column : column + 1] = rows[top][column : column + 1]
    return rows


def _shown(cell: Any) -> str:
    """A workbook holds the 4 that was typed as 4.0."""
    return str(int(cell) if isinstance(cell, float) and cell.is_integer() else cell).replace("\r\n", "\n")
