"""Columns into Example and SequenceExample records, in the canonical form.

A first pass checks every offset and sizes every feature, so the output is allocated once and the second
pass writes with no checks. Both go column by column, which keeps their branches predictable; the second
does so within a few rows at a time, which keeps its output in cache until it is checksummed.
"""

cimport cython
from libc.stdint cimport INT32_MAX, int64_t, uint8_t, uint32_t, uint64_t, uintptr_t
from libc.stdlib cimport calloc, free
from libc.string cimport memset

from .arrow cimport ArrowArray
from .buffer cimport new_block
from .extension cimport CORRECTIONS, LONGEST_REST, close_section, open_section, section_size
from .framing cimport FOOTER, HEADER, seal
from .machine cimport copy_bytes, likely, prefetch, store32
from .remainders cimport measure_corrections, put_corrections
from .source cimport Column, Layout, bind, first, present
from .tags cimport BYTES, CONTEXT, ENTRY, FEATURE_LISTS, FLOAT, INT64, ITEM, KEY, STEP, VALUE, tag_of
from .varint cimport end_with_varint, put_varint, put_varints, varint_size, varints_size
from .zones cimport Zone, fold


cdef enum:
    TILE_BYTES = 32768
    TILE_ROWS = 32


class RecordTooLong(Exception):
    """A row needs more than protobuf's limit of 2 GiB. The argument is that row."""


cdef const uint8_t* checked_mask(const uint8_t[::1] mask, int64_t count) except? NULL:
    if mask is None:
        return NULL
    if mask.shape[0] < count:
        raise ValueError("a mask is too short")
    return &mask[0]


cdef int64_t checked_offsets(const int64_t[::1] offsets, int64_t count, const int64_t** pointer) except -1:
    """Point at the offsets of `count` parents, and return how many children they reach."""
    cdef int64_t i, bad = 0
    if offsets is None:
        return count
    if offsets.shape[0] <= count:
        raise ValueError("too few offsets")
    for i in range(count):
        bad |= offsets[i] | offsets[i + 1] | <int64_t>(<uint64_t>offsets[i + 1] - <uint64_t>offsets[i])
    if bad < 0 or offsets[count] < 0:
        raise ValueError("offsets are negative or out of order")
    pointer[0] = &offsets[0]
    return offsets[count]


cdef class Input:
    cdef Column column
    cdef Layout layout
    cdef tuple owners
    cdef tuple key_and_kind


@cython.final
cdef class Child(Input):
    """A column that is a child of whichever batch is given to `encode`."""

    def __cinit__(
        self, int64_t index, bytes key not None, int kind, tuple widths, bint in_lists, bint nullable,
        bint is_double=False,
    ):
        cdef int depth = len(widths) - (kind == BYTES)
        if index < 0 or not BYTES <= kind <= INT64 or not 0 <= depth - in_lists <= 1:
            raise ValueError("a child needs a kind, and one list at most in each feature")
        self.key_and_kind = key, kind
        self.column.kind, self.column.in_lists, self.column.key_size = kind, in_lists, len(key)
        self.column.key = key
        self.layout.child, self.layout.depth, self.layout.nullable = index, depth, nullable
        self.layout.is_double = is_double and kind == FLOAT
        for level, width in enumerate(widths):
            if width not in (4, 8) and (width >= 0 or level == depth):
                raise ValueError("offsets have 4 or 8 bytes")
            self.layout.widths[level] = width


@cython.final
cdef class Source(Input):
    """One column to encode, checked and kept alive. encode.pyi describes the arguments."""

    cdef int64_t rows

    def __cinit__(
        self, int64_t rows, bytes key not None, int kind, const uint8_t[::1] values not None, *,
        value_offsets=None, offsets=None, mask=None, list_offsets=None, list_mask=None,
        map_offsets=None, key_offsets=None, const uint8_t[::1] key_bytes=None,
        const double[::1] doubles=None, const uint8_t[:, ::1] rests=None,
    ):
        cdef Column* c = &self.column
        if rows < 0 or not BYTES <= kind <= INT64 or (kind == BYTES) != (value_offsets is not None):
            raise ValueError("a column needs a kind, and value offsets exactly if that is bytes")
        if not (map_offsets is None) == (key_offsets is None) == (key_bytes is None):
            raise ValueError("a map needs offsets and keys")
        self.rows, self.layout.child = rows, -1
        self.key_and_kind = key, kind
        self.owners = (values, value_offsets, offsets, mask, list_offsets, list_mask,
                       map_offsets, key_offsets, key_bytes, doubles, rests)
        c.kind, c.in_lists, c.key_size = kind, list_offsets is not None, len(key)
        c.key = key
        c.values = &values[0]

        cdef int64_t count = checked_offsets(map_offsets, rows, &c.map_offsets)
        if key_bytes is not None:
            c.key_bytes = &key_bytes[0]
            if checked_offsets(key_offsets, count, &c.key_offsets) > key_bytes.shape[0]:
                raise ValueError("the keys lie outside their buffer")
        c.list_mask = checked_mask(list_mask, count)
        c.num_slots = count = checked_offsets(list_offsets, count, &c.list_offsets)
        c.mask = checked_mask(mask, count)
        count = checked_offsets(offsets, count, &c.offsets)
        count = checked_offsets(value_offsets, count, &c.value_offsets)
        if count > values.shape[0] // (1 if kind == BYTES else 4 if kind == FLOAT else 8):
            raise ValueError("the values lie outside their buffer")
        if doubles is not None:
            if kind != FLOAT or count > doubles.shape[0]:
                raise ValueError("there must be a double for each float")
            c.doubles = &doubles[0]
        if rests is not None:
            if count > rests.shape[0] or rests.shape[1] > LONGEST_REST:
                raise ValueError("there must be a short rest for each float")
            c.rests, c.rest_size = &rests[0, 0], rests.shape[1]


@cython.final
cdef class Suffixes:
    """Bytes to append to each row's record: whole fields, end to end, and their offsets."""

    cdef const uint8_t[::1] data
    cdef const int64_t* offsets
    cdef object owner
    cdef int64_t rows

    def __cinit__(self, const uint8_t[::1] data not None, offsets not None):
        self.data, self.owner, self.rows = data, offsets, len(offsets) - 1
        if self.rows < 0 or checked_offsets(offsets, self.rows, &self.offsets) > data.shape[0]:
            raise ValueError("the suffixes lie outside their buffer")


cdef inline size_t field_size(size_t size) noexcept nogil:
    return size + 2 if likely(size < 128) else size + 1 + varint_size(size)


cdef inline uint8_t* open_field(uint8_t* p, uint8_t tag, size_t size) noexcept nogil:
    p[0] = tag
    return put_varint(p + 1, size)


cdef inline size_t values_size(const Column* c, int64_t slot) noexcept nogil:
    """Return the size of a slot's Int64List, FloatList or BytesList."""
    cdef size_t payload = c.payloads[slot]
    return payload if c.kind == BYTES or payload == 0 else field_size(payload)


cdef inline size_t feature_size(const Column* c, int64_t slot) noexcept nogil:
    return field_size(values_size(c, slot)) if present(c.mask, slot) else 0


cdef inline size_t value_size(const Column* c, int64_t entry) noexcept nogil:
    """Return the size of an entry's Feature or FeatureList."""
    cdef size_t size = 0
    cdef int64_t slot
    if not c.in_lists:
        return field_size(values_size(c, entry))
    for slot in range(c.list_offsets[entry], c.list_offsets[entry + 1]):
        if likely(c.payloads[slot] - 1 < 123 and c.kind != BYTES and c.mask == NULL):
            size += c.payloads[slot] + 6
        else:
            size += field_size(feature_size(c, slot))
    return size


cdef inline size_t key_size(const Column* c, int64_t entry) noexcept nogil:
    return c.key_size + (0 if c.key_offsets == NULL else c.key_offsets[entry + 1] - c.key_offsets[entry])


cdef inline bint is_scalar(const Column* c) noexcept nogil:
    return c.offsets == NULL and c.map_offsets == NULL and not c.in_lists


cdef inline bint measure_short_scalars(const Column* column, int64_t rows, int64_t* row_sizes) noexcept nogil:
    """Add a scalar column to the row sizes. Return False, adding nothing, if an entry may reach 128 bytes."""
    cdef uint32_t* payloads = column.payloads
    cdef const uint8_t* mask = column.mask
    cdef const int64_t* offsets = column.value_offsets
    cdef const uint64_t* values = <const uint64_t*>column.values
    cdef int64_t row, largest = 10, overhead = column.key_size + (8 if column.kind == BYTES else 10)
    if column.kind == BYTES:
        for row in range(rows):
            payloads[row] = offsets[row + 1] - offsets[row] + 2
            largest = max(largest, offsets[row + 1] - offsets[row])
    elif column.kind == FLOAT:
        for row in range(rows):
            payloads[row] = 4
    else:
        for row in range(rows):
            payloads[row] = varint_size(values[row])
    if largest >= 120 - <int64_t>column.key_size:
        return False
    if mask == NULL:
        for row in range(rows):
            row_sizes[row] += payloads[row] + overhead
    else:
        for row in range(rows):
            row_sizes[row] += (payloads[row] + overhead) & -<int64_t>(mask[row] != 0)
    return True


cdef void measure(Column* column, int64_t rows, int64_t* row_sizes) noexcept nogil:
    """Size each slot of a column, and add its entries to the row sizes."""
    column.is_short = is_scalar(column) and measure_short_scalars(column, rows, row_sizes)
    if column.is_short:
        return
    cdef Column c = column[0]
    cdef const uint8_t* entry_mask = c.list_mask if c.in_lists else c.mask
    cdef int64_t slot, row, entry, i, start, end
    cdef size_t size
    for slot in range(<int64_t>c.num_slots):
        start = first(c.offsets, slot)
        end = first(c.offsets, slot + 1)
        if c.kind == INT64 and end == start + 1:
            size = varint_size((<const uint64_t*>c.values)[start])
        elif c.kind == INT64:
            size = varints_size(<const uint64_t*>c.values + start, end - start)
        elif c.kind == FLOAT:
            size = 4 * (end - start)
        else:
            size = 0
            for i in range(start, end):
                size += field_size(c.value_offsets[i + 1] - c.value_offsets[i])
        c.payloads[slot] = min(size, <size_t>INT32_MAX)  # At the limit, its row is refused.
    for row in range(rows):
        for entry in range(first(c.map_offsets, row), first(c.map_offsets, row + 1)):
            if present(entry_mask, entry):
                size = field_size(key_size(&c, entry)) + field_size(value_size(&c, entry))
                row_sizes[row] += field_size(size)


cdef inline uint8_t* put_feature(uint8_t* p, const Column* c, int64_t slot) noexcept nogil:
    cdef int64_t i, start = first(c.offsets, slot), end = first(c.offsets, slot + 1)
    cdef size_t size = c.payloads[slot]
    p = open_field(p, tag_of(c.kind), values_size(c, slot))
    if c.kind == BYTES:
        for i in range(start, end):
            size = c.value_offsets[i + 1] - c.value_offsets[i]
            p = open_field(p, ITEM, size)
            copy_bytes(p, c.values + c.value_offsets[i], size)
            p += size
    elif size:
        p = open_field(p, ITEM, size)
        if c.kind == FLOAT:
            copy_bytes(p, c.values + 4 * start, size)
        else:
            put_varints(p, p + size, <const uint64_t*>c.values + start, end - start)
        p += size
    return p


cdef inline void put_short_head(uint8_t* p, uint8_t tag, int kind, size_t size) noexcept nogil:
    """Write the six bytes that open a feature of one item, whose lengths all take one byte."""
    store32(p, tag | (size + 4) << 8 | tag_of(kind) << 16 | (size + 2) << 24)
    p[4] = ITEM
    p[5] = size


cdef inline void put_short_scalars(
    Column c, int kind, const int64_t* rows, int64_t count, uint8_t* out, int64_t* positions
) noexcept nogil:
    """Write entries as read_short_entry reads them. `kind` is a constant, so each kind gets its own loop."""
    cdef int64_t i, row
    cdef size_t size
    cdef uint8_t* p
    cdef uint8_t* value
    for i in range(count):
        row = rows[i]
        p, size = out + positions[row], 4 if kind == FLOAT else c.payloads[row] - (2 if kind == BYTES else 0)
        value = p + c.key_size + 10
        positions[row] = value + size - out
        prefetch(value, 128)
        if kind == BYTES:
            copy_bytes(value, c.values + c.value_offsets[row], size)
        elif kind == FLOAT:
            copy_bytes(value, c.values + 4 * row, 4)
        elif likely(size <= 8):
            end_with_varint(value + size, (<const uint64_t*>c.values)[row], size)
        else:
            put_varints(value, value + size, <const uint64_t*>c.values + row, 1)
        store32(p, ENTRY | (c.key_size + size + 8) << 8 | KEY << 16 | c.key_size << 24)
        copy_bytes(p + 4, c.key, c.key_size)
        put_short_head(value - 6, VALUE, kind, size)


cdef void put_short_column(Column c, int64_t start, int64_t end, uint8_t* out, int64_t* at) noexcept nogil:
    """Write a column of short scalars. It lists the rows that have a value first, to save a branch on each.
    """
    cdef int64_t[64] rows
    cdef int64_t row, count
    cdef const uint8_t* values = c.values + (c.value_offsets[end] if c.kind == BYTES else
                                             end * (4 if c.kind == FLOAT else 8))
    for row in range(min(end - start, 64) // 8 + 1):  # for the next turn: too many columns for the processor
        prefetch(values, 64 * row)
        prefetch(<const uint8_t*>(c.payloads + end), 32 * row)
        if c.kind == BYTES:
            prefetch(<const uint8_t*>(c.value_offsets + end), 64 * row)
    while start < end:
        count = 0
        for row in range(start, min(start + 64, end)):
            rows[count] = row
            count += present(c.mask, row) != 0
        if c.kind == BYTES:
            put_short_scalars(c, BYTES, rows, count, out, at)
        elif c.kind == FLOAT:
            put_short_scalars(c, FLOAT, rows, count, out, at)
        else:
            put_short_scalars(c, INT64, rows, count, out, at)
        start += 64


cdef inline uint8_t* put_step(uint8_t* p, const Column* c, int64_t slot) noexcept nogil:
    cdef size_t size = c.payloads[slot]
    cdef int64_t start = first(c.offsets, slot), end = first(c.offsets, slot + 1)
    if not present(c.mask, slot):
        return open_field(p, STEP, 0)
    if c.kind == BYTES or not 0 < size < 124:
        return put_feature(open_field(p, STEP, feature_size(c, slot)), c, slot)
    if c.kind == FLOAT:
        copy_bytes(p + 6, c.values + 4 * start, size)
    elif 2 <= size <= 8 and end == start + 1:
        end_with_varint(p + 6 + size, (<const uint64_t*>c.values)[start], size)
    else:
        put_varints(p + 6, p + 6 + size, <const uint64_t*>c.values + start, end - start)
    put_short_head(p, STEP, c.kind, size)
    return p + 6 + size


cdef void put_column(Column c, int64_t start, int64_t end, uint8_t* out, int64_t* positions) noexcept nogil:
    """Write a column's entries in some rows, and advance each row's position."""
    cdef const uint8_t* entry_mask = c.list_mask if c.in_lists else c.mask
    cdef int64_t row, entry, slot
    cdef size_t key, value
    cdef uint8_t* p
    if c.is_short:
        put_short_column(c, start, end, out, positions)
        return
    for row in range(start, end):
        p = out + positions[row]
        for entry in range(first(c.map_offsets, row), first(c.map_offsets, row + 1)):
            if not present(entry_mask, entry):
                continue
            key = key_size(&c, entry)
            value = value_size(&c, entry)
            p = open_field(open_field(p, ENTRY, field_size(key) + field_size(value)), KEY, key)
            copy_bytes(p, c.key, c.key_size)
            if c.key_offsets != NULL:
                copy_bytes(p + c.key_size, c.key_bytes + c.key_offsets[entry], key - c.key_size)
            p = open_field(p + key, VALUE, value)
            if not c.in_lists:
                p = put_feature(p, &c, entry)
                continue
            for slot in range(c.list_offsets[entry], c.list_offsets[entry + 1]):
                p = put_step(p, &c, slot)
        positions[row] = p - out


cdef struct Batch:
    Column* columns
    size_t num_columns
    int64_t rows
    bint sequence_example
    bint framed
    bint is_extended  # whether any record may have corrections or a suffix
    int64_t* maps[2]  # for each row, the context's and the feature lists' size; later, their write position
    int64_t* bounds
    int64_t* corrections[3]  # for each row, their size and later their write position; their start and end
    const int64_t* suffix_offsets
    const uint8_t* suffixes


cdef int64_t lay_out(Batch* b) noexcept nogil:
    """Fill in the bounds. Returns the first row that is too long, or -1."""
    cdef int64_t row, size
    cdef size_t i
    b.is_extended = b.suffix_offsets != NULL
    for i in range(b.num_columns):
        b.is_extended |= b.columns[i].doubles != NULL
    memset(b.maps[0], 0, (24 if b.is_extended else 16) * b.rows)
    for i in range(b.num_columns):
        measure(&b.columns[i], b.rows, b.maps[b.columns[i].in_lists])
        if b.columns[i].doubles != NULL:
            measure_corrections(b.columns[i], b.rows, b.corrections[0])
    b.bounds[0] = 0
    for row in range(b.rows):
        size = field_size(b.maps[0][row]) + (field_size(b.maps[1][row]) if b.sequence_example else 0)
        if b.is_extended and b.corrections[0][row]:
            size += section_size(b.corrections[0][row])
        if b.suffix_offsets != NULL:
            size += b.suffix_offsets[row + 1] - b.suffix_offsets[row]
        if size >= INT32_MAX:
            return row
        b.bounds[row + 1] = b.bounds[row] + size + (HEADER + FOOTER if b.framed else 0)
    return -1


cdef inline void open_extension(Batch* b, int64_t row, uint8_t* out, uint8_t* p) noexcept nogil:
    """Write a row's suffix at `p`, where its features end, and open its section of corrections."""
    cdef int64_t size
    if b.suffix_offsets != NULL:
        size = b.suffix_offsets[row + 1] - b.suffix_offsets[row]
        copy_bytes(p, b.suffixes + b.suffix_offsets[row], size)
        p += size
    size = b.corrections[0][row]
    if size:
        b.corrections[0][row] = b.corrections[1][row] = open_section(p, CORRECTIONS, size) - out
    b.corrections[2][row] = b.corrections[0][row] + size


cdef void put_rows(Batch* b, uint8_t* out) noexcept nogil:
    """Write all the records, a tile of rows at a time."""
    cdef int64_t row, size, start = 0, end = 0
    cdef uint8_t* p
    cdef size_t i
    while start < b.rows:
        while end < b.rows and b.bounds[end] - b.bounds[start] < TILE_BYTES * (
            16 if end - start < TILE_ROWS else 1
        ):
            size = b.maps[0][end]
            p = open_field(out + b.bounds[end] + (HEADER if b.framed else 0), CONTEXT, size)
            b.maps[0][end] = p - out
            if b.sequence_example:
                p, size = open_field(p + size, FEATURE_LISTS, b.maps[1][end]), b.maps[1][end]
                b.maps[1][end] = p - out
            if b.is_extended:
                open_extension(b, end, out, p + size)
            end += 1
        for i in range(b.num_columns):
            put_column(b.columns[i], start, end, out, b.maps[b.columns[i].in_lists])
            if b.columns[i].doubles != NULL:
                put_corrections(b.columns[i], start, end, out, b.corrections[0], b.corrections[2])
        for row in range(start, end):
            if b.is_extended and b.corrections[2][row]:
                close_section(out + b.corrections[1][row], out + b.corrections[2][row])
            if b.framed:
                seal(out + b.bounds[row], b.bounds[row + 1] - b.bounds[row] - HEADER - FOOTER)
        start = end


cdef int64_t bind_all(
    Batch* b, const Layout* layouts, const ArrowArray* batch, uint8_t* scratch
) noexcept nogil:
    """Call `bind` for each column that is a child of the batch, and return the sum, or -1."""
    cdef int64_t size, used = 0
    cdef size_t i
    for i in range(b.num_columns):
        if layouts[i].child >= 0:
            if layouts[i].child >= batch.n_children or batch.offset:
                return -1
            size = bind(&b.columns[i], &layouts[i], batch.children[layouts[i].child], b.rows,
                        NULL if scratch == NULL else scratch + used)
            if size < 0:
                return -1
            used += size
    return used


@cython.final
@cython.no_gc
cdef class BoundColumns:
    """The inputs of one batch with their buffers, which stay valid as long as this lives."""

    cdef Column* columns
    cdef Layout* layouts
    cdef ArrowArray batch
    cdef int64_t rows
    cdef tuple inputs
    cdef object scratch

    def __cinit__(self, inputs, int64_t rows):
        cdef Input source
        cdef size_t i
        self.inputs, self.rows = tuple(inputs), rows
        self.columns = <Column*>calloc(len(self.inputs) + 1, sizeof(Column) + sizeof(Layout))
        if self.columns == NULL:
            raise MemoryError
        self.layouts = <Layout*>(self.columns + len(self.inputs))
        for i, source in enumerate(self.inputs):
            if not (type(source) is Child or (type(source) is Source and (<Source>source).rows == rows)):
                raise ValueError("a column does not belong to these records")
            self.columns[i], self.layouts[i] = source.column, source.layout

    def __dealloc__(self):
        free(self.columns)
        if self.batch.release != NULL:
            self.batch.release(&self.batch)

    cdef inline bint has_scalars(self, size_t i) noexcept nogil:
        return is_scalar(&self.columns[i]) and self.columns[i].num_slots == <size_t>self.rows

    def scalar_keys(self):
        return [(<Input>self.inputs[i]).key_and_kind for i in range(len(self.inputs)) if self.has_scalars(i)]

    def fold(self, uint8_t[::1] zones not None, const int64_t[::1] places, const int64_t[::1] rows):
        cdef Py_ssize_t i, start, stop, used = 0, count = len(self.inputs), size = rows.shape[0]
        cdef bint is_run = size and rows[size - 1] - rows[0] == size - 1
        cdef bint fits = True
        cdef Zone* zone
        with nogil:
            if is_run:
                fits = 0 <= rows[0] <= rows[size - 1] < self.rows
            for i in range(0 if is_run else size):
                fits &= 0 <= rows[i] < self.rows
            for i in range(places.shape[0]):
                fits &= places[i] < <int64_t>(zones.shape[0] // sizeof(Zone))
            for i in range(count if fits else 0):
                if not self.has_scalars(i) or used == places.shape[0]:
                    continue
                used += 1
                if places[used - 1] < 0:
                    continue
                zone, start = <Zone*>&zones[0] + places[used - 1], 0
                while start < size:
                    stop = size if is_run else start + 1
                    fold(&self.columns[i], rows[start], rows[stop - 1] + 1, zone)
                    start = stop
        if not fits:
            raise ValueError("these rows and zones do not belong to these columns")


def encode(
    list inputs not None, int64_t rows, bint sequence_example, bint framed, allocate, export=None,
    Suffixes suffixes=None,
):
    cdef Batch b
    cdef BoundColumns columns = BoundColumns(inputs, rows)
    cdef Layout* layouts = columns.layouts
    cdef uint8_t* out = NULL
    cdef uint32_t* payloads = NULL
    cdef int64_t bound, too_long = -1
    cdef size_t i, slots = 0
    if rows < 0:
        raise ValueError("a negative number of rows")

    memset(&b, 0, sizeof(b))
    b.num_columns, b.rows, b.sequence_example, b.framed = len(inputs), rows, sequence_example, framed
    if suffixes is not None:
        if suffixes.rows != rows:
            raise ValueError("the suffixes do not belong to these records")
        b.suffixes, b.suffix_offsets = &suffixes.data[0], suffixes.offsets
    b.columns = columns.columns
    for i in range(b.num_columns):
        if b.columns[i].in_lists > sequence_example:
            raise ValueError("a feature list does not belong to an Example")
    if export is not None:
        export(<uintptr_t>&columns.batch)
    bound = bind_all(&b, layouts, &columns.batch, NULL)
    if bound < 0:
        return None
    for i in range(b.num_columns):
        slots += b.columns[i].num_slots
    bounds = new_block(allocate, 8 * (rows + 1), &b.bounds)
    columns.scratch = new_block(allocate, 40 * rows + bound + 4 * slots + 1, &b.maps[0])
    b.maps[1] = b.maps[0] + rows
    for i in range(3):
        b.corrections[i] = b.maps[1] + (i + 1) * rows
    payloads = <uint32_t*>(<uint8_t*>(b.corrections[2] + rows) + bound)
    for i in range(b.num_columns):
        b.columns[i].payloads = payloads
        payloads += b.columns[i].num_slots
    with nogil:
        bound = bind_all(&b, layouts, &columns.batch, <uint8_t*>(b.corrections[2] + rows))
        if bound >= 0:
            too_long = lay_out(&b)
    if bound < 0:
        return None
    if too_long >= 0:
        raise RecordTooLong(too_long)
    data = new_block(allocate, b.bounds[rows], &out)
    with nogil:
        put_rows(&b, out)
    return data, bounds, [
        layouts[i].child for i in range(b.num_columns)
        if layouts[i].child >= 0 and (b.columns[i].mask != NULL or b.columns[i].list_mask != NULL)
    ], columns
