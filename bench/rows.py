"""What is measured, beside which peers, and to what target."""

from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

NETTY = "Netty"
FORMS = {"compiled": "compiled", "interpreted": "pure"}  # a subject, and its build's folder


class Case(NamedTuple):
    """One figure of a row."""

    label: str
    subject: str
    workload: str


@dataclass(frozen=True)
class Row:
    title: str
    workload: str  # a function in workloads/, and its arguments
    peer: str = ""
    target: float | None = None  # the least that the peer's cost over the compiled form's may be
    limit: float | None = None  # the most that the compiled form may cost
    unit: str = "ns"
    variant: str = ""  # how tickwell is set up: see subjects.make
    forms: tuple[str, ...] = tuple(FORMS)
    netty: bool = False
    others: tuple[str, ...] = ()  # peers that no target refers to
    sizes: tuple[int, ...] = ()  # measure the compiled form at each, in place of the subjects
    most_rounds: int | None = None

    def ours(self, form: str) -> str:
        return f"{form}+{self.variant}" if self.variant else form

    def cases(self) -> list[Case]:
        if self.sizes:
            return [Case(str(n), self.ours("compiled"), f"{self.workload} {n}") for n in self.sizes]
        subjects = [*map(self.ours, self.forms), self.peer, *self.others, NETTY * self.netty]
        return [Case(name, name, self.workload) for name in dict.fromkeys(subjects) if name]


_memory = partial(Row, unit="B", most_rounds=1)
_lateness = partial(Row, unit="µs", netty=True, most_rounds=3)

MAIN = [
    Row("churn", "timers.churn", "uvloop", 5, netty=True),
    Row("churn in passes", "timers.churn_in_passes", "uvloop", 2.5, netty=True),
    Row("churn from a thread", "timers.churn_from_threads", "uvloop", 18, netty=True),
    Row("fire", "timers.fire", "uvloop", 2.5, netty=True, others=("asyncio",)),
    Row("poll", "timers.fire", "uvloop", 1.3, variant="subclass"),
    Row("poll, all at once", "timers.fire", "uvloop", 1.3, variant="subclass in bulk"),
    Row("reset", "timers.reset", "uvloop", 15, netty=True),
    Row("periodic", "periodic.always_due", "uvloop", 2.5, netty=True, others=("asyncio",)),
    Row("heartbeats", "periodic.heartbeats", "uvloop", 2, variant="slack"),
    Row("submit", "futures.submit", "pool", 28, netty=True),
    Row("callback", "futures.submit_with_callback", "pool", 25, netty=True),
    Row("round trip", "futures.round_trip", "pool", 1.3, netty=True),
    Row("promise", "futures.promise", "uvloop", 1.5, netty=True),
    Row("timeout", "futures.timeout", "uvloop", 4),
    Row("coroutine", "futures.coroutine", "uvloop", 0.7, variant="uvloop"),
    Row(
        "coroutine, with a timeout",
        "futures.coroutine_with_timeout",
        "uvloop",
        0.8,
        variant="uvloop",
    ),
    Row("await a timer", "futures.await_timer", "uvloop", 0.6, variant="uvloop"),
    _memory("memory", "memory.timers", "uvloop", 2.8, netty=True),
    _memory("memory, periodic", "memory.periodic", "uvloop", 3, netty=True),
    _memory("memory, watched", "memory.watched", "standard future", 6),
    _lateness("lateness", "latency.lateness", NETTY, 1.25, others=("uvloop",)),
    _lateness("lateness, spinning", "latency.lateness", NETTY, 20, variant="spin"),
    Row("start-up", "startup", "pool", 0.7, unit="ms"),
]

_option = partial(Row, forms=("compiled",))
_more = partial(Row, forms=("compiled",), most_rounds=3)

# Where the peer is "compiled", it is tickwell itself without the feature.
MORE = [
    _option("with a timeout", "options.fire", "compiled", 0.6, variant="timeout"),
    _option("with a retry", "options.fire", "compiled", 0.6, variant="retry"),
    _option("periodic, with a timeout", "periodic.always_due", "compiled", 0.6, variant="timeout"),
    _option("with metrics", "options.fire", "compiled", 0.5, variant="prometheus"),
    _option("in a scope", "timers.churn", "compiled", 0.8, variant="scope"),
    _option("on blocking()", "options.on_a_pool", "uvloop", 6),
    _more("a group of two", "timers.churn_on_members", "compiled", variant="group"),
    _more("churn from 1 thread", "timers.churn_from_threads 1", "uvloop"),
    _more("churn from 2 threads", "timers.churn_from_threads 2", "uvloop"),
    _more("churn on uvloop", "timers.churn", "uvloop", variant="uvloop"),
    _more("submit to workers", "futures.submit", "pool of 4", variant="workers", most_rounds=1),
    _more("cron, 100,000 in one minute", "cron.same_minute", limit=30, unit="µs", most_rounds=1),
    _more("longest pause", "latency.pause", unit="ms"),
    _more("longest pause, collector off", "latency.pause off", unit="ms", most_rounds=1),
]


def _growth(title: str, workload: str, variant: str = "") -> Row:
    return Row(f"growth: {title}", workload, variant=variant, sizes=(2000, 20_000), most_rounds=3)


GROWTH = [
    _growth("shutdown, jobs in flight", "growth.shutdown_in_flight"),
    _growth("shutdown, periodic jobs", "growth.shutdown_periodic"),
    _growth("shutdown, cancel_futures", "growth.shutdown_cancelling"),
    _growth("shutdown, graceful", "growth.shutdown_gracefully"),
    _growth("close a scope of n jobs", "growth.close_scope", "scope"),
    _growth("close n scopes", "growth.close_scopes"),
    _growth("fork, surviving jobs", "growth.fork"),
    _growth("cancel timers", "growth.cancel_timers"),
    _growth("cancel periodic jobs", "growth.cancel_periodic"),
    _growth("add listeners", "growth.watchers listeners add"),
    _growth("remove listeners", "growth.watchers listeners remove"),
    _growth("call listeners", "growth.watchers listeners call"),
    _growth("add callbacks", "growth.watchers callbacks add"),
    _growth("call callbacks", "growth.watchers callbacks call"),
    _growth("wait for n futures", "growth.wait_for_many wait"),
    _growth("as_completed of n futures", "growth.wait_for_many as_completed"),
    _growth("n tasks await one future", "growth.many_waiters", "asyncio"),
    _growth("runs in flight", "growth.runs_in_flight"),
    _growth("coroutines in flight", "growth.coroutines_in_flight", "asyncio"),
    _growth("missed cron slots", "cron.missed_slots"),
]

BESIDE = [
    Row(f"{name} beside", f"timers.{name}", sizes=(10**4, 10**5, 10**6, 10**7), most_rounds=1)
    for name in ("churn", "fire")
]

ALL = MAIN + MORE + GROWTH + BESIDE
