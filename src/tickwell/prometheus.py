"""Exports an executor's metrics through the official Prometheus client."""

import os
import threading
import time
import weakref
from collections.abc import Iterator
from contextlib import suppress
from functools import cache, partial
from typing import Any

from tickwell._executors.protocols import Scheduler
from tickwell._futures.run import Run
from tickwell._helpers.metrics import BUCKETS, Watched, pending_by_label
from tickwell._util.errors import missing_extra
from tickwell._util.threads import start_thread

try:
    from prometheus_client import REGISTRY, CollectorRegistry, Counter, Gauge, Histogram
    from prometheus_client.core import GaugeMetricFamily
except ImportError as error:
    raise missing_extra("tickwell.prometheus", "prometheus") from error

__all__ = ["instrument"]

_PENDING = ("tickwell_pending", "Unfinished jobs.")
_SAMPLE_EVERY_S = 1

_metrics: "weakref.WeakKeyDictionary[CollectorRegistry, _Metrics]" = weakref.WeakKeyDictionary()


def instrument(executor: Scheduler, registry: CollectorRegistry = REGISTRY) -> None:
    """Report the executor's runs, pending jobs and last successes to `registry`."""
    if registry not in _metrics:
        _metrics[registry] = _Metrics(registry)
    _metrics[registry].add(executor)


class _Metrics:
    def __init__(self, registry: CollectorRegistry) -> None:
        self._watched = Watched(self._observe)
        labels = ["executor", "name"]  # Prometheus itself adds `job` when it scrapes.
        runs = Counter("tickwell_runs", "Finished runs.", [*labels, "outcome"], registry=registry)
        histogram = partial(Histogram, labelnames=labels, buckets=BUCKETS, registry=registry)
        lateness = histogram("tickwell_lateness_seconds", "From a run's deadline to its start.")
        duration = histogram("tickwell_duration_seconds", "From a run's start to its end.")
        last_success = Gauge(
            "tickwell_last_success_timestamp_seconds",
            "When a periodic job's latest good run ended.",
            labels,
            registry=registry,
            multiprocess_mode="max",  # It outlives the process that made the run.
        )
        self._runs: Any = cache(runs.labels)
        self._lateness: Any = cache(lateness.labels)
        self._duration: Any = cache(duration.labels)
        self._last_success: Any = cache(last_success.labels)
        registry.register(self)
        multi_process = "PROMETHEUS_MULTIPROC_DIR" in map(str.upper, os.environ)
        self._sampler = _Sampler(self._watched) if multi_process else None

    def add(self, executor: Scheduler) -> None:
        self._watched.add(executor)
        if self._sampler is not None:
            self._sampler.sample()

    def _observe(self, executor: str, run: Run) -> None:
        name, outcome, lateness, duration, succeeded_at = self._watched.measure(run)
        self._runs(executor, name, outcome).inc()
        self._duration(executor, name).observe(duration)
        if lateness is not None:
            self._lateness(executor, name).observe(lateness)
        if succeeded_at is not None:
            self._last_success(executor, name).set(succeeded_at)

    def collect(self) -> Iterator[GaugeMetricFamily]:
        gauge = GaugeMetricFamily(*_PENDING, labels=["executor"])
        for executor, pending in pending_by_label(self._watched.executors()).items():
            gauge.add_metric([executor], pending)
        yield gauge


class _Sampler:
    """In multi-process mode a scrape reads only files, so a thread writes the pending jobs there.

    A timer would not do, as the count matters most when the loop is stuck.
    """

    def __init__(self, watched: Watched) -> None:
        self._watched = watched
        self._gauge = Gauge(*_PENDING, ["executor"], registry=None, multiprocess_mode="livesum")
        self._labels: set[str] = set()  # One whose executors have gone falls to 0.
        self._start()
        if hasattr(os, "register_at_fork"):
            os.register_at_fork(
                before=lambda: self._writing.acquire(),
                after_in_parent=lambda: self._writing.release(),
                after_in_child=self._start,
            )

    def _start(self) -> None:
        self._writing = threading.RLock()  # A fork waits, or the client's own lock could stay held.
        start_thread("tickwell-prometheus", partial(self._keep_sampling, os.getpid()))

    def _keep_sampling(self, pid: int) -> None:
        while os.getpid() == pid:  # A green thread outlives a fork.
            time.sleep(_SAMPLE_EVERY_S)
            with suppress(OSError, MemoryError):  # It costs one sample.
                self.sample()

    def sample(self) -> None:
        pending = pending_by_label(self._watched.executors())
        with self._writing:
            self._labels.update(pending)
            for label in self._labels:
                self._gauge.labels(label).set(pending[label])
