"""What may be stored as a job's name, key and arguments."""

import json
import math
import re
from typing import Any
from uuid import UUID

from tickwell._stored.job import UnreadableRowError, to_json
from tickwell._util.checks import checked_name
from tickwell._util.errors import quote

Key = str | int | UUID

_MOST_BYTES = 2**20
_DEEPEST = 100
_SURROGATE_PAIR = re.compile("[\ud800-\udbff][\udc00-\udfff]")

_INSTEAD = {
    "tuple": "a list",
    "set": "a list",
    "frozenset": "a list",
    "datetime": "its isoformat()",
    "date": "its isoformat()",
    "time": "its isoformat()",
    "timedelta": "its total_seconds()",
    "UUID": "str() of it",
    "Decimal": "str() of it",
    "bytes": "text, such as its hex()",
}


def checked_job_name(name: object, most: int) -> str:
    return _checked_text(checked_name(name), "name", most)


def checked_key(key: object) -> str:
    if isinstance(key, bool) or not isinstance(key, Key):
        raise TypeError(f"key must be a string, an int or a UUID, not {quote(key)}")
    if isinstance(key, str):
        return _checked_text(str.__str__(key), "key", 1000)
    return _checked_text(str(int(key) if isinstance(key, int) else key), "key", 1000)


def _checked_text(text: str, what: str, most: int) -> str:
    if not text:
        raise ValueError(f"{what} is empty: give one that tells this job from the others")
    if len(text) > most or _size(text) > most:
        raise ValueError(f"{what} is over {most:,} bytes long: shorten it, or use a hash of it")
    return text


def _size(text: str) -> int:
    return len(text) if text.isascii() else len(text.encode(errors="surrogatepass"))


def encode(args: tuple[object, ...]) -> str:
    """The arguments as JSON, provided that they will come back exactly as they are."""
    if not args:
        return "[]"
    room = _MOST_BYTES
    for position, value in enumerate(args, 1):
        room = _check(value, (position,), room)
    text = to_json(args)
    if len(text) > _MOST_BYTES:  # The limit is on their own size, before ASCII lengthens it.
        unescaped = json.dumps(args, separators=(",", ":"), ensure_ascii=False)
        _spend(_MOST_BYTES, _size(unescaped))
    return text


def _check(value: Any, path: tuple[object, ...], room: int) -> int:
    """Returns what is left of `room`, counting too little, so that a huge value fails quickly."""
    kind = type(value)
    if len(path) > _DEEPEST:
        raise _refusal(path[:1], f"contains itself, or is over {_DEEPEST} deep", "a flatter value")
    if kind is str:
        return _check_text(value, path, room)
    if kind is list:
        for index, item in enumerate(value):
            room = _check(item, (*path, index), room)
    elif kind is dict:
        for key, item in value.items():
            if type(key) is not str:
                raise _refusal(path, f"has the key {quote(key)}", "a dict with string keys")
            room = _check(item, (*path, key), _check_text(key, path, room))
    elif kind is float and not math.isfinite(value):
        raise _refusal(path, f"is {value}", "None or a string")
    elif kind is int and value.bit_length() > 14_000:  # Python refuses to read a longer one.
        raise _refusal(path, "is an int of over 4,000 digits", "its hex()")
    elif value is not None and kind not in (bool, int, float):
        raise _refusal(path, f"is {quote(value)}, of type {kind.__name__}", _instead_of(kind))
    return _spend(room, 1)


def _check_text(text: str, path: tuple[object, ...], room: int) -> int:
    room = _spend(room, len(text) + 1)
    if not text.isascii() and _SURROGATE_PAIR.search(text):
        raise _refusal(path, "has a surrogate pair", "the character that it stands for")
    return room


def _instead_of(kind: type) -> str:
    for plain in (str, int, float, list, dict):
        if issubclass(kind, plain):
            return f"a plain {plain.__name__}"
    return _INSTEAD.get(kind.__name__, "its id, or a dict, list, string, number, bool or None")


def _refusal(path: tuple[object, ...], problem: str, instead: str) -> TypeError:
    where = f"argument {path[0]}" + "".join(f"[{quote(step)}]" for step in path[1:])
    return TypeError(f"{where} {problem}, which JSON would change or refuse: pass {instead}")


def _spend(room: int, size: int) -> int:
    if size > room:
        raise ValueError("the arguments are over 1 MiB: keep the data elsewhere, and pass its id")
    return room - size


def decode(text: str) -> tuple[Any, ...]:
    try:
        args = json.loads(text)
    except (ValueError, TypeError, RecursionError) as error:
        raise UnreadableRowError(f"the job's arguments cannot be read: {error}") from error
    if not isinstance(args, list):
        raise UnreadableRowError(f"the job's arguments cannot be read: {quote(args)} is no list")
    return tuple(args)
