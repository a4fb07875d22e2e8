"""The constants that the compiled modules share. Each declares those it uses in its .pxd."""

NEVER = 2**63 - 1

# A future's word. Above RUNNING it is waiting, and a timer's word is then its deadline.
# Below RUNNING it is done.
SUCCEEDED = -(2**63)
FAILED = SUCCEEDED + 1
CANCELLED = SUCCEEDED + 2
RUNNING = SUCCEEDED + 3
ASAP = SUCCEEDED + 4  # the earliest deadline, and the word of whatever waits without one

# A task's traits, fixed before any other thread sees it.
SUBMITTED = 1  # its failure is for the holder of its future alone
EXECUTED = 2  # nobody holds its future
LAP = 4  # one run of a periodic job
CHORE = 8  # our own work on the loop: never counted, refused or observed, and safe to repeat
ON_WORKER = 16  # runs on one of the executor's own workers
ELSEWHERE = 32  # runs on another executor
TIMED = 64  # it is a timer
ON_WALL = 128  # its deadline is on the wall clock

UNFILED = -1  # the index of a timer that is in no queue
UNSEEN = -2  # the shelf of a timer that the loop has not yet looked at
