"""Our exceptions, our log, and the one way in which we call a user's callback."""

import logging
import threading
import time
from collections.abc import Callable, Iterable
from types import CoroutineType
from typing import Any


class RejectedError(RuntimeError):
    """The executor did not accept the call."""

    __module__ = "tickwell"


class ShutdownError(RejectedError):
    """The executor has been shut down."""

    __module__ = "tickwell"


class QueueFullError(RejectedError):
    """`max_pending` jobs are already unfinished."""

    __module__ = "tickwell"


class DeadlockError(RuntimeError):
    """The wait could never end, because it blocks the thread that would end it."""

    __module__ = "tickwell"


class StopRepeating(Exception):
    """Raise this in a periodic job to end it. It is not a failure."""

    __module__ = "tickwell"


class _Log(logging.LoggerAdapter):  # type: ignore[type-arg]
    def log(self, level: int, msg: object, *args: object, **options: Any) -> None:
        """A broken handler or stream costs the one record, and never stops its caller."""
        try:
            self.logger.log(level, msg, *args, stacklevel=2, **options)
        except BaseException as error:
            if is_ctrl_c(error):
                raise


log = _Log(logging.getLogger("tickwell"))


def is_ctrl_c(error: BaseException | None) -> bool:
    """Whether it was meant for the program, whichever of our lines it landed on."""
    main = threading.main_thread().ident
    return isinstance(error, KeyboardInterrupt) and threading.get_ident() == main


def quote(value: object) -> str:
    """A short `repr` for a message, whatever a user passed."""
    try:
        text = repr(value)
    except BaseException as error:
        if is_ctrl_c(error):
            raise
        text = f"<{type(value).__name__}>"
    return text if len(text) <= 100 else text[:97] + "..."


def missing_extra(feature: str, extra: str) -> ImportError:
    return ImportError(f"{feature} needs the {extra!r} extra: pip install 'tickwell[{extra}]'")


def wait_for_memory() -> None:
    """Before a last resort, without which a future would never end. It gives up after 2 s."""
    tries = 0  # A small integer needs no memory, and a range would.
    while tries < 200:
        try:
            bytes(2**20)
            return
        except MemoryError:
            tries += 1
            time.sleep(0.01)


def some_of(names: Iterable[str]) -> str:
    return ", ".join(map(quote, list(dict.fromkeys(names))[:10]))


def call_each(role: str, fns: Iterable[Callable[..., Any]], *args: Any) -> bool:
    """Call every one of `fns`, logging what they raise. Returns whether none did."""
    interrupt, clean = None, True
    for fn in fns:
        try:
            if type(result := fn(*args)) is CoroutineType:
                refuse_coroutine(role, result)
        except BaseException as error:
            clean = False
            if log_callback_error(role, fn, error):
                interrupt = error
    if interrupt is not None:
        raise interrupt
    return clean


def refuse_coroutine(role: str, coroutine: Any) -> None:
    coroutine.close()
    raise TypeError(f"nothing awaits the {role}: make it a plain function")


def log_callback_error(role: str, fn: object, error: BaseException) -> bool:
    """Returns whether the error must be raised again."""
    try:
        log.error("the %s %s raised", role, quote(fn), exc_info=error)
    except MemoryError:
        pass
    return is_ctrl_c(error)
