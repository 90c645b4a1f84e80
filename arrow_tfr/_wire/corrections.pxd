# Finding the features of a record that its corrections were made for.

from libc.stdint cimport int32_t, int64_t, uint32_t, uint64_t
from libc.stdlib cimport calloc, free

from .buffer cimport Buffer, push, release
from .column cimport Cell, Column, Correction, Entry, span_of
from .crc cimport extend_crc
from .cursor cimport Cursor, read_bytes, read_span, remaining
from .extension cimport CORRECTION_HEAD, LONGEST_REST, key_seed, value_check
from .keys cimport Key, KeyTable, key_at, key_count, key_text
from .machine cimport load32
from .tags cimport FLOAT


cdef struct Link:
    uint32_t crc  # of the key's text
    uint32_t next  # the next link with the same low 16 bits, plus one; 0 at the end
    uint32_t key
    bint in_lists


# The decoder's keys, by the 16 bits of their CRC that a correction names them with.
cdef struct KeysByHash:
    uint32_t* first  # the first link of each chain, plus one
    Buffer links
    size_t linked[2]  # how many keys of each table have a link


# The record that has just been read.
cdef struct Record:
    const KeyTable* tables
    Column* columns
    int32_t float_map  # the column that gathers floats by kind, or -1
    int32_t by_kind  # the target of the keys that it gathers
    int32_t row
    uint64_t stamp
    int64_t budget  # the steps that are left, so that a hostile section takes linear time


cdef inline void release_links(KeysByHash* index) noexcept nogil:
    free(index.first)
    release(&index.links)


cdef inline bint link_new_keys(KeysByHash* index, const KeyTable* tables) noexcept nogil:
    """Add the keys that the decoder has met since the last call. Return False if memory has run out."""
    cdef Link* link
    cdef Cursor text
    cdef uint32_t crc
    cdef int in_lists
    if index.first == NULL:
        index.first = <uint32_t*>calloc(1 << 16, sizeof(uint32_t))
        if index.first == NULL:
            return False
    for in_lists in range(2):
        while index.linked[in_lists] < key_count(&tables[in_lists]):
            link = <Link*>push(&index.links, sizeof(Link))
            if link == NULL:
                return False
            text = key_text(&tables[in_lists], key_at(&tables[in_lists], index.linked[in_lists]))
            crc = extend_crc(key_seed(in_lists), text.at, remaining(&text))
            link[0] = Link(crc, index.first[crc & 0xFFFF], index.linked[in_lists], in_lists)
            index.first[crc & 0xFFFF] = index.links.size // sizeof(Link)
            index.linked[in_lists] += 1
    return True


cdef inline Column* find_cells(const Record* r, const Link* link, Correction* fix) noexcept nogil:
    """Return the column of a key's floats in this record, or NULL, and set which cells they are."""
    cdef const Key* key = key_at(&r.tables[link.in_lists], link.key)
    cdef int32_t target = r.float_map if key.target == r.by_kind else key.target
    if key.seen_in != r.stamp or target < 0 or r.columns[target].kind != FLOAT:
        return NULL
    cdef Column* c = &r.columns[target]
    cdef const Entry* entries = <Entry*>c.entries.data
    if not (c.in_lists or c.is_map):
        fix.first_cell, fix.cells = <int32_t>(c.cells.size // sizeof(Cell)) - 1, 1
        return c if c.cells.size and (<Cell*>c.cells.data)[fix.first_cell].slot == r.row else NULL
    if <size_t>key.entry >= c.entries.size // sizeof(Entry):
        return NULL
    if entries[key.entry].row != r.row or <uint32_t>entries[key.entry].key != link.key:
        return NULL
    fix.first_cell = entries[key.entry - 1].cells_end if key.entry else 0
    fix.cells = entries[key.entry].cells_end - fix.first_cell
    return c


cdef inline bint was_made_for(
    Record* r, const Column* c, Correction* fix, size_t size, uint32_t crc, uint32_t check
) noexcept nogil:
    """Tell whether `size` bytes of remainders with this check belong to the cells, and set their stride."""
    cdef size_t count = 0
    cdef Cursor floats
    cdef int32_t i
    for i in range(fix.first_cell, fix.first_cell + fix.cells):
        floats = span_of(<Cell*>c.cells.data + i)
        crc = extend_crc(crc, floats.at, remaining(&floats))
        count += remaining(&floats) // 4
    r.budget -= fix.cells + count
    if count == 0 or value_check(crc) != check:
        return False
    fix.stride = 4 if size == 4 * count else size // count
    return fix.stride * count == size and (fix.stride == 4 or 8 <= fix.stride <= 8 + LONGEST_REST)


cdef inline bint add_corrections(KeysByHash* index, Record* r, Cursor content) noexcept nogil:
    """Give each correction of a section to its feature, if that is unchanged. False means no memory."""
    cdef Cursor head, remainders
    cdef Correction fix
    cdef Correction* kept
    cdef const Link* link

    cdef Column* c
    cdef uint32_t number, check
    if not link_new_keys(index, r.tables):
        return False
    while read_bytes(&content, CORRECTION_HEAD, &head):
        check = load32(head.at + 1) >> 8
        if not (read_bytes(&content, 4, &remainders) if check >> 23 else read_span(&content, &remainders)):
            break
        fix.remainders = remainders.at
        number = index.first[load32(head.at) & 0xFFFF]
        while number and r.budget > 0:
            link = <Link*>index.links.data + number - 1
            number, c = link.next, find_cells(r, link, &fix)
            r.budget -= 1
            if c != NULL and was_made_for(r, c, &fix, remaining(&remainders), link.crc, check & 0x7FFFFF):
                kept = <Correction*>push(&c.corrections, sizeof(Correction))
                if kept == NULL:
                    return False
                kept[0], c.rest_size = fix, max(c.rest_size, fix.stride - 8)
                break
    return True
