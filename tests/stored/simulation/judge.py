"""Holds a fleet to what one process that never dies would have done.

It watches the functions, and not the rows. It allows a departure only if it has seen the cause.
"""

from collections import defaultdict
from dataclasses import dataclass, field
from random import Random

from tickwell._stored.view import view

from .world import ATTEMPTS, CONCURRENCY, KEEP, LEASE, RERUNS, RETRY_WAIT, SECOND


@dataclass
class Run:
    """One call of a function."""

    process: object
    request: object
    started: int
    duration: int
    fails: bool
    heeds_stop: bool
    outcome: str | None = None
    ended: int | None = None


@dataclass
class Record:
    """What has been asked of a job, and what it has done."""

    runs: list = field(default_factory=list)  # Since the last verdict.
    tries: dict = field(default_factory=lambda: defaultdict(list))  # By slot, or by argument.
    latest: int = 0  # The latest slot that has started.
    owed_after: int = 0  # Every later slot is owed, or else one that follows it.
    wanted: int | None = None  # A one-shot's argument.
    due: dict = field(default_factory=dict)  # When each argument was to run.
    withdrawn: dict = field(default_factory=dict)  # When it was replaced or cancelled.
    paused_at: int | None = None
    asked: list = field(default_factory=list)  # The times of `run_now`.
    meddled_at: int = 0  # When it was last cancelled, or its row locked.


def script(name, work, failures):
    """How long a try takes, and whether it fails: the same wherever it runs."""
    draw = Random(f"{name} {work} {failures}").random()
    return (1, 1, 1, 1, 25, 25, 100)[int(draw * 1000) % 7] * SECOND, draw < 0.12 + 0.3 * (
        name == "remind"
    )


def one_process(name, slots):
    """The slots that it would run, of a series of them, and how many tries each would take."""
    made, free_at = [], 0
    while slots:
        now = max(free_at, slots[0])
        slot = max(slot for slot in slots if slot <= now)
        slots = [later for later in slots if later > slot]
        for failures in range(ATTEMPTS):
            duration, fails = script(name, slot, failures)
            made.append(slot)
            free_at = now + duration
            now = free_at + RETRY_WAIT
            if not fails:
                break
    return made


class Judge:
    def __init__(self, world):
        self.world = world
        self.records = defaultdict(Record)
        self.outages = []
        self.troubled = False  # Whether anything has gone wrong since the last verdict.
        self.deaths = 0  # How many lapsed leases have been reported since then.
        self.counts = defaultdict(int)

    def reported(self, process, error):
        if str(error) == "it failed":  # It would have been tried again, had it not been replaced.
            return
        assert self.troubled, f"an error in good weather: {error}"
        assert isinstance(error, OSError) or "lapsed" in str(error), repr(error)
        self.deaths += "lapsed" in str(error)

    def started(self, process, request):
        now, record = self.world.now, self.records[request.id]
        slot = None if request.args else request.run.slot
        work = request.args[0] if request.args else slot
        earlier = record.tries[work]
        taken = request.lease.started
        assert now < request.lease.expires, "a run started without the lease"
        self._check_alone(process, request, record)
        asked = any(time >= (earlier[0].started - LEASE if earlier else 0) for time in record.asked)
        if record.paused_at is not None and taken > record.paused_at:
            assert any(time >= record.paused_at for time in record.asked), "a paused job ran"
        if slot is not None:
            assert now >= slot, "a slot ran early"
            assert slot >= record.latest or record.asked or record.meddled_at, "slots out of order"
            record.latest = max(record.latest, slot)
        elif work is not None:
            assert now >= record.due[work] or asked, "a job ran early"
            assert taken <= record.withdrawn.get(work, now), "a job ran after it was withdrawn"
        if earlier and not asked and not record.meddled_at:
            self._check_repeat(process, earlier)
        draw = script(request.id[0], work, request.run.failures)
        run = Run(process, request, now, *draw, self.world.random.random() < 0.4)
        earlier.append(run)
        record.runs.append(run)
        self.counts["tries"] += 1
        return run

    def ended(self, run, outcome):
        run.outcome, run.ended = outcome, self.world.now
        self.counts[outcome] += 1

    def _check_alone(self, process, request, record):
        for other in record.runs:
            if other.outcome is None and other.process.alive:
                assert other.process is not process, "a process overlapped its own run"
                assert not other.request.holds_lease(), "two runs overlapped, and neither knew"
                assert self._was_cut_off(other, process) or record.meddled_at, "a lease was stolen"
                self.counts["overlaps"] += 1
        runs = [run for each in self.records.values() for run in each.runs]
        ours = [r for r in runs if r.process is process and not r.outcome and r.request.id[1]]
        assert not request.id[1] or len(ours) < CONCURRENCY, "too many at once"

    def _check_repeat(self, process, earlier):
        last = earlier[-1]
        failed = [run for run in earlier if run.outcome == "failed"]
        if last.outcome == "interrupted":
            self.counts["given back"] += 1
        elif self._was_cut_off(last, process):
            self.counts["reruns"] += 1
            dead = [run for run in earlier if run.outcome is None]
            assert len(dead) <= RERUNS, "too many reruns"
        else:
            assert last.outcome == "failed", "a run was repeated for no reason"
            assert self.world.now >= last.ended + RETRY_WAIT, "a retry came early"
            recorded = [run for run in failed if not self._was_cut_off(run, process)]
            assert len(recorded) < ATTEMPTS, "too many tries"
            self.counts["retries"] += 1

    def _was_cut_off(self, run, successor):
        """An outage for everybody is no excuse, unless the successor could not know of it."""
        if run.process.troubled_at >= run.started:
            return True
        unaware = max(successor.born, successor.troubled_at)
        return any(end >= run.started and unaware >= start for start, end in self.outages)

    def check_cron(self, row_id, owed, calm_slots):
        """`owed` is the latest slot that must have been run by now."""
        record = self.records[row_id]
        if calm_slots is not None:
            made = [run.request.run.slot for run in record.runs]
            assert made == one_process(row_id[0], calm_slots), "not what one process would do"
            self.counts["exact"] += 1
        if owed is not None and record.paused_at is None:
            done = [slot for slot, runs in record.tries.items() if slot and self._is_over(runs)]
            assert max(done, default=0) >= owed or self._died_out(row_id), "a slot was lost"

    def check_one_shot(self, row_id):
        record, row = self.records[row_id], self.world.row(row_id)
        if record.wanted is None:
            assert row is None, "a cancelled job stayed"
        elif (
            record.paused_at is not None
            or record.due[record.wanted] > self.world.now - 600 * SECOND
        ):
            assert row is not None or record.tries[record.wanted], "a waiting job vanished"
        elif not self._died_out(row_id):
            runs = record.tries[record.wanted]
            assert self._is_over(runs), "a job was lost"
            if row is None:
                assert any(run.outcome == "succeeded" for run in runs), "a failed job vanished"
                assert self.world.now >= runs[-1].started + KEEP, "a job was deleted early"
            else:
                assert row.state in ("done", "failed"), "a job never ended"
                assert row.state == "failed" or row.due > self.world.now - 600 * SECOND

    def _is_over(self, runs):
        outcomes = [run.outcome for run in runs]
        return "succeeded" in outcomes or outcomes.count("failed") >= ATTEMPTS

    def _died_out(self, row_id):
        """Whether it used up its reruns, and that is there for anybody to see."""
        row = self.world.row(row_id)
        history = view(row).history if row else ()
        died = ["died" in (each.error or "") for each in history]
        return sum(died) > RERUNS and died[-1]

    def close_books(self):
        """Everything has settled."""
        for record in self.records.values():
            for run in record.runs:
                assert run.outcome or not run.process.alive or self._is_recent(run)
            killed = any(run.outcome is None and not run.process.alive for run in record.runs)
            assert not killed or self.deaths or record.meddled_at or record.withdrawn, "unreported"
            record.runs = [run for run in record.runs if not run.outcome and run.process.alive]
        self.troubled, self.deaths = False, 0
        self.outages.clear()

    def _is_recent(self, run):
        return self.world.now - run.started <= run.duration
