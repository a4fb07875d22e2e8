"""RedisClaims on a real Sentinel and a real Cluster."""

import json
import subprocess
from contextlib import ExitStack, suppress
from pathlib import Path

import pytest
from support import free_port, until
from support.fleet import sentinel
from support.servers import Redis, program
from support.stores import insert, new_row, read

from tickwell.claims import RedisClaims, Scan

pytestmark = [pytest.mark.stress, pytest.mark.one_form]


def test_a_sentinel_fails_over():
    with sentinel() as (watcher, primary, replica):
        finder = watcher.redis.Sentinel([("127.0.0.1", watcher.port)], socket_timeout=1)
        store = RedisClaims(lambda: finder.master_for("jobs", socket_timeout=1))
        before, after = new_row(key="before"), new_row(key="after")
        insert(store, before)
        until(lambda: replica.execute("HLEN", "tickwell:{jobs}:rows") == 1)
        primary.crash()

        def answers():
            with suppress(ConnectionError):
                return read(store, before.id)

        until(answers)
        insert(store, after)
        assert read(RedisClaims(replica.url), before.id, after.id) == [after, before]


@pytest.fixture
def nodes():
    with ExitStack() as stack:
        settings = lambda: ["cluster-enabled yes", f"cluster-port {free_port()}"]  # noqa: E731
        nodes = [stack.enter_context(Redis(*settings())) for _ in range(3)]
        addresses = [f"127.0.0.1:{node.port}" for node in nodes]
        create = [program("redis-cli", "redis-tools"), "--cluster", "create", *addresses]
        subprocess.run([*create, "--cluster-yes"], check=True, capture_output=True)
        until(lambda: all(n.execute("CLUSTER INFO")["cluster_state"] == "ok" for n in nodes))
        yield nodes


def test_a_cluster_migrates_from_every_node_and_takes_any_name(nodes):
    cluster = nodes[0].redis.RedisCluster("127.0.0.1", nodes[0].port)
    old = json.loads((Path(__file__).parent / "fixtures/claims-0.2.0.redis.json").read_bytes())
    for key, fields in old.items():
        cluster.hset(key.encode("utf-8", "surrogatepass"), mapping=fields)
    assert all(node.execute("DBSIZE") for node in nodes)
    store = RedisClaims(lambda: cluster)
    migrated = {job.name: job.state for job in store.jobs()}
    assert len(migrated) == 9 and migrated["leased {a}"] == migrated["leased"] == "running"

    names = ["{a}", "a{b}c", "{}", "a}b", "a{b", "}{", "{{a}}", "é\0", *map(str, range(20))]
    rows = [new_row(name) for name in names]
    insert(store, *rows, *(new_row(name, "") for name in names))
    scanned = store.exchange((), (), [Scan(name, 10, 0, 5) for name in names]).scanned
    assert scanned == [[row] for row in rows]

    owner = cluster.get_node_from_key("tickwell:{jobs}:rows")
    for setting in [("maxmemory", "1gb"), ("maxmemory-policy", "allkeys-lru")]:
        cluster.config_set(*setting, target_nodes=owner)
    with pytest.raises(RuntimeError, match="allkeys-lru"):
        store.check()
