from tickwell cimport _time, _timer
from tickwell._timer cimport Timer
from tickwell._timetable cimport Timetable

cdef object ScheduledFuture

cdef _after(Timetable core, delay, fn, tuple args, name, run_on, context)
cdef _accept(Timetable core, Timer timer, name, run_on, context)
