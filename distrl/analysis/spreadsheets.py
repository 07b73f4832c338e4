"""CSV files in which a user's text stays text."""

import csv
import io
from collections.abc import Iterable, Sequence

Cell = str | float | None


def to_csv(header: Sequence[str], rows: Iterable[Sequence[Cell]]) -> bytes:
    """Returns the bytes of a CSV file in which no cell can act as a formula."""
    csv.writer(file := io.StringIO()).writerows([header, *(map(_inert, row) for row in rows)])
    return file.getvalue().encode(errors="replace")


def _inert(cell: Cell) -> Cell:
    """Quotes text that starts like a formula, which a spreadsheet would otherwise run."""
    risky = isinstance(cell, str) and cell.lstrip().startswith(("=", "+", "-", "@"))
    return f"'{cell}" if risky else cell
