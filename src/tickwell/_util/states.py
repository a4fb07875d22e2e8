"""The constants that the compiled modules share. Each declares those it uses in its .pxd."""

NEVER = 2**63 - 1

# A future's state. Below RUNNING it is done, and above it is waiting.
SUCCEEDED = -(2**63)
FAILED = SUCCEEDED + 1
CANCELLED = SUCCEEDED + 2  # By its holder.
CLOSED = SUCCEEDED + 3  # Cancelled by shutdown, or by the close of its scope.
WITHDRAWN = SUCCEEDED + 4  # Cancelled before its caller got it.
RUNNING = SUCCEEDED + 5
PAUSED = UNCANCELLABLE = UNCONFIRMED = SUCCEEDED + 6  # A periodic job, a promise, an extra run.
TAKEN = SUCCEEDED + 7  # A periodic job's run has used up its deadline.
ASAP = SUCCEEDED + 8  # From here up the state is a deadline. A task waits at the earliest.

# A task's flags. All but the last two are fixed before any other thread sees it.
# The commonest come first, since Python has to allocate any integer above 256.
SUBMITTED = 1  # Its failure is for the holder of its future alone.
EXECUTED = 2  # Nobody holds its future.
ON_LOOP = 4  # It ignores its config's placement.
INTERNAL = 8  # It is our own work, or part of another job's: it is never counted or refused.
TIMER = 16
ON_WALL = 32  # Its deadline is on the wall clock.
PERIODIC = 64
UNREAD = 128  # Nobody reads what its function returns.
DAEMON = 256  # Exit does not wait for it.
ALARM = 512  # It is a timer that only posts a message.
TRIGGERED = 1024  # Something outside the engine has asked for it, and hears how it ends.
FINAL = 2048  # It is a final run.
URGENT = 4096  # It goes ahead of whatever is waiting.
NO_MORE_TRIES = 8192  # It was cancelled during a try.

# The bucket of a timer that is in no queue.
UNQUEUED = -1
UNSEEN = -2  # The loop has not yet looked at it.

# A loop's state, which only rises.
OPEN = 0
ORPHANED = 1  # Its executor has been dropped, so it ends once nothing is pending.
SHUTTING_DOWN = 2  # It still accepts tasks.
SHUTDOWN = 3
TERMINATING = 4  # No job can start any more.
TERMINATED = 5

# A callback's state.
USED = 0
CALLBACK = 1
LISTENER = 2  # It is called on the loop.
WAITER = 3  # It wakes a thread. It is not used up, so that it can be told again after Ctrl-C.
JOINER = 4  # It is a waiter for a periodic job's last run.

# How a periodic job finds its next deadline. The first three are the values of `missed`.
SKIP = 0
BURST = 1
DELAY = 2
FIXED_DELAY = 3
