"""Reads a word list: SCOWL's 600 commonest five-letter words (see NOTICE), or the user's file."""

import re
from pathlib import Path

from distrl.errors import InputError

MAX_WORDS = 15_000  # the players keep a byte for each pair of words
_MAX_FILE_BYTES = 1 << 22
_SCOWL = Path(__file__).with_name("words.txt")
_ENTRY = re.compile(r"""[^\s,;"'\[\]]+""")  # which also finds them in CSV or a JSON list


def is_word(text: str) -> bool:
    """Whether the text is five letters from a to z."""
    return bool(re.fullmatch("[a-z]{5}", text))


def read_words(file: str | None) -> tuple[str, ...]:
    """The file's distinct words, in lower case and sorted. With no file, they are SCOWL's."""
    path = Path(file).expanduser() if file else _SCOWL
    words: set[str] = set()
    for number, line in enumerate(_text(path).splitlines(), 1):
        for entry in _ENTRY.findall(line.partition("#")[0]):
            if not words and entry.lower() == "words":
                raise InputError(
                    f"{path}, line {number}: {entry!r} could be a heading or a word; "
                    "delete it, or if it is a word, move it further down"
                )
            if is_word(entry.lower()):
                words.add(entry.lower())
            elif words or entry.lower() != "word":  # a first entry may be a column's heading
                raise InputError(
                    f"{path}, line {number}: {entry[:30]!r} is not five letters from a to z; "
                    "a word list is UTF-8 text, with one word a line"
                )
    if not 2 <= len(words) <= MAX_WORDS:
        raise InputError(f"Wordle needs 2 to {MAX_WORDS:,} words, and {path} has {len(words):,}")
    return tuple(sorted(words))


def _text(path: Path) -> str:
    try:
        with path.open("rb") as file:
            data = file.read(_MAX_FILE_BYTES + 1)
    except OSError as error:
        raise InputError(f"cannot read env.kwargs.words={path}: {error.strerror}") from None
    if len(data) > _MAX_FILE_BYTES:
        raise InputError(f"{path} is over {_MAX_FILE_BYTES:,} bytes, the limit for a word list")
    return data.decode("utf-8-sig", errors="replace")
