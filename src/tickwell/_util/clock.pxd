cimport cython
from libc.stdint cimport int64_t

from tickwell._util cimport native

cdef int64_t NEVER, ORIGIN_NS, _FAR

cpdef int64_t system_now() noexcept

cpdef int64_t to_ns(object duration, str what) except -1

@cython.locals(seconds=double, ns=int64_t)
cpdef int64_t after(int64_t instant, object duration, str what) except? -1

cdef int64_t _convert(object duration, str what) except -1

cpdef int64_t later(int64_t instant, int64_t ns) noexcept
