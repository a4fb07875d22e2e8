"""One seeded life of a fleet: a series of nights, on each of which anything may go wrong."""

import itertools
from random import Random

from tickwell._cron.cron import Cron
from tickwell._stored import edits
from tickwell._stored.job import Job, Owed
from tickwell._stored.schedule import Schedule
from tickwell._stored.slots import Offer

from .judge import Judge, Record
from .world import DAY, HOUR, MINUTE, SECOND, Process, World

START = 20_454 * DAY  # 2026-01-01
NIGHT = 3 * HOUR
REPORT, DIGEST = ("report", ""), ("digest", "customer")
REMINDERS = [("remind", "a"), ("remind", "b")]

# A fleet has one of these series of nights, and moves between its two schedules.
_DAYS = ["*", "*/2", "1,4,9,16,25", "*/7"]
_MINUTES = [("0", "1"), ("0", "0,1,2"), ("0,1", "2")]
_MISHAPS = ["lost reply", "repeated", "killed after", "frozen before", "frozen after"]


class Story:
    def __init__(self, seed):
        self.random = random = Random(seed)
        self.world = World(random, START)
        self.judge = Judge(self.world)
        days = random.choice(_DAYS)
        self.nights = Schedule(Cron(f"0 3 {days} * *", "UTC"))
        self.schedules = [
            Schedule(Cron(f"{m} 3 {days} * *", "UTC")) for m in random.choice(_MINUTES)
        ]
        self.schedule = self.schedules[0]
        self.jitter = random.choice([0, 0, 30 * SECOND])
        self.size = random.choice([1, 2, 2, 3])
        self.has_tasks = random.random() < 0.5
        self.has_digest = self.has_tasks and random.random() < 0.3
        self.arguments = itertools.count()
        self.records = self.judge.records

    def play(self, days):
        """Returns counts of what happened."""
        world = self.world
        self.staff()
        if self.has_digest:
            self.store_digest()
        while (night := self.nights.next_slot(world.now)) < START + days * DAY:
            world.run_until(night - 10 * MINUTE)
            calm = self.plan(night)
            world.run_until(night + 10 * MINUTE)
            if self.random.random() < 0.05:  # Nobody is up for some days.
                for process in list(world.processes):
                    process.kill()
                self.judge.troubled, calm = True, False
                world.run_until(night + self.random.randrange(1, 9) * DAY + 6 * HOUR)
            self.staff()
            world.run_until(world.now + HOUR)
            self.verdict(night, calm)
        return self.judge.counts

    def plan(self, night):
        """Returns whether the cron jobs will be left in peace."""
        random = self.random
        faults = [self.kill, self.deploy, self.freeze, self.outage, self.cut_off, self.mishap]
        faults += [self.mishap, self.break_pool, self.crash_loop, self.operate, self.lock]
        events = random.choices(faults, k=random.choice([0, 0, 1, 1, 2, 4]))
        self.judge.troubled = bool(events)
        if self.has_tasks:
            events += random.choices([self.remind, self.forget], [3, 1], k=random.randrange(7))
        for event in events:
            offset = random.choice([random.uniform(-60, 150), random.uniform(-0.5, 2), 0.002])
            self.world.at(night + int(offset * SECOND), event)
        return not self.judge.troubled

    def verdict(self, night, calm):
        world, judge, now = self.world, self.judge, self.world.now
        record, stored = self.records[REPORT], world.row(REPORT)
        offered = {process.offers["report"].schedule for process in world.processes}
        owed = []
        for process in world.processes:
            schedule = process.offers["report"].schedule
            same = stored is not None and stored.schedule == schedule.text
            since = max(record.owed_after, record.latest if same else process.born)
            if same and not record.latest:
                since = max(since, process.born)
            owed.append(max(schedule.latest_slot(since, now) or 0, 0))
        exact = calm and len(offered) == 1 and not self.jitter and not self.has_tasks
        slots = self.slots_of(offered.pop(), night) if exact and not record.paused_at else None
        judge.check_cron(REPORT, max(owed) or None, slots)
        if self.has_digest:
            since = self.records[DIGEST].owed_after
            judge.check_cron(DIGEST, self.nights.latest_slot(since, now), None)
        for row_id in REMINDERS:
            judge.check_one_shot(row_id)
        judge.close_books()
        for row_id, record in self.records.items():
            record.asked.clear()
            record.meddled_at = 0
            if record.paused_at and self.random.random() < 0.5:
                self.resume(row_id)
            keep = (record.wanted, record.latest)
            for work in [work for work in record.tries if work not in keep]:
                del record.tries[work]

    def slots_of(self, schedule, night):
        slots = (schedule.next_slot(night - 1 + minute * MINUTE) for minute in range(3))
        return sorted({slot for slot in slots if slot < night + HOUR})

    # Processes.

    def staff(self):
        while sum(process.open for process in self.world.processes) < self.size:
            offers = {"report": Offer(self.schedule, jitter=self.jitter)}
            Process(self.world, self.judge, offers, ["remind", "digest"] * self.has_tasks)

    def some_process(self, action):
        """Most often it is one that has a run in progress."""
        if processes := self.world.processes:
            action(self.random.choices(processes, [1 + 5 * p.busy for p in processes])[0])

    def some_time(self):
        return self.random.choice([2, 30, 70, 200]) * SECOND

    def kill(self):
        self.some_process(Process.kill)
        self.world.at(self.world.now + self.some_time(), self.staff)

    def crash_loop(self):
        for death in range(self.random.randrange(2, 7)):
            self.world.at(self.world.now + death * 61 * SECOND, self.kill_holders)

    def kill_holders(self):
        for process in [process for process in self.world.processes if process.busy]:
            process.kill()
        self.staff()

    def deploy(self):
        if self.random.random() < 0.3:
            self.schedule = self.random.choice(self.schedules)
        time = self.world.now
        for process in self.world.processes:
            self.world.at(time, process.close)
            time += self.random.choice([0, 20, 70]) * SECOND
            self.world.at(time, self.staff)
        if self.has_digest:
            self.world.at(time, self.store_digest)

    def freeze(self):
        self.some_process(lambda p: p.freeze(self.some_time(), self.random.random() < 0.5))

    def cut_off(self):
        self.some_process(lambda process: process.cut_off(self.some_time()))

    def mishap(self):
        self.some_process(lambda process: process.mishaps.append(self.random.choice(_MISHAPS)))
        for process in self.world.processes:
            self.world.at(self.world.now + 3 * MINUTE, process.mishaps.clear)

    def break_pool(self):
        self.some_process(lambda p: setattr(p, "broken_until", self.world.now + self.some_time()))

    # The store.

    def outage(self):
        world = self.world
        world.down_until = max(world.down_until, world.now + self.some_time())
        self.judge.outages.append((world.now, world.down_until))
        for process in world.processes:
            process.poll_soon()

    def lock(self):
        row_id = self.random.choice([*REMINDERS, DIGEST])
        self.world.locked_until[row_id] = self.world.now + self.some_time() // 4
        self.records[row_id].meddled_at = self.world.now

    # What programs and operators ask for.

    def store_digest(self):
        job = Job(*DIGEST)
        self.world.edit(DIGEST, lambda old, now: edits.schedule_cron(old, job, self.nights, 0, now))
        self.records[DIGEST].owed_after = self.records[DIGEST].owed_after or self.world.now

    def remind(self):
        row_id, argument = self.random.choice(REMINDERS), next(self.arguments)
        due = self.world.now + self.random.choice([0, 0, 5, 90]) * SECOND
        job = Job(*row_id, f"[{argument}]", owed=Owed(due, due))
        if self.world.edit(row_id, lambda old, now: edits.replace(old, job)):
            record = self.withdraw(row_id)
            record.wanted, record.due[argument] = argument, due

    def forget(self):
        row_id = self.random.choice(REMINDERS)
        if self.world.edit(row_id, edits.cancel):
            self.withdraw(row_id).paused_at = None

    def withdraw(self, row_id) -> Record:
        record = self.records[row_id]
        record.withdrawn = {
            **dict(list(record.withdrawn.items())[-5:]),
            record.wanted: self.world.now,
        }
        record.wanted = None
        if self.world.row(row_id) is None or self.world.row(row_id).next_run is not None:
            record.paused_at = None  # A pause ends with the job.
        return record

    def operate(self):
        world, random = self.world, self.random
        row_id = random.choice([REPORT, *REMINDERS, DIGEST] if self.has_tasks else [REPORT])
        record, action = self.records[row_id], random.choice(["pause", "run", "run", "cancel"])
        if action == "pause" and world.edit(row_id, edits.pause):
            record.paused_at = world.now
        elif action == "run" and world.edit(row_id, edits.run_now):
            record.asked.append(world.now)
        elif action == "cancel" and row_id == REPORT and world.edit(row_id, edits.cancel):
            record.meddled_at, record.paused_at = world.now, None
            record.owed_after = world.now + HOUR

    def resume(self, row_id):
        self.world.edit(row_id, edits.resume)
        record = self.records[row_id]
        record.paused_at, record.owed_after = None, self.world.now
        self.judge.troubled = True  # What it runs now is no part of the coming night.
        self.world.run_until(self.world.now + HOUR)
        record.runs.clear()
