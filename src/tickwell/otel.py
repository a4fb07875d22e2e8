"""Exports an executor's metrics through the OpenTelemetry API.

Until the global provider is set, the API gives out a proxy, which later forwards to it. So two of
our `_Metrics` may come to share a provider. It then calls only the callbacks that came first, which
must answer for both, and an executor that both watch must count once.

The API has no histogram that is read at collection, so each run is handed over as it ends.
"""

import weakref
from collections.abc import Iterator
from functools import partial
from typing import Any

from tickwell._executors.protocols import Scheduler
from tickwell._helpers.metric_cells import BUCKETS
from tickwell._helpers.metrics import (
    ForwardingRecorder,
    Measured,
    Watched,
    attach,
    pending_by_label,
)
from tickwell._util.errors import missing_extra

try:
    from opentelemetry.metrics import MeterProvider, Observation, get_meter_provider
except ImportError as error:
    raise missing_extra("tickwell.otel", "otel") from error

__all__ = ["instrument"]

_EXECUTOR, _JOB = "tickwell.executor.name", "tickwell.job.name"

_metrics: "weakref.WeakKeyDictionary[MeterProvider, _Metrics]" = weakref.WeakKeyDictionary()
# Whom each executor reports to, and under which label.
_targets: "weakref.WeakKeyDictionary[Any, list[tuple[_Metrics, str]]]" = weakref.WeakKeyDictionary()


def instrument(executor: Scheduler, meter_provider: MeterProvider | None = None) -> None:
    """Report the runs, pending jobs and last successes of an executor or group.

    The default is the global provider, which may be set later. Calling it again does no harm.
    """
    provider = get_meter_provider() if meter_provider is None else meter_provider
    if provider not in _metrics:
        _metrics[provider] = _Metrics(provider)
    for member, label in _metrics[provider].watched.add(executor):
        if member not in _targets:
            _targets[member] = []
            attach(member, ForwardingRecorder(partial(_send, _targets[member]), member.clock))
        _targets[member].append((_metrics[provider], label))


def _send(targets: "list[tuple[_Metrics, str]]", run: Measured) -> None:
    one_for_each_provider = {target[0].destination(): target for target in targets}
    for metrics, label in one_for_each_provider.values():
        metrics.record(label, run)


class _Metrics:
    def __init__(self, provider: MeterProvider) -> None:
        self.watched = Watched()
        self._provider = weakref.ref(provider)
        self._is_global = provider is get_meter_provider()  # Only a proxy is ever replaced.
        self._successes: dict[tuple[str, str], float] = {}
        meter = provider.get_meter("tickwell")
        histogram = partial(meter.create_histogram, explicit_bucket_boundaries_advisory=BUCKETS)
        self._runs = meter.create_counter("tickwell.runs", "{run}", "Finished runs.")
        self._lateness = histogram("tickwell.lateness", "s", "From a run's deadline to its start.")
        self._duration = histogram("tickwell.duration", "s", "From a run's start to its end.")
        meter.create_observable_up_down_counter(
            "tickwell.pending", [self._pending], "{job}", "Unfinished jobs."
        )
        meter.create_observable_gauge(
            "tickwell.last_success",
            [self._last_success],
            "s",
            "When the latest good run of a periodic job or stored task ended.",
        )

    def destination(self) -> int:
        return id(get_meter_provider() if self._is_global else self._provider())

    def _sharers(self) -> "list[_Metrics]":
        everyone = [ref() for ref in _metrics.keyrefs()]
        alive = (_metrics[provider] for provider in everyone if provider is not None)
        return [other for other in alive if other.destination() == self.destination()]

    def record(self, executor: str, run: Measured) -> None:
        name = self.watched.job_label(run.name, run.recurring)
        attributes = {_EXECUTOR: executor, _JOB: name}
        self._runs.add(1, {**attributes, "tickwell.run.outcome": run.outcome})
        self._duration.record(run.duration, attributes)
        if run.lateness is not None:
            self._lateness.record(run.lateness, attributes)
        if run.succeeded_at is not None:
            self._successes[executor, name] = run.succeeded_at

    def _pending(self, _: object) -> Iterator[Observation]:
        executors: dict[Any, str] = {}
        for sharer in self._sharers():
            executors |= sharer.watched.executors()
        for executor, pending in pending_by_label(executors).items():
            yield Observation(pending, {_EXECUTOR: executor})

    def _last_success(self, _: object) -> Iterator[Observation]:
        successes = [
            item for sharer in self._sharers() for item in sharer._successes.copy().items()
        ]
        for (executor, name), when in dict(sorted(successes)).items():
            yield Observation(when, {_EXECUTOR: executor, _JOB: name})
