"""A threaded RPC client with request timeouts and a heartbeat.

It takes any Scheduler, so test_rpc_client.py can test it in virtual time.
"""

import itertools
import json
import socket
import threading
from collections.abc import Callable
from typing import Any

import tickwell

Message = dict[str, Any]


class Client:
    def __init__(
        self,
        send: Callable[[Message], object],
        scheduler: tickwell.Scheduler | None = None,
        *,
        timeout: float = 5,
        heartbeat: float = 30,
    ) -> None:
        self._send = send
        self._scheduler = scheduler or tickwell.shared()
        self._timeout = timeout
        self._ids = itertools.count()
        self._waiting: dict[int, tickwell.Promise[Any]] = {}
        self._quiet = heartbeat
        self._heartbeat = self._scheduler.schedule_with_fixed_delay(
            heartbeat, send, {"method": "ping"}, run_on=tickwell.blocking()
        )

    def call(self, method: str, *params: Any) -> tickwell.Future[Any]:
        """Safe from any thread."""
        id = next(self._ids)
        reply = self._waiting[id] = self._scheduler.new_promise()
        reply.add_done_callback(lambda _: self._waiting.pop(id))
        limited = tickwell.with_timeout(self._scheduler, reply, self._timeout)
        self._send({"id": id, "method": method, "params": params})
        self._heartbeat.reschedule(self._quiet)  # any traffic will do as a heartbeat
        return limited

    def received(self, message: Message) -> None:
        if reply := self._waiting.get(message["id"]):
            reply.try_set_result(message["result"])  # it may have just timed out

    def close(self) -> None:
        self._heartbeat.cancel()
        for reply in self._waiting.copy().values():
            reply.cancel()


def main() -> None:
    ours, theirs = socket.socketpair()

    def send(to: socket.socket, message: Message) -> None:
        to.sendall(json.dumps(message).encode() + b"\n")

    def serve() -> None:  # it knows only "add", and ignores the rest
        for request in map(json.loads, theirs.makefile()):
            if request["method"] == "add":
                send(theirs, {"id": request["id"], "result": sum(request["params"])})

    def read() -> None:
        for line in ours.makefile():
            client.received(json.loads(line))

    client = Client(lambda message: send(ours, message), timeout=2)
    for loop in (serve, read):
        threading.Thread(target=loop, daemon=True).start()
    print("add:", client.call("add", 2, 3).result())
    print("unknown:", client.call("unknown").exception())
    client.close()


if __name__ == "__main__":
    main()
