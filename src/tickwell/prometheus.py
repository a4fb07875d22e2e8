"""Exports an executor's metrics through the official Prometheus client."""

import weakref
from collections.abc import Iterator
from functools import cache, partial
from typing import Any

from tickwell._executors.protocols import Scheduler
from tickwell._futures.run import Run
from tickwell._helpers.metrics import BUCKETS, Watched, measure
from tickwell._util.errors import missing_extra

try:
    from prometheus_client import REGISTRY, CollectorRegistry, Counter, Histogram
    from prometheus_client.core import GaugeMetricFamily
except ImportError as error:
    raise missing_extra("tickwell.prometheus", "prometheus") from error

__all__ = ["instrument"]

_metrics: "weakref.WeakKeyDictionary[CollectorRegistry, _Metrics]" = weakref.WeakKeyDictionary()


def instrument(executor: Scheduler, registry: CollectorRegistry = REGISTRY) -> None:
    """Report the executor's runs, pending jobs, lateness and durations to `registry`."""
    if registry not in _metrics:
        _metrics[registry] = _Metrics(registry)
    _metrics[registry].watched.add(executor)


class _Metrics:
    def __init__(self, registry: CollectorRegistry) -> None:
        self.watched = Watched(self.observe)
        labels = ["executor", "name"]  # not `job`, which Prometheus adds when it scrapes
        runs = Counter("tickwell_runs", "Finished runs.", [*labels, "outcome"], registry=registry)
        histogram = partial(Histogram, labelnames=labels, buckets=BUCKETS, registry=registry)
        lateness = histogram("tickwell_lateness_seconds", "From a run's deadline to its start.")
        duration = histogram("tickwell_duration_seconds", "From a run's start to its end.")
        self._runs: Any = cache(runs.labels)
        self._lateness: Any = cache(lateness.labels)
        self._duration: Any = cache(duration.labels)
        registry.register(self)

    def observe(self, executor: str, run: Run) -> None:
        name = self.watched.job_label(run.name)
        outcome, lateness, duration = measure(run)
        self._runs(executor, name, outcome).inc()
        self._duration(executor, name).observe(duration)
        if lateness is not None:
            self._lateness(executor, name).observe(lateness)

    def collect(self) -> Iterator[GaugeMetricFamily]:
        gauge = GaugeMetricFamily("tickwell_pending", "Unfinished jobs.", labels=["executor"])
        for executor, pending in self.watched.pending().items():
            gauge.add_metric([executor], pending)
        yield gauge
