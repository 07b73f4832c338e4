"""HTML and CSV in which a user's text stays text."""

import base64
import csv
import io
from collections.abc import Iterable, Sequence
from html import escape

Cell = str | float | None

_STYLE = """
body { font: 15px/1.5 system-ui, sans-serif; color: #1c1c1c; max-width: 1240px; margin: 2em auto;
  padding: 0 1em }
h2 { margin: 1.8em 0 .3em } p { color: #555; margin: .3em 0 .8em } img { max-width: 100% }
div { overflow-x: auto } table { border-collapse: collapse; font-variant-numeric: tabular-nums }
th, td { padding: .3em .9em; border-bottom: 1px solid #e3e3e3; text-align: right }
th { border-color: #888; vertical-align: bottom } td + td { white-space: nowrap }
tr > :first-child { text-align: left; padding-left: 0 }
"""


def page(title: str, parts: Iterable[str]) -> str:
    """Returns a whole HTML page. `parts` are HTML from the other functions of this module."""
    head = f'<meta charset="utf-8"><title>{escape(title)}</title><style>{_STYLE}</style>'
    head += '<meta name="viewport" content="width=device-width"><link rel="icon" href="data:,">'
    return "\n".join(['<!doctype html><html lang="en">', head, tag("h1", title), *parts, ""])


def tag(name: str, text: str) -> str:
    """Returns an HTML element that holds the escaped text."""
    return f"<{name}>{escape(text)}</{name}>"


def table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    """Returns an HTML table of the escaped cells."""
    lines = ["".join(tag("th", cell) for cell in header)]
    lines += ["".join(tag("td", cell) for cell in row) for row in rows]
    return "<div><table>" + "\n".join(f"<tr>{line}</tr>" for line in lines) + "</table></div>"


def image(png: bytes, description: str) -> str:
    """Returns an HTML image with the PNG file embedded in it."""
    source = f"data:image/png;base64,{base64.b64encode(png).decode()}"
    return f'<img alt="{escape(description)}" src="{source}">'


def to_csv(header: Sequence[str], rows: Iterable[Sequence[Cell]]) -> bytes:
    """Returns the bytes of a CSV file in which no cell can act as a formula."""
    csv.writer(file := io.StringIO()).writerows([header, *(map(_inert, row) for row in rows)])
    return file.getvalue().encode(errors="replace")


def _inert(cell: Cell) -> Cell:
    """Quotes text that starts like a formula, which a spreadsheet would otherwise run."""
    risky = isinstance(cell, str) and cell.lstrip().startswith(("=", "+", "-", "@"))
    return f"'{cell}" if risky else cell
