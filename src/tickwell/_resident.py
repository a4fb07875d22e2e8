"""What interpreter exit and fork do to one executor."""

from collections.abc import Callable

from tickwell._advice import unfinished_names, warn_never_ran
from tickwell._copies import copy_of
from tickwell._dispatch import nothing
from tickwell._errors import log
from tickwell._lifecycle import Lifecycle
from tickwell._process import register
from tickwell._task import Task
from tickwell._time import later, now_ns

# At exit, an executor outlasts those whose last jobs and hooks may need it.
FIRST, AFTER_ITS_USERS, LAST = range(3)


class Resident:
    """One executor's standing in the process. The executor's engine keeps it alive."""

    def __init__(self, lifecycle: Lifecycle) -> None:
        self.lifecycle = lifecycle
        self.exit_wave = FIRST
        self.exit_timeout_ns: int | None = None  # None: its loop is not ours to wait for
        self.quiet = False  # whether to spare the user our advice
        self.reset_loop: Callable[[], None] = nothing  # in a forked child
        lifecycle.resident = self
        register(self)

    def begin_exit(self) -> None:
        self._exit_began = now_ns()
        if not self.quiet:
            warn_never_ran(self.lifecycle.engine, "the program's exit")
        self.lifecycle.exiting = True
        self.lifecycle.shutdown(cancel_futures=False)

    def finish_exit(self) -> None:
        lifecycle, engine = self.lifecycle, self.lifecycle.engine
        if self.exit_timeout_ns is not None:
            left = later(self._exit_began, self.exit_timeout_ns) - now_ns()
            if lifecycle.termination._block(max(left, 0)):
                return
        names = unfinished_names(engine)
        if self.exit_timeout_ns is None:
            why = "its loop is no longer running"
        else:
            why = f"exit_timeout={self.exit_timeout_ns / 1e9:g} ran out"
        hooks = lifecycle.unfinished_hooks()
        if (names or hooks) and not (self.quiet and self.exit_timeout_ns is None):
            log.warning(
                "exiting without %d job(s) and %d shutdown hook(s) of an executor, as %s: %s",
                len(names),
                len(hooks),
                why,
                ", ".join(map(repr, list(dict.fromkeys(names + hooks))[:10])),
            )
        for flight in copy_of(engine.dispatch.flights).values():
            if isinstance(flight.remote, Task):  # given up on: its host need not wait again
                flight.remote._owner.dispatch.write_off(flight.remote)  # type: ignore[attr-defined]
        lifecycle.shutdown(cancel_futures=True)

    def after_fork(self) -> None:
        self._survivors = self.lifecycle.after_fork()
        self.reset_loop()

    def revive(self) -> None:
        engine = self.lifecycle.engine
        while self._survivors:
            job = self._survivors.pop(0)
            engine.recount(job)
            job._revive()
        if engine.closing:
            engine.post(nothing)
