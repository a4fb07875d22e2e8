"""What every store must do. `MemoryClaims` is the model."""

import pickle
import random
import time

import pytest
from support import on_threads
from support.stores import SHARED, insert, new_row, on, read

from tickwell.claims import MemoryClaims, Scan, Swap, Swapped

pytestmark = [pytest.mark.one_form, on("memory", *SHARED, "pgbouncer")]

DONE, CHANGED = Swapped.DONE, Swapped.CHANGED
TEXTS = [
    *["a", "A", "a ", "a\0", "a\0b", "a\1", "a\\0", "a\\", "\\d800", "\ud800", "\udc80"],
    *["'; DROP TABLE tickwell_jobs; --", '"', "?", "%s", ":p0", "$1", "$$", "*", "{a}:\r\n", "a}b"],
    *["1", "1.0", "01", "null", "😀", "é", "e\u0301"],
]  # fmt: skip


def everything(store, name=None, state=None, limit=7):
    rows = []
    while found := store.page(name, state, rows[-1].id if rows else None, limit):
        assert len(found) <= limit
        rows += found
    return rows


def test_a_swap_needs_the_version_that_it_expects(store):
    first, second = new_row(), new_row(state="running")

    def swap(expected, row):
        reply = store.exchange([Swap(first.id, expected, row)], [first.id], ())
        return *reply.swapped, *reply.found

    assert swap(first.version, second) == (CHANGED,)
    assert swap(None, None) == (DONE,)
    assert swap(None, first) == (DONE, first)
    assert swap(None, second) == swap(None, None) == (CHANGED, first)
    assert swap(first.version ^ 1, second) == swap(first.version ^ 1, None) == (CHANGED, first)
    assert swap(first.version, second) == (DONE, second)
    assert swap(first.version, second) == (CHANGED, second)
    assert swap(second.version, None) == (DONE,)
    assert swap(second.version, None) == (CHANGED,)


def test_every_column_comes_back_as_it_was_given(store):
    args = "[\"\\u0000\\\\ ' ? %s " + "x" * 2**20 + '"]'
    full = new_row(
        version=2**63 - 1,
        state="failed",
        due=253_402_300_799_999_999,
        next_run=-1,
        schedule="30 2 * * * Europe/Zürich",
        outcome="died",
        finished=0,
        args=args,
    )
    empty = new_row(key="", version=0, due=None, next_run=None)
    longest = new_row("😀" * 255, "".join(random.Random(0).choices("\0\\", k=1000)), due=0)
    insert(store, full, empty, longest)
    assert read(store, full.id, empty.id, longest.id, ("n", "x")) == sorted([full, empty, longest])


def test_any_name_or_key_is_plain_text(store):
    rows = [new_row(text, text) for text in TEXTS]
    claimed = [new_row(text, "") for text in TEXTS]
    insert(store, *rows, *claimed)
    scans = [Scan(text, 10, 0, 100) for text in ["", *TEXTS]]
    reply = store.exchange((), [row.id for row in rows], scans)
    assert sorted(reply.found) == sorted(rows)
    assert [sorted(found) for found in reply.scanned] == [sorted(claimed), *([r] for r in rows)]
    assert sorted(everything(store, limit=1)) == sorted(rows + claimed)
    for row, other in zip(rows, claimed, strict=True):
        assert everything(store, row.name) == [other, row]


def test_a_scan_pages_through_rows_that_are_due_together(store):
    rows = [new_row(key=str(number), due=5 + number % 2) for number in range(40)]
    insert(store, *rows, new_row(key="later", due=7), new_row(key="never", due=None))
    pages = store.exchange((), (), [Scan("n", 6, at, 15) for at in (0, 15, 30, 45)]).scanned
    found = [row for page in pages for row in page]
    assert [len(page) for page in pages] == [15, 15, 10, 0]
    assert sorted(found) == sorted(rows) and [row.due for row in found] == [5] * 20 + [6] * 20


def test_a_page_finds_a_rare_state(store):
    rare = [new_row(key=key, state="failed") for key in ("0", "z")]
    insert(store, *rare, *(new_row(key=f"k{number}") for number in range(1100)))
    assert everything(store, state="failed") == everything(store, "n", "failed") == rare
    assert everything(store, "m") == everything(store, state="done") == []


def test_it_agrees_with_the_model(store):
    rng, model = random.Random(1), MemoryClaims()
    ids = [(name, key) for name in "abc" for key in ["", "1", "2", "3"]]
    times = iter(rng.sample(range(10**4), 10**3))
    for _ in range(60):
        swaps = []
        for row_id in rng.sample(ids, rng.randrange(5)):
            current = [row.version for row in read(model, row_id)] or [None]
            due, state = rng.choice([None, next(times)]), rng.choice(["waiting", "done"])
            row = rng.choice([None, *[new_row(*row_id, due=due, state=state)] * 3])
            swaps.append(Swap(row_id, rng.choice([None, 1, *current * 4]), row))
        scans = [Scan(q, rng.randrange(10**4), rng.randrange(2), 2) for q in ["", "a", "b"]]
        call = (swaps, rng.sample(ids, 3), scans)
        ours, right = store.exchange(*call), model.exchange(*call)
        assert (ours.swapped, ours.scanned) == (right.swapped, right.scanned)
        assert sorted(ours.found) == sorted(right.found)
        which = (rng.choice([None, "a", "c"]), rng.choice([None, "done"]))
        assert everything(store, *which, limit=5) == everything(model, *which)


def test_racing_swaps_lose_no_update(store):
    ids = [("n", str(number)) for number in range(4)]

    def add(seed):
        for _ in range(5):
            left = random.Random(seed).sample(ids, len(ids))  # Each locks in its own order.
            while left:
                found = {row.id: row for row in read(store, *left)}
                swaps = [
                    Swap(
                        i, old and old.version, new_row(*i, finished=old.finished + 1 if old else 1)
                    )
                    for i, old in zip(left, map(found.get, left), strict=True)
                ]
                results = store.exchange(swaps, (), ()).swapped
                left = [i for i, result in zip(left, results, strict=True) if result != DONE]

    on_threads(6, add)
    assert [row.finished for row in read(store, *ids)] == [30] * 4


def test_the_clock_is_in_microseconds(store):
    before = time.time_ns() // 1000
    assert before <= store.exchange((), (), ()).now <= time.time_ns() // 1000


def test_it_outlives_a_disconnection_and_a_pickle(store):
    row = new_row()
    store.check()
    insert(store, row)
    store.disconnect()
    copy = pickle.loads(pickle.dumps(store))
    assert read(store, row.id) == read(copy, row.id) == [row] and repr(copy) == repr(store)
