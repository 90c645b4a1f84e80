"""Gathered columns, spread over their rows in exactly sized buffers with Arrow's layout."""

cimport cython
from libc.stdint cimport int32_t, uint8_t, uint32_t, uint64_t, uintptr_t
from libc.string cimport memchr, memset

from .buffer cimport new_block
from .cursor cimport (
    Cursor, cursor_over, is_utf8, long_varint, low_bytes, read_field, read_varints, remaining, squeeze,
)
from .keys cimport key_at, key_text
from .machine cimport copy_bytes, likely, prefetch, store64, top_bits
from .tags cimport INT64, NO_KIND, NO_TAG


cdef enum:
    SLACK = 12  # behind a block that is filled by whole words; cleared, since Arrow may write it out


cdef void forget_row(Column* c, int32_t row) noexcept nogil:
    """Drop all that the column holds of `row`, its last, however far that had come."""
    cdef Entry* entries = <Entry*>c.entries.data
    cdef Cell* cells = <Cell*>c.cells.data
    cdef size_t kept = c.entries.size // sizeof(Entry)
    while kept and entries[kept - 1].row == row:
        kept -= 1
    c.entries.size = kept * sizeof(Entry)

    cdef int32_t slots = count_slots(c) if c.in_lists or c.is_map else row
    cdef Cursor span
    cdef Amount amount
    kept = c.cells.size // sizeof(Cell)
    while kept and cells[kept - 1].slot >= slots:
        kept -= 1
        span = span_of(&cells[kept])
        amount = Amount(remaining(&span), 0, 0)
        if cells[kept].size < 0:
            measure(c.kind, span, &span, &amount)
        c.amount.bytes -= amount.bytes
        c.amount.runs -= amount.runs
        c.amount.run_values -= amount.run_values
    c.cells.size = kept * sizeof(Cell)
    if kept == 0:
        c.kind = NO_KIND
        c.plain_tag = NO_TAG


# The blocks of one Decoded, as pointers; NULL where it has none.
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


@cython.final
@cython.no_gc
cdef class Decoded:
    """One column of one batch. column.pyi describes the attributes."""

    cdef readonly object key, validity, offsets, values, value_offsets
    cdef readonly object list_validity, list_offsets, map_offsets, key_offsets, key_bytes
    cdef readonly int index, kind, kind_row, num_slots, num_cells, num_values, num_entries
    cdef readonly bint in_lists, is_utf8, has_nul
    cdef readonly size_t wire_size
    cdef Blocks blocks


cdef inline void set_bit(uint8_t* bits, uint32_t i) noexcept nogil:
    bits[i >> 3] |= 1 << (i & 7)


cdef inline size_t bitmap_size(size_t bits) noexcept nogil:
    return (bits + 63) // 64 * 8


cdef void fill_validity(const Cell* cells, int32_t count, int32_t slots, uint8_t* bits) noexcept nogil:
    """A stretch at a time: cells mark a byte each, and the marks are then packed."""
    cdef uint8_t marks[4096]
    cdef const Cell* cell = cells
    cdef size_t i, size, start = 0
    while start < <size_t>slots:
        size = min(8 * bitmap_size(slots - start), sizeof(marks))
        memset(marks, 0, size)
        while cell < cells + count and cell.slot - start < size:
            marks[cell.slot - start] = 128
            cell += 1
        for i in range(size // 64):
            store64(bits + start // 8 + 8 * i, top_bits(marks + 64 * i))
        start += size


cdef void carry_forward(int32_t* offsets, int32_t count) noexcept nogil:
    """Turn ends, set only where there is something and 0 elsewhere, into offsets."""
    cdef int32_t i, end = 0
    for i in range(count):
        end = max(end, offsets[i + 1])
        offsets[i + 1] = end


cdef inline uint64_t short_varint(const Cell* cell) noexcept nogil:
    return squeeze(cell.word & low_bytes(cell.size))


cdef inline void fetch_ahead(const Cell* cell, const Cell* last) noexcept nogil:
    """A column's values lie a record apart, where the processor does not look by itself."""
    if likely(last - cell > 8):
        prefetch(<const uint8_t*><uintptr_t>cell[8].word, 0)
        prefetch(<const uint8_t*><uintptr_t>cell[8].word, 32)


cdef inline void repeat(int32_t* start, const int32_t* stop, int32_t offset) noexcept nogil:
    """Four at a time, and so up to 12 bytes too far: a short gap between cells then costs no branch."""
    while True:
        start[0] = start[1] = start[2] = start[3] = offset
        start += 4
        if likely(start >= stop):
            return


cdef inline int32_t put_bytes(Cursor value, uint8_t* out, int32_t end, int32_t limit) noexcept nogil:
    cdef size_t size = min(remaining(&value), <size_t>(limit - end))
    copy_bytes(out + end, value.at, size)
    return end + size


cdef void fill_texts(const Column* c, int32_t slots, Blocks* to) noexcept nogil:
    """Each cell has one bytes value, which goes to its slot."""
    cdef const Cell* cell = <Cell*>c.cells.data
    cdef const Cell* last = <Cell*>(c.cells.data + c.cells.size)
    cdef uint8_t* values = to.values
    cdef int32_t* offsets = to.value_offsets
    cdef size_t size, slot, end = 0, unset = 0
    while cell < last:
        slot, size = cell.slot, cell.size
        repeat(offsets + unset, offsets + slot + 1, end)
        unset = slot + 1
        if likely(size <= 8):
            store64(values + end, cell.word)
        else:
            fetch_ahead(cell, last)
            copy_bytes(values + end, span_of(cell).at, size)
        end += size
        cell += 1
    repeat(offsets + unset, offsets + slots + 1, end)


cdef void fill_numbers(const Column* c, int32_t slots, Blocks* to) noexcept nogil:
    """Each cell has one number, which goes to its slot."""
    cdef const Cell* cell = <Cell*>c.cells.data
    cdef const Cell* last = <Cell*>(c.cells.data + c.cells.size)
    cdef uint64_t* integers = <uint64_t*>to.values
    cdef uint32_t* floats = <uint32_t*>to.values
    if last - cell < slots:
        memset(to.values, 0, <size_t>slots * (4 if c.kind == FLOAT else 8))
    if c.kind == FLOAT:
        while cell < last:
            floats[cell.slot] = cell.word
            cell += 1
    while cell < last:
        if likely(cell.size <= 8):
            integers[cell.slot] = short_varint(cell)
        else:
            fetch_ahead(cell, last)
            integers[cell.slot] = long_varint(span_of(cell).at, cell.size)
        cell += 1


cdef void fill_lists(const Column* c, int32_t slots, int32_t limit, Blocks* to) noexcept nogil:
    """The cells' values end to end. `limit` is how many they had when they were measured."""
    cdef const Cell* cell = <Cell*>c.cells.data
    cdef const Cell* last = <Cell*>(c.cells.data + c.cells.size)
    cdef uint64_t* integers = <uint64_t*>to.values
    cdef int32_t count = 0, end = 0
    cdef Cursor span, item
    memset(to.offsets, 0, 4 * (<size_t>slots + 1))
    if c.kind == BYTES:
        to.value_offsets[0] = 0
    while cell < last:
        fetch_ahead(cell, last)
        span = span_of(cell)
        if c.kind == INT64:
            count = read_varints(span, integers + count, integers + limit) - integers
        elif c.kind == FLOAT:
            copy_bytes(to.values + 4 * <size_t>count, span.at, remaining(&span))
            count += remaining(&span) // 4
        else:
            item = span
            while count < limit and (cell.size >= 0 or read_field(&span, ITEM, &item)):
                count += 1
                end = to.value_offsets[count] = put_bytes(item, to.values, end, c.amount.bytes)
                if cell.size >= 0:
                    break
        to.offsets[cell.slot + 1] = count
        cell += 1
    if c.kind == BYTES:
        while count < limit:  # Only if another thread has changed the input.
            count += 1
            to.value_offsets[count] = end
    if last - <Cell*>c.cells.data < slots:
        carry_forward(to.offsets, slots)


cdef void fill_entries(const Column* c, int32_t rows, const KeyTable* keys, Blocks* to) noexcept nogil:
    cdef const Entry* entries = <Entry*>c.entries.data
    cdef int32_t i, count = c.entries.size // sizeof(Entry)
    cdef Cursor text
    if not c.is_map:
        memset(to.list_validity, 0, bitmap_size(rows))
        memset(to.list_offsets, 0, 4 * (<size_t>rows + 1))
        for i in range(count):
            set_bit(to.list_validity, entries[i].row)
            to.list_offsets[entries[i].row + 1] = entries[i].slots_end
        carry_forward(to.list_offsets, rows)
        return

    memset(to.map_offsets, 0, 4 * (<size_t>rows + 1))
    to.key_offsets[0] = 0
    for i in range(count):
        to.map_offsets[entries[i].row + 1] = i + 1
        text = key_text(keys, key_at(keys, entries[i].key))
        copy_bytes(to.key_bytes + to.key_offsets[i], text.at, remaining(&text))
        to.key_offsets[i + 1] = to.key_offsets[i] + remaining(&text)
    carry_forward(to.map_offsets, rows)
    if c.in_lists:
        to.list_offsets[0] = 0
        for i in range(count):
            to.list_offsets[i + 1] = entries[i].slots_end


cdef bint all_utf8(const uint8_t* text, const int32_t* offsets, int32_t count) noexcept nogil:
    """Whether the bytes are UTF-8 as a whole, with no value starting inside a character."""
    cdef size_t i, start = 0, size = offsets[count]
    cdef uint8_t union_of_bytes = 0
    while start < size and union_of_bytes < 128:
        for i in range(start, min(start + 1024, size)):
            union_of_bytes |= text[i]
        start += 1024
    if union_of_bytes < 128:
        return True
    if not is_utf8(cursor_over(text, size)):
        return False
    for i in range(<size_t>count):
        if <size_t>offsets[i] < size and text[offsets[i]] & 0xC0 == 0x80:
            return False
    return True


cdef Decoded allocate_for(const Column* c, int32_t rows, const KeyTable* keys, object allocate):
    cdef Decoded d = Decoded.__new__(Decoded)
    cdef Blocks* to = &d.blocks
    cdef Cursor text
    cdef size_t i, size = 0
    d.kind, d.kind_row, d.in_lists, d.wire_size = c.kind, c.kind_row, c.in_lists, c.wire_size
    d.num_entries = c.entries.size // sizeof(Entry)
    d.num_slots = count_slots(c) if c.in_lists or c.is_map else rows
    d.num_cells = c.cells.size // sizeof(Cell)

    if c.is_map:
        for i in range(<size_t>d.num_entries):
            size += key_at(keys, (<Entry*>c.entries.data)[i].key).size
        d.map_offsets = new_block(allocate, 4 * (<size_t>rows + 1), &to.map_offsets)
        d.key_offsets = new_block(allocate, 4 * (<size_t>d.num_entries + 1), &to.key_offsets)
        d.key_bytes = new_block(allocate, size, &to.key_bytes)
    else:
        text = key_text(keys, key_at(keys, c.key))
        d.key = (<const char*>text.at)[:remaining(&text)].decode("utf-8")
    if c.in_lists:
        size = d.num_entries if c.is_map else rows
        d.list_offsets = new_block(allocate, 4 * (size + 1), &to.list_offsets)
        if not c.is_map:
            d.list_validity = new_block(allocate, bitmap_size(rows), &to.list_validity)
    if c.kind == NO_KIND:
        return d

    if d.num_cells < d.num_slots:
        d.validity = new_block(allocate, bitmap_size(d.num_slots), &to.validity)
    if c.amount.runs == 0:
        d.num_values = d.num_slots
    else:
        d.num_values = d.num_cells - c.amount.runs + c.amount.run_values
        d.offsets = new_block(allocate, 4 * (<size_t>d.num_slots + 1), &to.offsets)
    size = d.num_values
    if c.kind == BYTES:
        d.value_offsets = new_block(allocate, 4 * (size + 1) + SLACK, &to.value_offsets)
        d.values = new_block(allocate, c.amount.bytes + SLACK, &to.values)
    else:
        d.values = new_block(allocate, size * (4 if c.kind == FLOAT else 8), &to.values)
    return d


cdef void fill(const Column* c, int32_t rows, const KeyTable* keys, Decoded d) noexcept nogil:
    if c.in_lists or c.is_map:
        fill_entries(c, rows, keys, &d.blocks)
    if c.kind == NO_KIND:
        return
    if d.num_cells < d.num_slots:
        fill_validity(<Cell*>c.cells.data, d.num_cells, d.num_slots, d.blocks.validity)
    if c.amount.runs:
        fill_lists(c, d.num_slots, d.num_values, &d.blocks)
    elif c.kind == BYTES:
        fill_texts(c, d.num_slots, &d.blocks)
    else:
        fill_numbers(c, d.num_slots, &d.blocks)
    if c.kind == BYTES:
        memset(d.blocks.values + c.amount.bytes, 0, SLACK)
        memset(d.blocks.value_offsets + d.num_values + 1, 0, SLACK)
        d.is_utf8 = all_utf8(d.blocks.values, d.blocks.value_offsets, d.num_values)
        d.has_nul = d.is_utf8 and c.amount.bytes and memchr(d.blocks.values, 0, c.amount.bytes) != NULL


cdef extern from "Python.h":
    # Borrowed, and safe without the GIL for a list that no other thread can reach.
    void* list_item "PyList_GET_ITEM"(list items, Py_ssize_t i) noexcept nogil


cdef list spread(Column* columns, size_t count, int32_t rows, KeyTable* tables, object allocate):
    """A Decoded for each column that the batch has. All allocation comes first: the GIL goes once."""
    cdef list result = []
    cdef Decoded d
    cdef const Column* c
    cdef size_t i, found
    for i in range(count):
        if columns[i].seen:
            d = allocate_for(&columns[i], rows, &tables[columns[i].in_lists], allocate)
            d.index = i
            result.append(d)
    found = len(result)
    with nogil:
        for i in range(found):
            c = &columns[(<Decoded>list_item(result, i)).index]
            fill(c, rows, &tables[c.in_lists], <Decoded>list_item(result, i))
    return result
