# What the decoder gathers for one column of one batch: where each feature lies, and how much they
# hold together. It is sparse, so it grows with the features that are there. column.pyx then copies
# the values from the records to their rows, once.
#
# A *slot* is a place for one feature: a row, a step of a feature list, or an entry of a map.
# A *cell* is a slot whose feature has a kind.

from libc.stdint cimport int32_t, int64_t, uint8_t, uint32_t, uint64_t, uintptr_t

from .buffer cimport Buffer
from .cursor cimport Cursor, count_varints, cursor_over, read_field, remaining
from .keys cimport KeyTable
from .tags cimport BYTES, FLOAT, ITEM


# A cell of one value stands for that value's bytes. Any other stands for a *run*: the packed numbers,
# or the whole body of a BytesList.
cdef struct Cell:
    uint64_t word  # a value of up to 8 bytes itself, with anything behind it; else the address
    int32_t size  # for a run, ~size, which is negative
    int32_t slot


# One occurrence of a feature list, or of a key in a map.
cdef struct Entry:
    int32_t row
    int32_t key
    int32_t slots_end
    int32_t cells_end


# The remainders that turn the floats of some consecutive cells into doubles. They lie in the record.
cdef struct Correction:
    const uint8_t* remainders
    int32_t first_cell
    int32_t cells
    int32_t stride  # the bytes for each value: a remainder of 4 or 8, and then any rest of a decimal


# What some cells hold.
cdef struct Amount:
    int64_t bytes  # of their values, on the wire
    int64_t runs
    int64_t run_values


cdef struct Column:
    Buffer cells
    size_t wire_size
    int32_t kind
    int32_t plain_tag  # that of its kind, or NO_TAG if it has none or is a map
    Amount amount
    bint is_map
    int32_t kind_row  # the row that gave the kind
    bint seen
    bint in_lists
    bint is_list  # even if each cell has one value
    int width  # of a list of integers that is wanted in under 8 bytes each, that size, negative if signed
    int32_t key  # of a column that is no map
    Buffer entries
    Buffer corrections
    int32_t rest_size  # that of the longest rest of a decimal among the corrections


# The buffers of one column with Arrow's layout. batch.pyi describes them.
cdef struct Blocks:
    uint8_t* validity
    int32_t* offsets
    uint8_t* values
    int32_t* value_offsets
    uint8_t* list_validity
    int32_t* list_offsets
    int32_t* map_offsets
    int32_t* key_offsets
    uint8_t* key_bytes
    double* doubles
    uint8_t* rests


# Their places in that struct.
cdef enum:
    VALIDITY, OFFSETS, VALUES, VALUE_OFFSETS, LIST_VALIDITY, LIST_OFFSETS, MAP_OFFSETS, KEY_OFFSETS, KEY_BYTES
    DOUBLES, RESTS
    PARTS


cdef struct Filled:
    Blocks blocks
    size_t sizes[<int>PARTS]
    int parts  # a bit for each buffer that it has
    int own_parts  # and for each that has a block to itself
    int32_t kind, kind_row, num_slots, num_cells, num_values, num_entries
    int width
    bint seen, in_lists, is_utf8, has_nul, overflows
    size_t wire_size


cdef inline int32_t count_slots(const Column* c) noexcept nogil:
    """Count the slots of a feature list or a map. Any other column has a slot for each row."""
    return (<Entry*>(c.entries.data + c.entries.size) - 1).slots_end if c.entries.size else 0


cdef inline Cursor span_of(const Cell* cell) noexcept nogil:
    """Return the bytes that a cell stands for."""
    if <uint32_t>cell.size <= 8:
        return cursor_over(<const uint8_t*>&cell.word, cell.size)
    return cursor_over(<const uint8_t*><uintptr_t>cell.word, max(cell.size, ~cell.size))


cdef inline bint measure(int kind, Cursor run, const Cursor* within, Amount* amount) noexcept nogil:
    """Count the values and bytes of one run. Return False if it is malformed."""
    cdef Cursor item
    amount[0] = Amount(0 if kind == BYTES else remaining(&run), 1, 0)
    if kind == FLOAT:
        amount.run_values = remaining(&run) // 4
        return remaining(&run) % 4 == 0
    if kind != BYTES:
        amount.run_values = count_varints(run, within)
        return amount.run_values >= 0
    while run.at < run.end:
        if not read_field(&run, ITEM, &item):
            return False
        amount.bytes += remaining(&item)
        amount.run_values += 1
    return True


cdef void forget_row(Column* c, int32_t row) noexcept nogil
cdef size_t lay_out(const Column* c, int32_t rows, const KeyTable* keys, Filled* f) noexcept nogil
cdef void fill(const Column* c, int32_t rows, const KeyTable* keys, Filled* f) noexcept nogil
