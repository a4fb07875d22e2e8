"""Exports an executor's metrics through the official Prometheus client.

In one process, runs are counted in our own cells, which a scrape reads. In the client's
multi-process mode a scrape reads only its files, so each run is written there at once.
"""

import os
import threading
import time
import weakref
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cache, partial
from itertools import accumulate
from typing import Any

from tickwell._executors.protocols import Scheduler
from tickwell._helpers import metric_cells
from tickwell._helpers.metric_cells import BUCKETS, CellRecorder, Series
from tickwell._helpers.metrics import (
    ForwardingRecorder,
    Measured,
    Watched,
    attach,
    pending_by_label,
)
from tickwell._util.errors import missing_extra
from tickwell._util.threads import start_thread

try:
    from prometheus_client import REGISTRY, CollectorRegistry, Counter, Gauge, Histogram, Metric
    from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily
except ImportError as error:
    raise missing_extra("tickwell.prometheus", "prometheus") from error

__all__ = ["instrument"]

_RUNS = ("tickwell_runs", "Finished runs.")
_PENDING = ("tickwell_pending", "Unfinished jobs.")
_LATENESS = ("tickwell_lateness_seconds", "From a run's deadline to its start.")
_DURATION = ("tickwell_duration_seconds", "From a run's start to its end.")
_LAST_SUCCESS = (
    "tickwell_last_success_timestamp_seconds",
    "When the latest good run of a periodic job or stored task ended.",
)
_LABELS = ["executor", "name"]  # Prometheus itself adds `job` when it scrapes.
_BOUNDS = [*(str(float(bound)) for bound in BUCKETS), "+Inf"]
_SAMPLE_EVERY_S = 1
_FORK_PATIENCE_S = 5

_collectors: "weakref.WeakKeyDictionary[CollectorRegistry, _Cells | _Files]"
_collectors = weakref.WeakKeyDictionary()


def instrument(executor: Scheduler, registry: CollectorRegistry = REGISTRY) -> None:
    """Report the runs, pending jobs and last successes of an executor or group to `registry`.

    Calling it again does no harm. With `PROMETHEUS_MULTIPROC_DIR` set, call it in each worker.
    """
    if registry not in _collectors:
        multi_process = "PROMETHEUS_MULTIPROC_DIR" in map(str.upper, os.environ)
        collector = _files() if multi_process else _Cells()
        registry.register(collector)
        _collectors[registry] = collector
    _collectors[registry].add(executor)


class _Cells:
    def __init__(self) -> None:
        self._watched = Watched()
        self._series: dict[tuple[str, str], Series] = {}

    def add(self, executor: Scheduler) -> None:
        for member, label in self._watched.add(executor):
            attach(member, CellRecorder(partial(self._find, label), member.clock))

    def _find(self, executor: str, name: str, recurring: bool) -> Series:
        label = self._watched.job_label(name, recurring)
        key = (executor, label)
        return self._series.get(key) or self._series.setdefault(key, Series(label))

    def collect(self) -> list[Metric]:
        runs = CounterMetricFamily(*_RUNS, labels=[*_LABELS, "outcome"])
        lateness = HistogramMetricFamily(*_LATENESS, labels=_LABELS)
        duration = HistogramMetricFamily(*_DURATION, labels=_LABELS)
        last_success = GaugeMetricFamily(*_LAST_SUCCESS, labels=_LABELS)
        for labels, series in self._series.copy().items():
            for outcome, count in series.runs().items():
                if count:
                    runs.add_metric([*labels, outcome], float(count))
            _add_histogram(lateness, labels, series.lateness)
            _add_histogram(duration, labels, series.duration)
            if series.succeeded_at_ns:
                last_success.add_metric(labels, series.succeeded_at_ns / 1e9)
        return [runs, lateness, duration, last_success, _pending(self._watched)]

    describe = collect  # The registry learns our names from it.


def _add_histogram(
    family: HistogramMetricFamily, labels: tuple[str, str], histogram: metric_cells.Histogram
) -> None:
    counts = list(accumulate(map(float, histogram.counts())))
    if counts[-1]:
        family.add_metric(labels, list(zip(_BOUNDS, counts, strict=True)), histogram.seconds())


def _pending(watched: Watched) -> Metric:
    gauge = GaugeMetricFamily(*_PENDING, labels=["executor"])
    for executor, pending in pending_by_label(watched.executors()).items():
        gauge.add_metric([executor], float(pending))
    return gauge


class _Files:
    """Writes to the client's files. A process has one set of them, whatever its registries.

    The client takes a lock for each write, and a child that inherits it held hangs. So we write
    only under `_writing`, which a fork waits for. A child's first write makes it files that stay
    for good, so it writes nothing until it has a job.

    A thread writes the pending jobs. A timer would not do: they matter most when the loop is stuck.
    """

    def __init__(self) -> None:
        self._watched = Watched()
        histogram = partial(Histogram, labelnames=_LABELS, buckets=BUCKETS, registry=None)
        self._runs = Counter(*_RUNS, [*_LABELS, "outcome"], registry=None)
        self._lateness = histogram(*_LATENESS)
        self._duration = histogram(*_DURATION)
        # A success outlives the process that made the run, and pending jobs do not.
        self._last_success = Gauge(*_LAST_SUCCESS, _LABELS, registry=None, multiprocess_mode="max")
        self._pending = Gauge(*_PENDING, ["executor"], registry=None, multiprocess_mode="livesum")
        self._child: Callable[..., Any] = cache(lambda metric, *labels: metric.labels(*labels))
        self._start()
        if hasattr(os, "register_at_fork"):
            os.register_at_fork(
                before=self._before_fork,
                after_in_parent=self._after_fork,
                after_in_child=self._start,
            )

    def _start(self) -> None:
        self._writing = threading.RLock()
        self._sampled: set[str] = set()  # A label whose executors have gone falls to 0.
        start_thread("tickwell-prometheus", partial(self._keep_sampling, os.getpid()))

    def _before_fork(self) -> None:
        self._writing.acquire(timeout=_FORK_PATIENCE_S)

    def _after_fork(self) -> None:
        with suppress(RuntimeError):  # The fork gave up waiting.
            self._writing.release()

    def add(self, executor: Scheduler) -> None:
        for member, label in self._watched.add(executor):
            attach(member, ForwardingRecorder(partial(self._write, label), member.clock))
        self._sample(even_zero=True)

    def _write(self, executor: str, run: Measured) -> None:
        name = self._watched.job_label(run.name, run.recurring)
        with self._writing:
            self._child(self._runs, executor, name, run.outcome).inc()
            self._child(self._duration, executor, name).observe(run.duration)
            if run.lateness is not None:
                self._child(self._lateness, executor, name).observe(run.lateness)
            if run.succeeded_at is not None:
                self._child(self._last_success, executor, name).set(run.succeeded_at)

    def _keep_sampling(self, pid: int) -> None:
        while os.getpid() == pid:  # A green thread outlives a fork.
            time.sleep(_SAMPLE_EVERY_S)
            with suppress(OSError, MemoryError):  # It costs one sample.
                self._sample(even_zero=False)

    def _sample(self, *, even_zero: bool) -> None:
        pending = pending_by_label(self._watched.executors())
        with self._writing:
            self._sampled.update(label for label, count in pending.items() if count or even_zero)
            for label in self._sampled:
                self._pending.labels(label).set(pending[label])

    def collect(self) -> Iterator[Metric]:
        """This process's part, for a scrape that does not read the files."""
        for metric in self._runs, self._lateness, self._duration, self._last_success:
            yield from metric.collect()
        yield _pending(self._watched)


_files = cache(_Files)
