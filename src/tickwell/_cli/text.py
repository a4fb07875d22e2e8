"""Text for a terminal of 80 columns."""

import shlex
import textwrap
from collections.abc import Iterable, Iterator, Sequence
from datetime import datetime
from itertools import zip_longest

WIDTH = 80
_UNITS = [("yr", 365 * 86400), ("d", 86400), ("h", 3600), ("min", 60)]


def printable(text: str) -> str:
    """Whatever comes from a store goes through this, so that it cannot control the terminal."""
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)


def command(verb: str, *words: str, option: str = "") -> str:
    """A command that can be pasted into a shell."""
    dashes = any(word.startswith("-") for word in words)
    quoted = [*map(_shell_word, words)]
    parts = [option, "--", *quoted] if dashes else [*quoted, option]
    return " ".join(filter(None, ["tickwell", verb, *parts]))


def _shell_word(word: str) -> str:
    if word.isprintable():
        return shlex.quote(word)
    return "$'" + printable(word.replace("\\", "\\\\").replace("'", "\\'")) + "'"


def span(seconds: float) -> str:
    """Such as "3 h". A unit is used from one and a half of it."""
    unit, size = next((each for each in _UNITS if seconds >= 1.5 * each[1]), ("s", 1))
    return f"{round(seconds / size)} {unit}"


def relative(when: datetime, now: datetime) -> str:
    seconds = (when - now).total_seconds()
    return f"in {span(seconds)}" if seconds > 0 else f"{span(-seconds)} ago"


def exact(when: datetime) -> str:
    return f"{when:%Y-%m-%d %H:%M:%S}"


def clip(text: str, width: int) -> str:
    shown = printable(text[: width + 1])
    return shown if len(shown) <= width else shown[: width - 3] + "..."


def paragraph(text: str) -> list[str]:
    return textwrap.wrap(text, WIDTH, subsequent_indent="  ", break_on_hyphens=False)


def table_row(cells: Sequence[Iterable[str]], widths: Sequence[int]) -> Iterator[str]:
    """The lines of a row whose cells may have several lines each."""
    for line in zip_longest(*cells, fillvalue=""):
        yield "  ".join(map(str.ljust, line, widths)).rstrip()
