import os
import re
import threading
import time
import urllib.request
from datetime import UTC, datetime

import pytest
from support import (
    PATIENCE,
    SECOND,
    fail,
    nothing,
    on_threads,
    posix_only,
    run_script,
    running,
    until,
)

import tickwell


def test_stats_are_exact_under_concurrent_use(executor, eager_switching):
    def work(_):
        for _ in range(300):
            executor.schedule(3600, nothing).cancel()
            executor.submit(nothing)
            executor.submit(fail, KeyError())
            executor.schedule(3600, nothing)
            assert executor.stats().pending > 0

    on_threads(4, work)
    until(lambda: executor.stats() == (1200, 1200, 1200, 1200, 0))
    with pytest.raises(AttributeError):
        executor.stats().pending = 0


def test_timers_misses_none_while_the_loop_moves_them(threaded, eager_switching):
    timers = [threaded.schedule(1000 + i, nothing) for i in range(200)]
    assert threaded.timers() == timers

    def shuffle():
        for i, timer in enumerate(timers):
            timer.reschedule(900 + (tickwell.now_ns() + i * 37) % 200)

    churn = threaded.schedule_at_fixed_rate(1e-4, shuffle)
    for _ in range(300):
        assert set(threaded.timers()) - {churn} == set(timers)


def test_observers_see_each_finished_run(tolerant):
    runs, error = [], KeyError()
    tolerant.add_observer(runs.append)
    task = tolerant.submit(fail, error)
    job = tolerant.schedule_at_fixed_rate(1, tolerant.stall, 0.25, name="beat")
    tolerant.schedule(1, nothing).cancel()
    tolerant.advance(1)
    tolerant.remove_observer(runs.append)
    tolerant.advance(1)
    assert runs == [
        ("fail", task, None, None, 0, 0, error),
        ("beat", job, SECOND, None, SECOND, 1.25 * SECOND, None),
    ]


def test_observers_run_on_the_loop_before_termination(executor):
    seen = []
    executor.add_observer(lambda _: seen.append(executor.in_event_loop()))
    executor.submit(nothing)
    executor.schedule(0, nothing, run_on=tickwell.blocking())
    executor.shutdown()
    assert seen == [True, True]


def test_a_slow_job_is_named_with_the_cure(virtual, caplog):
    virtual.submit(nothing).add_done_callback(lambda _: virtual.stall(5))
    virtual.schedule(0, virtual.stall, 1, name="just in time")
    virtual.schedule_with_fixed_delay(10, virtual.stall, 1.5, name="hog")
    virtual.advance(50)
    (warning,) = caplog.messages
    assert "'hog' held the loop for 1.500 s" in warning and "run_on=tickwell.blocking()" in warning


@pytest.mark.parametrize(
    ("workers", "run_on", "where"),
    [(0, None, "on the loop"), (1, None, "on a worker"), (0, tickwell.blocking(), "on a worker")],
)
def test_the_watchdog_logs_a_stuck_jobs_stack(caplog, workers, run_on, where):
    release = threading.Event()

    def stuck_right_here():
        release.wait(PATIENCE)

    with tickwell.ScheduledExecutor(workers=workers, watchdog=0.1, slow_job=None) as executor:
        executor.schedule(0, stuck_right_here, name="culprit", run_on=run_on)
        until(lambda: caplog.messages)
        threading.Event().wait(0.3)  # long enough for it to repeat itself
        release.set()
    (warning,) = caplog.messages
    assert "'culprit'" in warning and where in warning and "in stuck_right_here" in warning


SUCCEEDED_AT = datetime(2000, 1, 1, 0, 0, 12, tzinfo=UTC).timestamp()


def exercise(executor):
    executor.schedule(1, executor.stall, 0.2, name='a "b"\n')
    executor.schedule(1, fail, KeyError(), name="bad")
    executor.schedule(99, nothing)
    executor.advance(2)
    for i in range(5000):
        executor.schedule(0, nothing, name=f"request {i} \udc80")
    executor.advance(0)
    executor.schedule_at_fixed_rate(10, succeed_once, executor, name="late", timeout=1, times=3)
    executor.advance(40)


def succeed_once(executor):
    executor.stall(2 * tickwell.current_run().future.runs)


def test_prometheus_over_http(tolerant):
    client = pytest.importorskip("prometheus_client")
    from prometheus_client.parser import text_string_to_metric_families

    registry = client.CollectorRegistry()
    for _ in range(2):
        tickwell.prometheus.instrument(tolerant, registry=registry)
    exercise(tolerant)
    server, thread = client.start_http_server(0, "127.0.0.1", registry)
    try:
        with tickwell.ScheduledExecutorGroup(2, name="g") as group:
            tickwell.prometheus.instrument(group, registry=registry)
            direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
            text = direct.open(f"http://127.0.0.1:{server.server_port}/metrics").read().decode()
    finally:
        server.shutdown()
        server.server_close()
        thread.join()
    samples = [
        sample for family in text_string_to_metric_families(text) for sample in family.samples
    ]

    def values(metric, **labels):
        return [s.value for s in samples if s.name == metric and labels.items() <= s.labels.items()]

    assert values("tickwell_runs_total", name="bad", outcome="error") == [1]
    assert sum(values("tickwell_runs_total")) == 5005 and len(values("tickwell_runs_total")) == 53
    assert values("tickwell_runs_total", name="late", outcome="error") == [2]
    assert values("tickwell_last_success_timestamp_seconds") == [SUCCEEDED_AT]
    assert values("tickwell_last_success_timestamp_seconds", name="late") == [SUCCEEDED_AT]
    assert values("tickwell_pending", executor="VirtualExecutor") == [1]
    assert values("tickwell_pending", executor="g-1") == [0]
    assert values("tickwell_duration_seconds_sum", name='a "b"\n') == [0.2]
    assert values("tickwell_lateness_seconds_sum", name="bad") == [0.2]


def test_opentelemetry_metrics(tolerant):
    sdk = pytest.importorskip("opentelemetry.sdk.metrics")
    from opentelemetry.sdk.metrics.export import InMemoryMetricReader

    provider = sdk.MeterProvider([reader := InMemoryMetricReader()])
    tickwell.otel.instrument(tolerant, meter_provider=provider)
    exercise(tolerant)
    reader.get_metrics_data()  # A gauge must outlast one collection.
    (scope,) = reader.get_metrics_data().resource_metrics[0].scope_metrics
    points = {(metric.name, metric.unit): metric.data.data_points for metric in scope.metrics}
    provider.shutdown()
    runs = points["tickwell.runs", "{run}"]
    assert (sum(point.value for point in runs), len(runs)) == (5005, 53)
    assert [point.value for point in points["tickwell.pending", "{job}"]] == [1]
    (success,) = points["tickwell.last_success", "s"]
    assert (success.value, success.attributes["tickwell.job.name"]) == (SUCCEEDED_AT, "late")
    for name, total in (("tickwell.lateness", 0.2), ("tickwell.duration", 6.2)):
        assert sum(point.sum for point in points[name, "s"]) == total
        assert points[name, "s"][0].explicit_bounds[0] == 1e-5


@pytest.mark.one_form
@pytest.mark.parametrize(
    "steps",
    [
        "instrument(a); set_meter_provider(p); instrument(a); instrument(b)",
        "instrument(a); instrument(b, p); instrument(b); set_meter_provider(p)",
    ],
)
def test_opentelemetrys_provider_may_be_set_before_or_after(steps):
    pytest.importorskip("opentelemetry.sdk.metrics")
    result = run_script(f"""
        from opentelemetry.metrics import set_meter_provider
        from opentelemetry.sdk.metrics import MeterProvider
        from opentelemetry.sdk.metrics.export import InMemoryMetricReader
        from tickwell.otel import instrument
        from tickwell.testing import VirtualExecutor

        p = MeterProvider([reader := InMemoryMetricReader()])
        a, b = VirtualExecutor(), VirtualExecutor()
        {steps}
        for executor, period in ((a, 1), (b, 2)):
            executor.schedule_at_fixed_rate(period, int, name=str(period))
            executor.advance(3)
        (scope,) = reader.get_metrics_data().resource_metrics[0].scope_metrics
        points = {{metric.name: metric.data.data_points for metric in scope.metrics}}
        for name in ("runs", "pending", "last_success"):
            print(sorted(point.value for point in points["tickwell." + name]))
    """)
    assert (result.stdout, result.stderr) == ("[1, 3]\n[2]\n[946684802.0, 946684803.0]\n", "")


@pytest.mark.parametrize("module", ["prometheus", "otel"])
def test_instrument_says_what_to_do_with_a_scope(module):
    exporter = pytest.importorskip(f"tickwell.{module}", exc_type=ImportError)
    with pytest.raises(TypeError, match="for a scope, pass its parent"):
        exporter.instrument(tickwell.Scope("jobs"))


@posix_only
@pytest.mark.one_form
def test_pending_jobs_are_summed_over_forked_processes(tmp_path):
    pytest.importorskip("prometheus_client")
    source = """
        import os
        from prometheus_client import CollectorRegistry, multiprocess
        from support import stuck, until
        import tickwell

        multiprocess.MultiProcessCollector(registry := CollectorRegistry())
        pending = lambda: registry.get_sample_value("tickwell_pending", {"executor": "jobs"})
        executor = tickwell.ScheduledExecutor(name="jobs", slow_job=None)
        executor.schedule(3600, int)
        tickwell.prometheus.instrument(executor)
        assert pending() == 1
        if not (child := os.fork()):
            with stuck(executor):
                executor.schedule(3600, int)
                until(lambda: pending() == 3)
            os._exit(0)
        assert os.wait() == (child, 0)
        multiprocess.mark_process_dead(child)
        assert pending() == 1
    """
    run_script(source, env=os.environ | {"PROMETHEUS_MULTIPROC_DIR": str(tmp_path)})


def test_the_watchdog_times_each_try_by_itself(caplog):
    def brief():
        if tickwell.current_run().attempt == 1:
            raise OSError
        begun = time.monotonic()
        until(lambda: caplog.messages)
        return time.monotonic() - begun

    retry = tickwell.Retry(OSError, first=0.3, randomize=False)
    with tickwell.ScheduledExecutor(workers=1, watchdog=0.2) as executor:
        took = executor.schedule(0, brief, retry=retry).result(PATIENCE)
    age = float(re.search(r"running for ([\d.]+) s", caplog.text)[1])
    assert 0.2 <= age < took + 0.25


@pytest.mark.parametrize("kind", ["thread", "workers", "asyncio"])
def test_the_current_span_is_the_parent_inside_the_job(kind):
    tracer = pytest.importorskip("opentelemetry.sdk.trace").TracerProvider().get_tracer("test")
    with running(kind) as executor:
        with tracer.start_as_current_span("request") as request:
            job = executor.schedule(0.01, tracer.start_span, "job")
        assert job.result(PATIENCE).parent.span_id == request.get_span_context().span_id


@pytest.mark.parametrize(
    ("module", "use", "extra"),
    [
        ("prometheus_client", "tickwell.prometheus", "prometheus"),
        ("opentelemetry", "tickwell.otel", "otel"),
        ("redis", "tickwell.claims.RedisClaims('redis://127.0.0.1')", "redis"),
    ],
)
def test_a_missing_extra_says_what_to_install(module, use, extra):
    result = run_script(f"import sys, tickwell; sys.modules[{module!r}] = None; {use}", check=False)
    assert f"pip install 'tickwell[{extra}]'" in result.stderr
