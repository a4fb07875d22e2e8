"""Stores for jobs that outlive a process."""

from tickwell._stored.row import Reply, Row, Scan, Swap, Swapped
from tickwell._stored.store import Store
from tickwell.claims.memory import MemoryClaims

__all__ = ["MemoryClaims", "Reply", "Row", "Scan", "Store", "Swap", "Swapped"]
