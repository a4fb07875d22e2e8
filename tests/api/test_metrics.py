"""The Prometheus and OpenTelemetry exporters."""

import gc
import os
import urllib.request
import weakref
from concurrent.futures import ThreadPoolExecutor, wait
from datetime import UTC, datetime

import pytest
from support import PATIENCE, fail, nothing, posix_only, run_script

import tickwell
from tickwell.testing import VirtualExecutor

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
        "instrument(a, get_meter_provider()); set_meter_provider(p); instrument(a); instrument(b)",
        "instrument(a); instrument(b, p); instrument(b); set_meter_provider(p)",
    ],
)
def test_opentelemetrys_provider_may_be_set_before_or_after(steps):
    pytest.importorskip("opentelemetry.sdk.metrics")
    result = run_script(f"""
        from opentelemetry.metrics import get_meter_provider, set_meter_provider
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
    in_multi_process_mode(source, tmp_path)


@pytest.fixture
def registry():
    return pytest.importorskip("prometheus_client").CollectorRegistry()


def samples_of(registry, name):
    return [sample for each in registry.collect() for sample in each.samples if sample.name == name]


@pytest.fixture(params=["prometheus", "otel"])
def successes(request, virtual):
    """Instruments `virtual`. It gives the labels of the jobs that have a last success."""
    if request.param == "prometheus":
        registry = request.getfixturevalue("registry")
        tickwell.prometheus.instrument(virtual, registry)
        name = "tickwell_last_success_timestamp_seconds"
        yield lambda: {sample.labels["name"] for sample in samples_of(registry, name)}
        return
    sdk = pytest.importorskip("opentelemetry.sdk.metrics")
    from opentelemetry.sdk.metrics.export import InMemoryMetricReader

    def read():
        (scope,) = reader.get_metrics_data().resource_metrics[0].scope_metrics
        (gauge,) = (metric for metric in scope.metrics if metric.name == "tickwell.last_success")
        return {point.attributes["tickwell.job.name"] for point in gauge.data.data_points}

    provider = sdk.MeterProvider([reader := InMemoryMetricReader()])
    tickwell.otel.instrument(virtual, provider)
    yield read
    provider.shutdown()


def test_a_thousand_periodic_jobs_have_labels_that_one_shots_cannot_take(virtual, successes):
    for i in range(1100):
        virtual.schedule(0, nothing, name=f"tenant {i}")
    names = [f"report {i}" for i in range(1002)]
    for name in names:
        virtual.schedule_at_fixed_rate(1, nothing, name=name)
    virtual.advance(1)
    assert successes() == {*names[:1000], "_other"}


def test_long_and_odd_names_keep_labels_of_their_own(virtual, successes):
    names = ["x" * 254 + "a", "x" * 254 + "b", "x" * 9000 + "a", "x" * 9000 + "b", "\udc80", "?"]
    for name in names:
        virtual.schedule_at_fixed_rate(1, nothing, name=name)
    virtual.advance(1)
    labels = successes()
    assert len(labels) == 6 and labels > set(names[:2]) and max(map(len, labels)) == 255


def test_our_histograms_read_as_the_clients_own(virtual, registry):
    from prometheus_client import CollectorRegistry, Histogram

    bounds = [
        1e-5,
        5e-5,
        1e-4,
        5e-4,
        0.001,
        0.005,
        0.01,
        0.05,
        0.1,
        0.5,
        1,
        5,
        10,
        30,
        60,
        300,
        900,
    ]
    name, expected = "tickwell_duration_seconds", CollectorRegistry()
    histogram = Histogram(name, "", ["executor", "name"], buckets=bounds, registry=expected)
    tickwell.prometheus.instrument(virtual, registry)
    for seconds in [0, *bounds, *(bound + 1e-9 for bound in bounds)]:
        histogram.labels("VirtualExecutor", "job").observe(seconds)
        virtual.schedule(0, virtual.stall, seconds, name="job")
        virtual.advance(0)
    for part in "_bucket", "_count":
        assert samples_of(registry, name + part) == samples_of(expected, name + part)
    [ours], [theirs] = samples_of(registry, name + "_sum"), samples_of(expected, name + "_sum")
    assert ours.value == pytest.approx(theirs.value, rel=1e-12)


def test_lateness_may_sum_to_centuries(virtual, registry):
    tickwell.prometheus.instrument(virtual, registry)
    for _ in range(100):
        virtual.schedule(0, nothing, name="late")
    virtual.stall(10**9)
    virtual.advance(0)
    assert [each.value for each in samples_of(registry, "tickwell_lateness_seconds_sum")] == [1e11]


def test_workers_lose_no_count(registry, eager_switching):
    with tickwell.ScheduledExecutor(workers=4) as executor:
        tickwell.prometheus.instrument(executor, registry)
        for job in [executor.schedule(0, nothing, name="job") for _ in range(3000)]:
            job.result(PATIENCE)
    for name in "runs_total", "duration_seconds_count", "lateness_seconds_count":
        assert [sample.value for sample in samples_of(registry, f"tickwell_{name}")] == [3000]


def test_counts_outlive_their_executor_and_do_not_keep_it(registry):
    for _ in range(2):
        with VirtualExecutor() as executor:
            tickwell.prometheus.instrument(executor, registry)
            executor.submit(nothing)
    gone = weakref.ref(executor)
    del executor
    gc.collect()
    assert gone() is None
    assert [sample.value for sample in samples_of(registry, "tickwell_runs_total")] == [2]


def test_a_broken_provider_costs_no_run(virtual, caplog):
    api = pytest.importorskip("opentelemetry.metrics")

    class Provider(api.NoOpMeterProvider):
        def get_meter(self, name):
            meter = api.NoOpMeter(name)
            meter.create_counter = lambda *_: None
            return meter

    tickwell.otel.instrument(virtual, Provider())
    job = virtual.schedule(0, int, "7", name="job")
    virtual.advance(0)
    assert job.result() == 7 and caplog.messages == ["could not export the metrics of job 'job'"]


def in_multi_process_mode(source, folder):
    pytest.importorskip("prometheus_client")
    return run_script(source, env=os.environ | {"PROMETHEUS_MULTIPROC_DIR": str(folder)})


@posix_only
@pytest.mark.one_form
def test_a_child_with_no_jobs_leaves_no_files(tmp_path):
    source = """
        import os, time, tickwell
        executor = tickwell.ScheduledExecutor()
        tickwell.prometheus.instrument(executor)
        executor.schedule_at_fixed_rate(0.001, int, times=2).result()
        executor.schedule(3600, int)
        for _ in range(5):
            if not os.fork():
                time.sleep(1.5)
                os._exit(0)
        for _ in range(5):
            os.wait()
        print(os.getpid())
    """
    parent = in_multi_process_mode(source, tmp_path).stdout.strip()
    assert {file.stem.rpartition("_")[2] for file in tmp_path.iterdir()} == {parent}


@posix_only
@pytest.mark.one_form
def test_a_fork_does_not_catch_us_holding_the_clients_lock(tmp_path):
    source = """
        import os, signal, threading, time
        from prometheus_client import Counter, values
        import tickwell

        inside = threading.Event()

        def slow_pid():  # The client asks for it with its lock held.
            if executor.in_event_loop() and not inside.is_set():
                inside.set()
                time.sleep(0.3)
            return os.getpid()

        executor = tickwell.ScheduledExecutor(slow_job=None)
        values.ValueClass = values.MultiProcessValue(slow_pid)
        requests = Counter("requests", "")
        tickwell.prometheus.instrument(executor)
        executor.submit(int)
        inside.wait()
        if not (child := os.fork()):
            signal.alarm(10)
            requests.inc()
            os._exit(0)
        assert os.wait() == (child, 0)
    """
    in_multi_process_mode(source, tmp_path)


@posix_only
@pytest.mark.one_form
def test_registries_share_the_files_the_thread_and_the_fork_hook(tmp_path):
    source = """
        import os, threading
        from unittest import mock
        from prometheus_client import CollectorRegistry, multiprocess
        from tickwell.prometheus import instrument
        from tickwell.testing import VirtualExecutor

        registries, executors = [], [VirtualExecutor(), VirtualExecutor()]
        with mock.patch("os.register_at_fork", wraps=os.register_at_fork) as register:
            for executor in executors:
                registries.append(CollectorRegistry())
                instrument(executor, registries[-1])
            if not os.fork():
                os._exit(0)
            os.wait()
        for executor in executors:
            executor.schedule(0, int, name="job")
            executor.advance(0)
        multiprocess.MultiProcessCollector(files := CollectorRegistry())
        labels = {"executor": "VirtualExecutor", "name": "job", "outcome": "ok"}
        runs = files.get_sample_value("tickwell_runs_total", labels)
        print(register.call_count, threading.active_count(), runs)
    """
    assert in_multi_process_mode(source, tmp_path).stdout == "1 2 2.0\n"


def test_a_stored_task_has_a_label_that_one_shots_cannot_take(virtual, successes):
    for i in range(60):
        virtual.schedule(0, nothing, name=f"tenant {i}")
    virtual.advance(0)
    store = tickwell.claims.MemoryClaims()
    remind = store.task("remind", run_on="loop")(nothing)
    with tickwell.testing.virtual_time():
        store.serve(virtual)
        remind.schedule(0)
        virtual.advance(2)
    assert successes() == {"remind"}


@pytest.mark.parametrize("where", [None, "blocking", "pool"])
@pytest.mark.parametrize(
    "options", [{}, {"timeout": PATIENCE}, {"retry": tickwell.Retry(KeyError, first=0.001)}]
)
def test_each_run_counts_once_wherever_it_goes(executor, registry, where, options):
    tickwell.prometheus.instrument(executor, registry)
    with ThreadPoolExecutor(1) as pool:
        run_on = {None: None, "blocking": tickwell.blocking(), "pool": pool}[where]
        options = {"run_on": run_on, **options}
        jobs = [
            executor.schedule(0, nothing, name="good", **options),
            executor.schedule(0, fail, KeyError(), name="bad", **options),
            executor.schedule_with_fixed_delay(0.001, nothing, name="beat", times=3, **options),
        ]
        assert not wait(jobs, PATIENCE).not_done
    executor.shutdown()
    runs = samples_of(registry, "tickwell_runs_total")
    assert {(run.labels["name"], run.labels["outcome"]): run.value for run in runs} == {
        ("good", "ok"): 1,
        ("bad", "error"): 1,
        ("beat", "ok"): 3,
    }
