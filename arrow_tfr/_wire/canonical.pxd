from libc.stdint cimport uint64_t

from .buffer cimport Buffer
from .cursor cimport Cursor


cdef enum Rewrite:
    REWRITTEN
    MALFORMED  # protobuf would refuse it
    UNRELATED  # protobuf would accept it, but find no value, and signs of another message
    OUT_OF_MEMORY


cdef bint next_field(Cursor* c, int depth, uint64_t* tag, Cursor* value) noexcept nogil
cdef Rewrite rewrite(Cursor record, Buffer* out, Buffer* scratch) noexcept nogil
