"""An echo server that hangs up on idle clients: a `selectors` loop with tickwell's timers.

It shows all that a subclass of AbstractScheduledEventExecutor has to write.
"""

import selectors
import socket
import threading
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any

import tickwell


class SelectorLoop(tickwell.AbstractScheduledEventExecutor):
    def __init__(self) -> None:
        super().__init__()
        self.selector = selectors.DefaultSelector()
        self.thread = threading.Thread(target=self._run)
        self._inbox: deque[Callable[[], object]] = deque()
        self._running = True
        self._ear, self._bell = socket.socketpair()
        self._bell.setblocking(False)
        self.selector.register(self._ear, selectors.EVENT_READ, partial(self._ear.recv, 4096))

    def execute(self, fn: Callable[..., object], /, *args: Any) -> None:
        self._inbox.append(partial(fn, *args))
        with suppress(BlockingIOError):  # a full buffer will wake the loop too
            self._bell.send(b"!")

    def in_event_loop(self) -> bool:
        return threading.current_thread() is self.thread

    def shutdown(self, wait: bool = True, *, cancel_futures: bool = False) -> None:
        self.execute(setattr, self, "_running", False)
        if wait:
            self.thread.join()

    def _run(self) -> None:
        while self._running:
            wait_ns = self.next_scheduled_task_ns()
            for key, _ in self.selector.select(
                None if wait_ns is None else min(wait_ns / 1e9, 3600)
            ):
                key.data()
            for _ in range(len(self._inbox)):
                self._inbox.popleft()()
            now = self.clock.now_ns()  # fixed, so that new timers cannot starve the sockets
            while task := self.poll_scheduled_task(now):
                task.run()
        self.cancel_scheduled_tasks()
        for resource in (self.selector, self._ear, self._bell):
            resource.close()


class Connection:
    def __init__(self, loop: SelectorLoop, server: socket.socket, idle: float) -> None:
        self.loop, self.idle = loop, idle
        self.socket, _ = server.accept()
        self.timeout = loop.schedule(idle, self.close)
        loop.selector.register(self.socket, selectors.EVENT_READ, self.echo)

    def echo(self) -> None:
        with suppress(ConnectionError):
            if data := self.socket.recv(4096):
                self.socket.sendall(data)
                self.timeout.reschedule(self.idle)
                return
        self.close()

    def close(self) -> None:
        self.timeout.cancel()
        self.loop.selector.unregister(self.socket)
        self.socket.close()


def main() -> None:
    with socket.create_server(("127.0.0.1", 0)) as server, SelectorLoop() as loop:
        loop.selector.register(server, selectors.EVENT_READ, partial(Connection, loop, server, 2))
        loop.thread.start()
        with socket.create_connection(server.getsockname()) as client:
            for word in (b"one", b"two"):
                client.sendall(word)
                print("echoed:", client.recv(4096).decode())
            if not client.recv(4096):
                print("the server hung up on an idle client")


if __name__ == "__main__":
    main()
