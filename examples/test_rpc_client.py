"""Minutes of timeouts and heartbeats, tested in no time."""

from rpc_client import Client

from tickwell.testing import VirtualExecutor


def test_a_request_times_out_and_a_late_reply_is_ignored():
    time = VirtualExecutor()
    client = Client(lambda message: None, time, timeout=5)
    answered, forgotten = client.call("a"), client.call("b")
    time.advance(4.999)
    client.received({"id": 0, "result": "just in time"})
    time.advance(0.001)
    client.received({"id": 1, "result": "too late"})
    assert answered.result() == "just in time"
    assert isinstance(forgotten.exception(), TimeoutError)


def test_it_pings_only_when_quiet():
    time, sent = VirtualExecutor(), []
    client = Client(sent.append, time, heartbeat=30)
    time.advance(29)
    client.call("a")
    time.advance(61)
    client.close()
    time.advance(600)
    assert [message["method"] for message in sent] == ["a", "ping", "ping"]
