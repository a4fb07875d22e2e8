"""The store that a URL names."""

from urllib.parse import unquote

from tickwell._stored.store import Store
from tickwell.claims._urls import split_scheme
from tickwell.claims.memory import MemoryClaims
from tickwell.claims.postgres import PostgresClaims
from tickwell.claims.redis import RedisClaims
from tickwell.claims.sqlite import SQLiteClaims


def from_url(url: str) -> Store:
    """The store at `url`. Nothing connects until it is used.

    Args:
        url: One of `sqlite:///relative/path`, `sqlite:////absolute/path`,
            `postgresql://user:password@host/database`, `redis://host:6379/0` and `memory://`.
            A driver's name, as in `postgresql+asyncpg://`, is ignored.

    Raises:
        ValueError: It is none of those, or has a bad part.
    """
    if not isinstance(url, str):
        raise TypeError(
            f"url must be a string such as 'sqlite:///jobs.db', not {type(url).__name__}"
        )
    match split_scheme(url):
        case "sqlite", rest:
            return SQLiteClaims(_sqlite_path(rest))
        case "postgresql" | "postgres", _:
            return PostgresClaims(url)
        case "redis" | "rediss" | "unix", _:
            return RedisClaims(url)
        case "memory", "":
            return MemoryClaims()
    raise ValueError(
        "url names no store: write sqlite:///jobs.db for a file, "
        "postgresql://user:password@host/database, redis://host:6379/0 or memory://"
    )


def _sqlite_path(rest: str) -> str:
    if not rest.startswith("/") or "?" in rest:
        raise ValueError(
            "a SQLite URL has a path, and no host or options: write sqlite:///relative/path "
            "with three slashes, or sqlite:////absolute/path with four"
        )
    return unquote(rest[1:])
