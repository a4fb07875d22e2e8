"""A job outlives the process that was running it. It needs no set-up:

python killed_worker.py
"""

import subprocess
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import tickwell
from tickwell.claims import SQLiteClaims, Store, StoredTask


def send_invoice(order: int) -> None:
    print(f"sending invoice {order}", flush=True)
    time.sleep(1)
    print(f"sent invoice {order}", flush=True)


def open_store(path: str) -> tuple[Store, StoredTask[[int], None]]:
    store = SQLiteClaims(path)
    # The lease is how long a silent worker keeps its job. The default, 60 s, would be a dull wait.
    return store, store.task("invoice", lease=1.5)(send_invoice)


def work(path: str) -> None:
    store, _ = open_store(path)
    with tickwell.Scope("worker", error_handler=lambda run: print(run.error, flush=True)) as worker:
        store.serve(worker)
        tickwell.wait_for_signal()


def main(path: str) -> None:
    store, invoice = open_store(path)
    key = invoice.schedule(0, 42)
    worker = [sys.executable, __file__, path]

    with subprocess.Popen(worker, stdout=subprocess.PIPE, text=True) as first:
        print("first worker:", next(first.stdout or sys.stdin), end="")
        first.kill()
    print("first worker: killed")

    with subprocess.Popen(worker, stdout=subprocess.PIPE, text=True) as second:
        while (job := invoice.get(key)) and job.state != "done":
            time.sleep(0.1)
        second.terminate()
        for line in second.stdout or ():
            print("second worker:", line, end="")
    store.disconnect()


if __name__ == "__main__":
    if sys.argv[1:]:
        work(sys.argv[1])
    else:
        with TemporaryDirectory() as folder:
            main(str(Path(folder, "jobs.db")))
