"""The base of the stores that several processes can share."""

from abc import abstractmethod
from collections.abc import Iterable
from functools import partial

from tickwell._stored.store import Store
from tickwell.claims._tally import Tally


class SharedStore(Store):
    #: Whether first use makes the store, or migrates it. The command line does neither.
    _creates = True

    @abstractmethod
    def _tally(self) -> Iterable[Tally]:
        """Every row, counted."""

    def _remake(self, address: object, **options: object) -> tuple[object, ...]:
        """For `__reduce__`: a copy has the address and the options, and no task or connection."""
        return partial(type(self), poll=self._poll_ns / 1e9, **options), (address,)
