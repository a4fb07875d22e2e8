"""RedisClaims on a real Sentinel and a real Cluster."""

import subprocess
import time
from contextlib import ExitStack, suppress
from functools import partial

import pytest
from support import free_port, nothing, until
from support.stores import DAY, SLOT, nightly, redis_server

from tickwell.claims import RedisClaims
from tickwell.testing import VirtualExecutor

pytestmark = [pytest.mark.stress, pytest.mark.one_form]


def ask(port, *command):
    command = ["redis-cli", "-h", "127.0.0.1", "-p", str(port), *map(str, command)]
    return subprocess.check_output(command, text=True)


def through_sentinel(port):
    from redis import Sentinel

    return Sentinel([("127.0.0.1", port)], socket_timeout=1).master_for("jobs", socket_timeout=1)


def through_cluster(port):
    from redis import RedisCluster

    return RedisCluster("127.0.0.1", port)


def test_a_sentinel_fails_over_between_two_slots(tmp_path):
    with ExitStack() as stack:
        start = lambda *args, **kw: stack.enter_context(redis_server(tmp_path, *args, **kw))  # noqa: E731
        first, primary = start(settings="repl-diskless-sync-delay 0")
        second, _ = start(settings=f"replicaof 127.0.0.1 {first}")
        until(lambda: "master_link_status:up" in ask(second, "INFO"))
        watch = f"sentinel monitor jobs 127.0.0.1 {first} 1\n"
        watch += "sentinel down-after-milliseconds jobs 1000"
        sentinel, _ = start("--sentinel", settings=watch)
        until(lambda: "master-link-status\nok" in ask(sentinel, "SENTINEL", "REPLICAS", "jobs"))

        store = RedisClaims(partial(through_sentinel, sentinel))
        options = {"lease": 0.6, "catch_up": 3600}
        a, winner = nightly(store, partial(time.sleep, 1), **options)
        b, loser = nightly(store, nothing, **options)
        a.advance(DAY)
        until(lambda: ask(second, "HGET", "tickwell:claims:n", "ok") == "1\n")
        primary.kill()
        a.advance(DAY / 2)

        def ran_again():
            a.advance(0.05)
            return store.last("n") == (SLOT + DAY, True)

        def despite_the_outage():
            with suppress(Exception):
                return ran_again()

        until(despite_the_outage)
        b.advance(2 * DAY)
        assert (winner.runs - winner.failures, loser.runs, loser.skipped) == (2, 0, 2)
        assert "role:master" in ask(second, "INFO")


def test_a_cluster_takes_any_name(tmp_path):
    with ExitStack() as stack:
        ports = []
        for node in range(3):
            settings = f"cluster-enabled yes\ncluster-config-file {node}.nodes\n"
            settings += f"cluster-port {free_port()}"
            ports.append(stack.enter_context(redis_server(tmp_path, settings=settings))[0])
        ask(ports[0], "--cluster", "create", *(f"127.0.0.1:{p}" for p in ports), "--cluster-yes")
        until(lambda: all("cluster_state:ok" in ask(port, "CLUSTER", "INFO") for port in ports))

        store = RedisClaims(partial(through_cluster, ports[0]))
        names = ["{a}", "a{b}c", "{}", "a}b", "a{b", "}{", "{{a}}", "é\0", *map(str, range(20))]
        runs = []
        for _ in range(2):
            executor = VirtualExecutor(start=SLOT - DAY / 2)
            options = {"tz": "UTC", "claims": store, "lease": 30}
            for name in names:
                executor.schedule_cron("30 2 * * *", runs.append, name, name=name, **options)
            executor.advance(DAY)
        assert runs == names and all(store.last(name) == (SLOT, True) for name in names)
        assert all(int(ask(port, "DBSIZE")) > 0 for port in ports)
