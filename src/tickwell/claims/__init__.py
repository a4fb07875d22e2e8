"""Stores for jobs that outlive a process."""

from tickwell._stored.row import Reply, Row, Scan, Swap, Swapped
from tickwell._stored.store import Store
from tickwell._stored.task import StoredTask
from tickwell._stored.view import StoredJob
from tickwell.claims._from_url import from_url
from tickwell.claims.memory import MemoryClaims
from tickwell.claims.postgres import PostgresClaims
from tickwell.claims.redis import RedisClaims
from tickwell.claims.sqlite import SQLiteClaims

__all__ = [
    "MemoryClaims",
    "PostgresClaims",
    "RedisClaims",
    "Reply",
    "Row",
    "SQLiteClaims",
    "Scan",
    "Store",
    "StoredJob",
    "StoredTask",
    "Swap",
    "Swapped",
    "from_url",
]
