"""Exports an executor's metrics through the OpenTelemetry API."""

import weakref
from collections.abc import Iterator
from functools import partial

from tickwell._executors.protocols import Scheduler
from tickwell._futures.run import Run
from tickwell._helpers.metrics import BUCKETS, Watched, measure
from tickwell._util.errors import missing_extra

try:
    from opentelemetry.metrics import MeterProvider, Observation, get_meter_provider
except ImportError as error:
    raise missing_extra("tickwell.otel", "otel") from error

__all__ = ["instrument"]

_metrics: "weakref.WeakKeyDictionary[MeterProvider, _Metrics]" = weakref.WeakKeyDictionary()


def instrument(executor: Scheduler, meter_provider: MeterProvider | None = None) -> None:
    """Report the executor's runs, pending jobs, lateness and durations to `meter_provider`."""
    provider = get_meter_provider() if meter_provider is None else meter_provider
    if provider not in _metrics:
        _metrics[provider] = _Metrics(provider)
    _metrics[provider].watched.add(executor)


class _Metrics:
    def __init__(self, provider: MeterProvider) -> None:
        self.watched = Watched(self.observe)
        meter = provider.get_meter("tickwell")
        histogram = partial(meter.create_histogram, explicit_bucket_boundaries_advisory=BUCKETS)
        self._runs = meter.create_counter("tickwell.runs", "{run}", "Finished runs.")
        self._lateness = histogram("tickwell.lateness", "s", "From a run's deadline to its start.")
        self._duration = histogram("tickwell.duration", "s", "From a run's start to its end.")
        meter.create_observable_up_down_counter(
            "tickwell.pending", [self._pending], "{job}", "Unfinished jobs."
        )

    def observe(self, executor: str, run: Run) -> None:
        attributes = {
            "tickwell.executor.name": executor,
            "tickwell.job.name": self.watched.job_label(run.name),
        }
        outcome, lateness, duration = measure(run)
        self._runs.add(1, {**attributes, "tickwell.run.outcome": outcome})
        self._duration.record(duration, attributes)
        if lateness is not None:
            self._lateness.record(lateness, attributes)

    def _pending(self, _: object) -> Iterator[Observation]:
        for executor, pending in self.watched.pending().items():
            yield Observation(pending, {"tickwell.executor.name": executor})
