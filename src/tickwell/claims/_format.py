"""What SQLite, PostgreSQL and Redis have in common: a few limits, and names as text."""

import re
from typing import Any, NamedTuple

FORMAT = 2
TIMEOUT_S = 5
CONNECTIONS = 4  # to a server, from one store in one process

_UNSAFE = re.compile(r"[\\\0\ud800-\udfff]")
_ESCAPED = re.compile(r"\\(\\|0|d[89a-f][0-9a-f]{2})")


class Answer(NamedTuple):
    """What a server said."""

    value: Any
    repeated: bool  #: whether it was asked twice, because its first answer was lost


def escape(text: str) -> str:
    """Text with no NUL, which PostgreSQL cannot hold, and no surrogate, which UTF-8 cannot."""
    return _UNSAFE.sub(lambda found: "\\\\" if found[0] == "\\" else f"\\{ord(found[0]):x}", text)


def unescape(text: str) -> str:
    if "\\" not in text:
        return text
    return _ESCAPED.sub(lambda found: "\\" if found[1] == "\\" else chr(int(found[1], 16)), text)


def check_format(store: object, found: int) -> None:
    if found > FORMAT:
        raise RuntimeError(
            f"{store!r} is in format {found}, from a newer tickwell, and this one reads format "
            f"{FORMAT}: upgrade tickwell"
        )


def no_store(store: object) -> RuntimeError:
    return RuntimeError(
        f"{store!r} has no jobs in format {FORMAT}: check the address, or start the service "
        "first, which makes the store or migrates an older one"
    )
