"""What is particular to a store in Redis."""

import pickle
import traceback
from contextlib import closing

import pytest
from support import on_threads
from support.servers import Proxy, Redis
from support.stores import insert, new_row, read

from tickwell._stored.row import NotSentError
from tickwell.claims import RedisClaims, Scan, Swap, Swapped

pytestmark = pytest.mark.one_form

COMMANDS = "eval evalsha get set hget hset hdel zadd zrem zrangebyscore zrangebylex time scan hmget"


def test_prefixes_keep_applications_apart(redis, redis_url):
    ours, theirs = RedisClaims(redis_url, prefix="shop", poll=3), RedisClaims(redis_url, prefix="b")
    row = new_row(key="")
    insert(ours, row)
    assert all(key.startswith(b"shop:{jobs}:") for key in redis.scan_iter())
    assert read(theirs, row.id) == [] and read(pickle.loads(pickle.dumps(ours)), row.id) == [row]
    for bad in ("", "{a}"):
        with pytest.raises(ValueError, match="prefix"):
            RedisClaims(redis_url, prefix=bad)


def test_a_deleted_job_leaves_nothing(redis, redis_url):
    store, row = RedisClaims(redis_url), new_row()
    insert(store, row)
    store.exchange([Swap(row.id, row.version, None)], (), ())
    assert redis.keys() == [b"tickwell:{jobs}:format"]


@pytest.mark.parametrize("options", [{"decode_responses": True}, {"protocol": 2}, {"protocol": 3}])
def test_a_client_function_is_called_once(redis, redis_server, options):
    calls, row = [], new_row(key="é\udc80")
    store = RedisClaims(lambda: calls.append(1) or redis_server.client(**options))
    assert calls == []
    on_threads(8, lambda _: store.check())
    insert(store, row)
    assert calls == [1] and read(store, row.id) == store.page(None, None, None, 5) == [row]


def test_a_bad_client_function():
    for function in (dict, pytest.importorskip("redis.asyncio").Redis):
        with pytest.raises(TypeError, match="must return a blocking client"):
            RedisClaims(function).check()


def test_an_emptied_server_is_used_again_and_a_newer_format_is_not(redis, redis_url):
    store = RedisClaims(redis_url)
    insert(store, new_row())
    redis.flushall()
    redis.script_flush()
    insert(store, new_row())
    redis.set("tickwell:{jobs}:format", 3)
    with pytest.raises(RuntimeError, match=r"format 3.*upgrade tickwell"):
        read(store, ("n", "k"))


@pytest.mark.parametrize("damage", [b"", b"\xff", b"12\0x", b"x" + b"\0" * 8])
def test_a_damaged_or_missing_row_hides_no_other(redis, redis_url, damage):
    store, good = RedisClaims(redis_url), new_row(key="c")
    insert(store, new_row(key="a"), new_row(key="b"), good)
    redis.hdel("tickwell:{jobs}:rows", "n\0a")
    redis.hset("tickwell:{jobs}:rows", "n\0b", damage)
    bad, found = store.exchange((), (), [Scan("n", 10, 0, 5)]).scanned[0]
    assert found == good and store.page(None, None, None, 5) == [bad, good]
    assert store.exchange([Swap(bad.id, bad.version, None)], (), ()).swapped == [Swapped.DONE]


def test_each_missing_right_shows_at_first_use(redis, redis_server):
    def check(commands):
        rights = ["reset", "on", ">pw", "~tickwell:*", *(f"+{each}" for each in commands)]
        redis.execute_command("ACL", "SETUSER", "limited", *rights)
        redis.flushall()
        redis.script_flush()
        redis.hset("tickwell:claims:old", mapping={"format": 1, "slot": 1})
        store = RedisClaims(redis_server.url.replace("//", "//limited:pw@"))
        store.check()
        return store

    insert(check(COMMANDS.split()), new_row(key=""), new_row())
    for missing in COMMANDS.split():
        with pytest.raises(NotSentError, match=r"permission|can't run"):
            check(set(COMMANDS.split()) - {missing})


def test_a_server_that_may_evict_jobs_is_refused():
    with Redis("maxmemory-policy allkeys-lru") as server:
        store = RedisClaims(server.url)
        store.check()
        server.execute("CONFIG", "SET", "maxmemory", "100mb")
        with pytest.raises(RuntimeError, match=r"allkeys-lru.*noeviction"):
            store.check()
        server.execute("CONFIG", "SET", "maxmemory-policy", "volatile-lru")
        store.check()
        server.execute("CONFIG", "SET", "maxmemory", "1")
        with pytest.raises(NotSentError, match="maxmemory"):
            insert(store, new_row())


def test_a_former_primary_is_left_for_the_new_one():
    with Redis() as old, Redis() as new, closing(Proxy(old.port)) as address:
        store, row = RedisClaims(f"redis://127.0.0.1:{address.port}"), new_row()
        store.check()
        old.execute("REPLICAOF", "127.0.0.1", new.port)
        address.target = new.port
        insert(store, row)
        assert read(RedisClaims(new.url), row.id) == [row]


def test_a_server_that_knows_no_login_does_not_echo_the_password():
    with Redis('rename-command AUTH ""', 'rename-command HELLO ""') as server:
        with pytest.raises(NotSentError, match="unknown command") as caught:
            RedisClaims(server.url.replace("//", "//:s3cret@")).check()
        assert "s3cret" not in "".join(traceback.format_exception(caught.value, limit=0))
