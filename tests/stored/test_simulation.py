"""Fleets in simulated time, judged against one process that never dies."""

from collections import Counter

import pytest
from simulation.story import Story

from tickwell._stored import edits, rules, slots
from tickwell._stored.clock import StoreClock
from tickwell._stored.held import HeldTry
from tickwell._stored.leases import Leases
from tickwell._stored.row import Swapped
from tickwell.claims import MemoryClaims

pytestmark = pytest.mark.one_form

DAYS = 50


@pytest.fixture(autouse=True)
def quiet(caplog):
    caplog.set_level("CRITICAL", "tickwell")


def play(seeds):
    counts = Counter()
    for seed in seeds:
        try:
            counts.update(Story(seed).play(DAYS))
        except Exception as error:
            error.add_note(f"in Story({seed})")
            raise
    return counts


def test_a_sample_of_fleets():
    counts = play(range(40))
    assert all(counts[each] for each in ["exact", "retries", "reruns", "given back", "overlaps"])


@pytest.mark.stress
@pytest.mark.parametrize("first", range(1000, 3000, 250))
def test_a_hundred_thousand_days(first):
    assert play(range(first, first + 250))["tries"] > 5000


def blind_swap(real):
    def swap(self, swap):
        row = self._rows.get(swap.id)
        return real(self, swap._replace(expected=row and row.version))

    return swap


def failing(kind):
    def plant(real):
        def finish(job, lease, terms, ending):
            ending = ending._replace(kind="failed") if ending.kind == kind else ending
            return real(job, lease, terms, ending)

        return finish

    return plant


def forgetful(real):
    def on_taken(self, holding, swapped):
        real(self, holding, Swapped.DONE if swapped is None else swapped)

    return on_taken


BUGS = {
    "swaps ignore the version": (MemoryClaims, "_swap", blind_swap),
    "the host's clock decides": (StoreClock, "earliest", lambda _: lambda c: c.instant().wall),
    "a suspend goes unnoticed": (StoreClock, "latest", lambda _: StoreClock.earliest),
    "a lost lease goes unnoticed": (HeldTry, "holds_lease", lambda _: lambda _: True),
    "a lost reply counts as a win": (Leases, "_on_taken", forgetful),
    "leases are short": (rules, "lapses_at", lambda real: lambda *a: real(*a) - 45 * 10**6),
    "no grace after an outage": (rules, "lapses_at", lambda _: lambda lease, *_: lease.expires),
    "no reruns": (rules, "will_rerun", lambda _: lambda *_: False),
    "endless reruns": (rules, "will_rerun", lambda _: lambda lease, _: not lease.last),
    "a deploy fails its runs": (rules, "finish", failing("interrupted")),
    "a refusal fails the run": (rules, "finish", failing("unstarted")),
    "retries do not wait": (
        rules,
        "next_try",
        lambda real: lambda run, failure: real(run, failure._replace(wait=0)),
    ),
    "no catching up": (slots.Offer, "floor", lambda _: lambda o, job: max(job.passed, o.since)),
    "every missed slot runs": (
        slots.Offer,
        "due_slot",
        lambda real: lambda offer, job, now: real(offer, job, now) and offer.first_slot(job),
    ),
    "a replaced job goes on": (
        edits,
        "replace",
        lambda real: lambda old, new: real(old, new)._replace(lease=old and old.lease),
    ),
    "a cancel drops the lease": (edits, "cancel", lambda _: lambda job, now: None),
    "a pause does nothing": (
        edits,
        "pause",
        lambda real: (
            lambda job, now: job and real(job, now)._replace(paused=False, since=job.since + 1)
        ),
    ),
}


@pytest.mark.parametrize("bug", BUGS)
def test_it_finds_a_planted_bug(monkeypatch, bug):
    owner, name, plant = BUGS[bug]
    monkeypatch.setattr(owner, name, plant(getattr(owner, name)))
    with pytest.raises(AssertionError) as caught:
        play(range(300))
    assert caught.traceback[-1].path.parent.name == "simulation"
