# What the decoder gathers for one column of one batch. It is sparse, so it grows with the values
# that are there; column.pyx spreads it over the rows.
#
# A *slot* is a place for one feature: a row, a step of a feature list, or an entry of a map.
# A *cell* is a slot whose feature has a kind.

from libc.stdint cimport int32_t

from .buffer cimport Buffer
from .keys cimport KeyTable
from .tags cimport BYTES, FLOAT


cdef struct Cell:
    int32_t slot
    int32_t values_end


# One occurrence of a feature list, or of a key in a map.
cdef struct Entry:
    int32_t row
    int32_t key
    int32_t slots_end


cdef struct Column:
    Buffer cells
    Buffer values
    Buffer value_ends  # int32, for bytes only
    size_t wire_size
    int32_t kind
    int32_t kind_row  # the row that gave it
    bint seen
    bint in_lists
    bint is_map
    int32_t key  # of a column that is no map
    Buffer entries


cdef inline int32_t count_values(const Column* c) noexcept nogil:
    if c.kind == BYTES:
        return c.value_ends.size // 4
    return c.values.size // 4 if c.kind == FLOAT else c.values.size // 8


cdef inline int32_t count_slots(const Column* c) noexcept nogil:
    """Of a column that has entries; any other has a slot per row."""
    return (<Entry*>(c.entries.data + c.entries.size) - 1).slots_end if c.entries.size else 0


cdef void forget_row(Column* c, int32_t row) noexcept nogil
cdef list spread(Column* columns, size_t count, int32_t rows, KeyTable* tables, object allocate)
