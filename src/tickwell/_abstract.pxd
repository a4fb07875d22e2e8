from tickwell cimport _task
from tickwell._timetable cimport Timetable

cdef int EXECUTED, SUBMITTED
cdef object TaskFuture

cdef _submit(Timetable core, fn, tuple args)
cpdef execute(Timetable core, fn, tuple args)
