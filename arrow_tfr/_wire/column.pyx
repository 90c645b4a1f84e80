"""Gathered columns, spread over their rows in exactly sized buffers with Arrow's layout."""

from libc.stdint cimport int32_t, uint8_t, uint16_t, uint32_t, uint64_t, uintptr_t
from libc.stdlib cimport abs
from libc.string cimport memchr, memset

from .crc cimport vectors
from .cursor cimport (
    Cursor, cursor_over, is_utf8, long_varint, low_bytes, read_field, read_varints, remaining, squeeze,
)
from .extension cimport corrected
from .keys cimport key_at, key_text
from .machine cimport copy_bytes, likely, load32, load64, prefetch, read_varints_wide, store64, top_bits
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


cdef inline void set_bit(uint8_t* bits, uint32_t i) noexcept nogil:
    bits[i >> 3] |= 1 << (i & 7)


cdef inline size_t bitmap_size(size_t bits) noexcept nogil:
    return (bits + 63) // 64 * 8


cdef void fill_validity(const Cell* cells, int32_t count, int32_t slots, uint8_t* bits) noexcept nogil:
    """Build the validity bitmap. The cells of a stretch mark a byte each, and those are packed into bits."""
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
    """Prefetch a later cell's value. Values lie a record apart, which the processor does not foresee."""
    if likely(last - cell > 8):
        prefetch(<const uint8_t*><uintptr_t>cell[8].word, 0)
        prefetch(<const uint8_t*><uintptr_t>cell[8].word, 32)


cdef inline void repeat(int32_t* start, const int32_t* stop, int32_t offset) noexcept nogil:
    """Fill a range with one offset. It writes up to 12 bytes too far, so that a short gap costs no branch."""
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
    """Copy the cells of a column in which each has one bytes value."""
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
    """Decode the cells of a column in which each has one number."""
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


cdef inline uint64_t* decode_run(Cursor run, uint64_t* out, const uint64_t* limit) noexcept nogil:
    if vectors and remaining(&run) > 16:
        out = read_varints_wide(vectors, &run.at, run.end, out, limit)
    return read_varints(run, out, limit)


cdef inline uint64_t narrow(const uint64_t* wide, size_t count, int width, uint8_t* out) noexcept nogil:
    """Copy integers in fewer bytes each. Return bits that are all zero only if every value fits."""
    cdef int bits = 8 * abs(width)
    cdef uint64_t spilled = 0, bias = <uint64_t>(width < 0) << (bits - 1)
    cdef size_t i
    if bits == 32:
        for i in range(count):
            (<uint32_t*>out)[i] = wide[i]
            spilled |= wide[i] + bias
    elif bits == 16:
        for i in range(count):
            (<uint16_t*>out)[i] = wide[i]
            spilled |= wide[i] + bias
    else:
        for i in range(count):
            out[i] = wide[i]
            spilled |= wide[i] + bias
    return spilled >> bits


cdef bint fill_narrow_lists(const Column* c, int32_t slots, int32_t limit, Blocks* to) noexcept nogil:
    """Decode lists of integers to the column's width, a piece at a time. Return whether any does not fit."""
    cdef const Cell* cell = <Cell*>c.cells.data
    cdef const Cell* last = <Cell*>(c.cells.data + c.cells.size)
    cdef uint64_t wide[2048]
    cdef uint64_t spilled = 0
    cdef size_t size, count = 0
    cdef Cursor span, piece
    memset(to.offsets, 0, 4 * (<size_t>slots + 1))
    while cell < last:
        fetch_ahead(cell, last)
        span = span_of(cell)
        while span.at < span.end:
            piece = cursor_over(span.at, min(remaining(&span), <size_t>1984))
            while piece.end < span.end and remaining(&piece) < 2000 and piece.end[-1] >= 128:
                piece.end += 1
            size = min(<size_t>(decode_run(piece, wide, wide + 2048) - wide), limit - count)
            spilled |= narrow(wide, size, c.width, to.values + count * abs(c.width))
            span.at, count = piece.end, count + size
        to.offsets[cell.slot + 1] = count
        cell += 1
    carry_forward(to.offsets, slots)
    return spilled != 0


cdef void fill_lists(const Column* c, int32_t slots, int32_t limit, Blocks* to) noexcept nogil:
    """Copy the cells' values end to end. `limit` is the number that they had when they were measured."""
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
            count = decode_run(span, integers + count, integers + limit) - integers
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


cdef inline const uint8_t* correct(
    Blocks* to, size_t start, size_t count, const uint8_t* p, size_t stride, size_t rest_size
) noexcept nogil:
    """Apply the remainders at `p` to `count` values from `start` on, and return where they end."""
    cdef const float* floats = <const float*>to.values + start
    cdef double* doubles = to.doubles + start
    cdef size_t i
    if stride == 4:
        for i in range(count):
            doubles[i] = corrected(floats[i], <int32_t>load32(p + 4 * i))
    else:
        for i in range(count):
            doubles[i] = corrected(floats[i], load64(p + stride * i))
            if stride > 8:
                copy_bytes(to.rests + (start + i) * rest_size, p + stride * i + 8, stride - 8)
    return p + stride * count


cdef void fill_doubles(const Column* c, int32_t count, Blocks* to) noexcept nogil:
    """Widen a column's floats, and apply its corrections."""
    cdef const Correction* fix = <Correction*>c.corrections.data
    cdef const Correction* last = <Correction*>(c.corrections.data + c.corrections.size)
    cdef const Cell* cell
    cdef const uint8_t* p
    cdef int32_t i, start, size
    for i in range(count):
        to.doubles[i] = (<const float*>to.values)[i]
    if c.rest_size:
        memset(to.rests, 0, <size_t>count * c.rest_size)
    while fix < last:
        p = fix.remainders
        for i in range(fix.first_cell, fix.first_cell + fix.cells):
            cell = <Cell*>c.cells.data + i
            start, size = cell.slot, 1
            if to.offsets != NULL:
                start, size = to.offsets[cell.slot], max(cell.size, ~cell.size) // 4
            p = correct(to, start, size, p, fix.stride, c.rest_size)
        fix += 1


cdef void fill_entries(const Column* c, int32_t rows, const KeyTable* keys, Blocks* to) noexcept nogil:
    """Build the offsets and the keys of a map, or the offsets of a feature list."""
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
    """Return whether the bytes are UTF-8 as a whole, with no value that starts inside a character."""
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


cdef inline size_t need(Filled* f, int part, size_t size) noexcept nogil:
    """Record that the column needs a buffer of this size, and return the size."""
    f.parts |= 1 << part
    f.sizes[part] = size
    return size


cdef size_t lay_out(const Column* c, int32_t rows, const KeyTable* keys, Filled* f) noexcept nogil:
    """Set the counts and the buffers' sizes, and return the sum of those."""
    cdef size_t i, size = 0, total = 0
    f.seen, f.kind, f.kind_row, f.in_lists, f.wire_size = True, c.kind, c.kind_row, c.in_lists, c.wire_size
    f.num_entries = c.entries.size // sizeof(Entry)
    f.num_slots = count_slots(c) if c.in_lists or c.is_map else rows
    f.num_cells = c.cells.size // sizeof(Cell)

    if c.is_map:
        for i in range(<size_t>f.num_entries):
            size += key_at(keys, (<Entry*>c.entries.data)[i].key).size
        total += need(f, MAP_OFFSETS, 4 * (<size_t>rows + 1)) + need(f, KEY_BYTES, size)
        total += need(f, KEY_OFFSETS, 4 * (<size_t>f.num_entries + 1))
    if c.in_lists:
        total += need(f, LIST_OFFSETS, 4 * (<size_t>(f.num_entries if c.is_map else rows) + 1))
        if not c.is_map:
            total += need(f, LIST_VALIDITY, bitmap_size(rows))
    if c.kind == NO_KIND:
        return total

    if f.num_cells < f.num_slots:
        total += need(f, VALIDITY, bitmap_size(f.num_slots))
    if c.amount.runs or c.is_list:
        f.num_values = f.num_cells - c.amount.runs + c.amount.run_values
        total += need(f, OFFSETS, 4 * (<size_t>f.num_slots + 1))
    else:
        f.num_values = f.num_slots
    size = f.num_values
    if c.corrections.size:
        total += need(f, DOUBLES, 8 * size)
        if c.rest_size:
            total += need(f, RESTS, size * c.rest_size)
    if c.kind != BYTES:
        f.width = c.width if c.kind == INT64 else 0
        return total + need(f, VALUES, size * (4 if c.kind == FLOAT else abs(f.width) or 8))
    return total + need(f, VALUE_OFFSETS, 4 * (size + 1) + SLACK) + need(f, VALUES, c.amount.bytes + SLACK)


cdef void fill(const Column* c, int32_t rows, const KeyTable* keys, Filled* f) noexcept nogil:
    """Fill the buffers that `lay_out` sized."""
    cdef Blocks* to = &f.blocks
    if c.in_lists or c.is_map:
        fill_entries(c, rows, keys, to)
    if c.kind == NO_KIND:
        return
    if f.num_cells < f.num_slots:
        fill_validity(<Cell*>c.cells.data, f.num_cells, f.num_slots, to.validity)
    if f.width:
        f.overflows = fill_narrow_lists(c, f.num_slots, f.num_values, to)
    elif c.amount.runs or c.is_list:
        fill_lists(c, f.num_slots, f.num_values, to)
    elif c.kind == BYTES:
        fill_texts(c, f.num_slots, to)
    else:
        fill_numbers(c, f.num_slots, to)
    if c.corrections.size:
        fill_doubles(c, f.num_values, to)
    if c.kind == BYTES:
        memset(to.values + c.amount.bytes, 0, SLACK)
        memset(to.value_offsets + f.num_values + 1, 0, SLACK)
        f.is_utf8 = all_utf8(to.values, to.value_offsets, f.num_values)
        f.has_nul = f.is_utf8 and c.amount.bytes and memchr(to.values, 0, c.amount.bytes) != NULL
