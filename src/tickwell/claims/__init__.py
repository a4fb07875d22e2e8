"""Stores that let a cron job run at most once per slot, however many processes hold it."""

from tickwell.claims._redis import RedisClaims
from tickwell.claims._sqlite import SQLiteClaims

__all__ = ["RedisClaims", "SQLiteClaims"]
