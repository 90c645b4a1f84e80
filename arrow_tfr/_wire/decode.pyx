"""Example and SequenceExample records into columns.

The loop reads the canonical form alone: key then value, each key once, one kind, one packed run, and the
extension field last. On anything else it takes the record back, has canonical.pyx rewrite it, and reads that.
"""

import secrets

cimport cython
from libc.stdint cimport INT32_MAX, int32_t, int64_t, uint8_t, uint32_t, uint64_t, uintptr_t
from libc.string cimport memcmp, memset

from . cimport canonical
from .batch cimport spread
from .buffer cimport Buffer, push, release, reserve
from .column cimport Amount, Cell, Column, Entry, count_slots, forget_row, measure
from .corrections cimport KeysByHash, Record, add_corrections, release_links
from .cursor cimport (
    Cursor, cursor_over, is_utf8, leading_word, low_bytes, read_field, read_last_field, read_range,
    read_short_entry, read_short_step, remaining,
)
from .extension cimport CORRECTIONS, VERSION, content_of, is_section, read_extension
from .keys cimport (
    Key, KeyTable, add_key, key_at, key_count, key_text, probe, probe_with_head, release_keys, resize,
)
from .machine cimport likely, load64, lowest_bit, prefetch, unlikely
from .skimming cimport LANES, Skimmed, key_mark, skim, skim_together
from .tags cimport (
    BYTES, CONTEXT, ENTRY, FEATURE_LISTS, FLOAT, INT64, ITEM, KEY, NO_KIND, NO_TAG, STEP, VALUE, tag_of,
)


cpdef enum Status:
    OK = 0
    IRREGULAR = 1  # not canonical; of a rewritten record, not an Example at all
    TWO_KINDS = 2
    TOO_MANY_COLUMNS = 3
    TOO_LONG = 4
    NO_MEMORY = 5
    NEWER_EXTENSION = 6

# What becomes of a key, where it is not the index of a column.
cpdef enum Target:
    SKIP = -1
    NEW_COLUMN = -2
    BY_KIND = -3  # into one of three maps
    NEW_LIST = -4  # a new column, of lists even where each has one value


cdef struct Prefix:
    const uint8_t* text
    size_t size
    bint in_lists
    int32_t target


# A section of the extension field that is left to the caller.
cdef struct Note:
    int32_t row
    int32_t kind
    Cursor content


cdef struct State:
    KeyTable tables[2]  # the context's keys and the feature lists'
    Buffer columns
    Buffer prefixes
    int32_t first_kind_map
    size_t max_columns
    uint64_t stamp  # counts attempts at records
    int32_t row
    bint has_lists_field
    int32_t first_list_row
    int32_t clash_key
    int32_t clash_kind
    Column* clash_column
    bint skims  # Only listed keys are wanted, so `may_be_wanted` can rule the others out.
    uint8_t may_be_wanted[256]  # by `key_mark`
    KeysByHash keys_by_hash
    Buffer notes


class DecodeFailure(Exception):
    """A record cannot be decoded. decode.pyi lists the arguments."""


cdef inline size_t count_columns(const State* s) noexcept nogil:
    return s.columns.size // sizeof(Column)


cdef int32_t add_column(State* s, bint in_lists, bint is_map) noexcept nogil:
    """Add a column and return its index, or -1. Unless it is a map, its key must be added next."""
    cdef Column* c = <Column*>push(&s.columns, sizeof(Column))
    if c == NULL:
        return -1
    memset(c, 0, sizeof(Column))
    c.in_lists = in_lists
    c.is_map = is_map
    c.plain_tag = NO_TAG
    c.key = key_count(&s.tables[in_lists])
    return count_columns(s) - 1


cdef Status learn_key(State* s, bint in_lists, Cursor text, Key** key) noexcept nogil:
    """Add a key that is new to the table, with the target of the first prefix that it starts with."""
    cdef const Prefix* prefix
    cdef int32_t target = SKIP
    cdef size_t i
    if not is_utf8(text):
        return IRREGULAR
    for i in range(s.prefixes.size // sizeof(Prefix)):
        prefix = <Prefix*>s.prefixes.data + i
        if (prefix.in_lists == in_lists and prefix.size <= remaining(&text)
                and memcmp(prefix.text, text.at, prefix.size) == 0):
            target = prefix.target
            break
    if target == NEW_COLUMN:
        if count_columns(s) >= s.max_columns:
            return TOO_MANY_COLUMNS
        target = add_column(s, in_lists, False)
        if target < 0:
            return NO_MEMORY
    key[0] = add_key(&s.tables[in_lists], text, target)
    return OK if key[0] != NULL else NO_MEMORY


cdef inline Status add_cell(Column* c, Cursor run, int32_t slot, const Cursor* within) noexcept nogil:
    """Check and count a feature's values, and note where they lie."""
    cdef Amount amount
    if unlikely(not measure(c.kind, run, within, &amount)):
        return IRREGULAR
    cdef Cell* cell = <Cell*>push(&c.cells, sizeof(Cell))
    if unlikely(cell == NULL):
        return NO_MEMORY
    c.amount.bytes += amount.bytes
    if amount.run_values != 1:
        c.amount.runs += 1
        c.amount.run_values += amount.run_values
        cell[0] = Cell(<uintptr_t>run.at, ~<int32_t>remaining(&run), slot)
        return OK
    run.at = run.end - amount.bytes
    cell[0] = Cell(leading_word(&run, within) if amount.bytes <= 8 else <uintptr_t>run.at, amount.bytes, slot)
    return OK


cdef inline Status read_feature(
    State* s, Column* c, Cursor feature, int32_t slot, const Cursor* within
) noexcept nogil:
    """Read one Feature message into a slot of a column."""
    cdef Cursor values, run
    if feature.at == feature.end:
        return OK
    cdef int kind = feature.at[0] >> 3
    if unlikely(not read_last_field(&feature, tag_of(kind), &values)):
        return IRREGULAR
    if unlikely(kind != c.kind or kind == NO_KIND):
        if not BYTES <= kind <= INT64:
            return IRREGULAR
        if c.kind != NO_KIND:
            s.clash_column = c
            s.clash_kind = kind
            return TWO_KINDS
        c.kind = kind
        c.kind_row = s.row
        c.plain_tag = NO_TAG if c.is_map else tag_of(kind)

    run = values
    if unlikely(kind != BYTES and values.at < values.end and not read_last_field(&values, ITEM, &run)):
        return IRREGULAR
    return add_cell(c, run, slot, within)


# Whether an item of some kind and size is exactly one value, told by its first word alone.
cdef struct Test:
    uint64_t mask
    uint64_t expected


cdef Test IS_ONE_VALUE[128][4]
cdef uint64_t HEAD_MASKS[128]  # which bytes of a word belong to a key of each size


cdef void build_tables() noexcept:
    cdef size_t kind, size
    for kind in range(4):
        for size in range(128):
            IS_ONE_VALUE[size][kind] = Test(0, 0 if kind == BYTES or (kind == FLOAT and size == 4) else 1)
    for size in range(1, 128):
        HEAD_MASKS[size] = low_bytes(min(size, <size_t>8))
    for size in range(1, 9):  # Every byte of a varint but the last has its top bit set.
        IS_ONE_VALUE[size][<int>INT64].mask = 0x8080808080808080ULL & low_bytes(size)
        IS_ONE_VALUE[size][<int>INT64].expected = 0x8080808080808080ULL & low_bytes(size) >> 8


build_tables()


cdef inline bint add_number(Column* c, Cursor item, int32_t slot) noexcept nogil:
    """Add an item that is one short number, if there is room. 8 bytes must be loadable at it."""
    cdef size_t size = remaining(&item)
    cdef uint64_t word = load64(item.at)
    cdef const Test* test = &IS_ONE_VALUE[size][c.kind]
    if word & test.mask != test.expected or c.cells.capacity - c.cells.size <= sizeof(Cell):
        return False
    (<Cell*>(c.cells.data + c.cells.size))[0] = Cell(word, size, slot)
    c.cells.size += sizeof(Cell)
    c.amount.bytes += size
    return True


cdef Status read_entry(State* s, Column* c, int32_t key, Cursor value, const Cursor* within) noexcept nogil:
    """Read a feature list, or a feature that goes into a map."""
    cdef Cursor feature = value
    cdef Status status
    cdef int32_t slots = count_slots(c)
    if not c.in_lists and value.at == value.end:
        return OK  # A feature with no kind is null, and a map leaves nulls out.
    while value.at < value.end:
        if not c.in_lists:
            value.at = value.end
        elif read_short_step(&value, within, c.plain_tag, &feature):
            if unlikely(not add_number(c, feature, slots)):
                status = add_cell(c, feature, slots, within)
                if unlikely(status != OK):
                    return status
            slots += 1
            continue
        elif unlikely(not read_field(&value, STEP, &feature)):
            return IRREGULAR
        status = read_feature(s, c, feature, slots, within)
        if unlikely(status != OK):
            return status
        slots += 1
    cdef Entry* entry = <Entry*>push(&c.entries, sizeof(Entry))
    if entry == NULL:
        return NO_MEMORY
    entry[0] = Entry(s.row, key, slots, c.cells.size // sizeof(Cell))
    return OK


cdef Status add_run(
    Column* c, const uint8_t* start, const uint8_t* stop, int32_t slot, const uint8_t* limit
) noexcept nogil:
    """Call add_cell from a loop whose cursors must stay in registers."""
    cdef Cursor within = Cursor(start, limit)
    return add_cell(c, Cursor(start, stop), slot, &within)


cdef const uint8_t* read_short_features(
    State* s, const uint8_t* start, const uint8_t* stop, const uint8_t* limit
) noexcept nogil:
    """Read features while they are short, of one item and of a known kind. Return where it stopped.

    This is most of the work on tabular data, so a single value takes no call and no branch on its kind.
    """
    cdef KeyTable table = s.tables[0]
    cdef Column* columns = <Column*>s.columns.data
    cdef Cursor rest = Cursor(start, stop), within = Cursor(start, limit), text, item
    cdef uint64_t word, stamp = s.stamp
    cdef int32_t row = s.row
    cdef uint8_t tag = 0
    cdef uint32_t found
    cdef size_t size, end
    cdef const Test* test
    cdef Key* key
    cdef Column* c
    cdef bint skims = s.skims
    while True:
        if skims:
            start = rest.at = skim(s.may_be_wanted, rest.at, stop, limit)
        if not (rest.at < stop and read_short_entry(&rest, &within, &text, &item, &tag)):
            break
        prefetch(rest.at, 512)
        found = probe_with_head(&table, text, load64(text.at) & HEAD_MASKS[remaining(&text)])[0]
        if unlikely(not found):
            break
        key = key_at(&table, found - 1)
        if key.target == SKIP:
            start = rest.at
            continue
        if unlikely(key.target < 0 or key.seen_in == stamp):
            break
        c = columns + key.target
        size = remaining(&item)
        word = load64(item.at)
        test = &IS_ONE_VALUE[size][tag >> 3 & 3]
        end = c.cells.size
        # A column's first feature in a batch has no kind to match, so read_map gets it and marks it seen.
        if unlikely(tag != c.plain_tag or c.cells.capacity - end <= sizeof(Cell)):
            break
        # Each column writes to a place of its own, more of them than the processor can follow.
        prefetch(c.cells.data, end + 128)
        if likely(word & test.mask == test.expected):
            (<Cell*>(c.cells.data + end))[0] = Cell(word if size <= 8 else <uintptr_t>item.at, size, row)
            c.cells.size = end + sizeof(Cell)
            c.amount.bytes += size
        elif add_run(c, item.at, item.end, row, limit) != OK:  # several numbers, or a long one
            break
        c.wire_size += rest.at - start
        key.seen_in = stamp
        start = rest.at
    return start


cdef Status read_map(State* s, bint in_lists, Cursor entries, const Cursor* within) noexcept nogil:
    """Read a map of features or of feature lists, beginning with an entry that the fast loop refused."""
    cdef KeyTable* table = &s.tables[in_lists]
    cdef Cursor entry, text, value
    cdef const uint8_t* start = NULL
    cdef Key* key
    cdef Key* learned = NULL
    cdef Column* c
    cdef Status status
    cdef int32_t target
    cdef uint32_t found
    while True:
        if not (in_lists or start == NULL):
            entries.at = read_short_features(s, entries.at, entries.end, within.end)
        if entries.at == entries.end:
            return OK
        start = entries.at
        if unlikely(not (read_field(&entries, ENTRY, &entry) and read_field(&entry, KEY, &text)
                         and read_last_field(&entry, VALUE, &value))):
            return IRREGULAR
        found = probe(table, text, within)[0]
        if likely(found):
            key = key_at(table, found - 1)
        else:
            status = learn_key(s, in_lists, text, &learned)
            if status != OK:
                return status
            key = learned
        target = key.target
        if target == SKIP:
            continue
        if unlikely(key.seen_in == s.stamp):
            return IRREGULAR
        key.seen_in = s.stamp
        if unlikely(target == BY_KIND):
            if value.at == value.end:
                continue
            if not BYTES <= value.at[0] >> 3 <= INT64:
                return IRREGULAR
            target = s.first_kind_map + (value.at[0] >> 3) - BYTES

        c = <Column*>s.columns.data + target
        c.seen = True
        c.wire_size += entries.at - start
        if in_lists or c.is_map:
            key.entry = c.entries.size // sizeof(Entry)
            status = read_entry(s, c, key - key_at(table, 0), value, within)
        else:
            status = read_feature(s, c, value, s.row, within)
        if unlikely(status != OK):
            s.clash_key = key - key_at(table, 0)
            return status


cdef Status read_sections(State* s, Cursor sections, size_t record_size) noexcept nogil:
    """Read the extension field, which is all that is left of a record."""
    cdef Cursor rest = sections, section
    cdef Note* note
    while rest.at < rest.end:
        if not (read_extension(&rest, &section) and is_section(section)):
            return IRREGULAR
        if section.at[0] > VERSION:
            return NEWER_EXTENSION
    cdef int32_t float_map = s.first_kind_map + FLOAT - BYTES
    cdef Record record = Record(
        &s.tables[0], <Column*>s.columns.data, float_map, BY_KIND, s.row, s.stamp, 64 + 8 * record_size
    )
    while read_extension(&sections, &section) and remaining(&section) >= 6:
        if section.at[1] == CORRECTIONS:
            if not add_corrections(&s.keys_by_hash, &record, content_of(section)):
                return NO_MEMORY
            continue
        note = <Note*>push(&s.notes, sizeof(Note))
        if note == NULL:
            return NO_MEMORY
        note[0] = Note(s.row, section.at[1], content_of(section))
    return OK


cdef Status read_candidates(State* s, const Skimmed* skimmed, const Cursor* within) noexcept nogil:
    """Read the entries that skimming could not rule out."""
    cdef Cursor entry
    cdef Status status
    cdef uint64_t wanted = skimmed.wanted
    while wanted:
        entry.at = skimmed.entries[lowest_bit(wanted)]
        entry.end = entry.at + 2 + entry.at[1]
        wanted &= wanted - 1
        if unlikely(read_short_features(s, entry.at, entry.end, within.end) != entry.end):
            status = read_map(s, False, entry, within)
            if status != OK:
                return status
    return OK


cdef inline Status read_record(
    State* s, Cursor record, const Cursor* within, const Skimmed* skimmed
) noexcept nogil:
    """Read a record in canonical form. Words may be loaded up to the end of `within`, which encloses it.

    `skimmed` is NULL, or tells how far its first features have been stepped through.
    """
    cdef Cursor rest = record, entries
    cdef Status status
    cdef bint in_lists
    s.stamp += 1
    while rest.at < rest.end:
        if rest.at[0] == 0xC2:
            return read_sections(s, rest, remaining(&record))
        in_lists = rest.at[0] == FEATURE_LISTS
        if unlikely(not read_field(&rest, FEATURE_LISTS if in_lists else CONTEXT, &entries)):
            return IRREGULAR
        if skimmed != NULL:
            status = read_candidates(s, skimmed, within)
            if unlikely(status != OK):
                return status
            entries.at, skimmed = skimmed.at, NULL
        if likely(not in_lists):
            entries.at = read_short_features(s, entries.at, entries.end, within.end)
        status = OK if entries.at == entries.end else read_map(s, in_lists, entries, within)
        if unlikely(status != OK):
            return status
        if in_lists:
            s.has_lists_field = True
            if s.first_list_row < 0 and entries.at < entries.end:
                s.first_list_row = s.row
    return OK


@cython.final
cdef class Decoder:
    """Decodes batch after batch, keeping its keys and scratch memory. For one thread at a time."""

    cdef State state
    cdef Buffer rewritten  # a Buffer for each such record of the batch: cells point into them
    cdef Buffer scratch
    cdef list prefix_texts

    def __cinit__(self, keys, prefixes, size_t max_new_columns):
        cdef State* s = &self.state
        cdef Prefix* prefix
        cdef Cursor span
        cdef bytes text
        cdef bint in_lists
        cdef int32_t target
        for in_lists in (False, True):
            s.tables[in_lists].seed = secrets.randbits(64) | 1
            if not resize(&s.tables[in_lists], 8):
                raise MemoryError
        s.skims = True
        for text, in_lists, target in keys:
            if target != SKIP and not in_lists:
                mark = key_mark(len(text), text[0], text[len(text) - 1]) if text else key_mark(0, VALUE, 0)
                s.may_be_wanted[mark] = True
            span = cursor_over(text, len(text))
            if probe(&s.tables[in_lists], span, &span)[0] or target == BY_KIND:
                raise ValueError(f"the key {text!r} is given twice or has no valid target")
            if add_key(&s.tables[in_lists], span, self.resolve(target, in_lists, False)) == NULL:
                raise MemoryError
        self.prefix_texts = []
        for text, in_lists, target, is_map in prefixes:
            s.skims = s.skims and (in_lists or target == SKIP)
            if target == BY_KIND and not in_lists:
                s.first_kind_map = count_columns(s)
                for _ in range(3):
                    self.resolve(NEW_COLUMN, False, True)
            elif is_map or target != NEW_COLUMN:
                target = self.resolve(target, in_lists, True)
            prefix = <Prefix*>push(&s.prefixes, sizeof(Prefix))
            if prefix == NULL:
                raise MemoryError
            self.prefix_texts.append(text)
            prefix[0] = Prefix(text, len(text), in_lists, target)
        s.max_columns = count_columns(s) + max_new_columns
        s.skims = s.skims and count_columns(s) <= 24  # With more, too few entries would be ruled out.

    def narrow(self, bytes text not None, bint in_lists, int width):
        cdef KeyTable* table = &self.state.tables[in_lists]
        cdef Cursor span = cursor_over(text, len(text))
        cdef uint32_t found = probe(table, span, &span)[0]
        cdef int32_t target = key_at(table, found - 1).target if found else SKIP
        cdef Column* columns = <Column*>self.state.columns.data
        if target < 0 or abs(width) not in (1, 2, 4) or not columns[target].is_list:
            raise ValueError("only a column of lists can be narrowed, to 1, 2 or 4 bytes")
        columns[target].width = width

    cdef int32_t resolve(self, int32_t target, bint in_lists, bint is_map) except -9:
        """Create the column that a target asks for and return its index, or SKIP."""
        if target != NEW_COLUMN and target != NEW_LIST:
            return SKIP
        cdef int32_t index = add_column(&self.state, in_lists, is_map)
        if index < 0:
            raise MemoryError
        (<Column*>self.state.columns.data)[index].is_list = target == NEW_LIST
        return index

    def __dealloc__(self):
        cdef Column* c
        cdef size_t i
        for i in range(count_columns(&self.state)):
            c = <Column*>self.state.columns.data + i
            release(&c.cells)
            release(&c.entries)
            release(&c.corrections)
        release_links(&self.state.keys_by_hash)
        release(&self.state.notes)
        release_keys(&self.state.tables[0])
        release_keys(&self.state.tables[1])
        release(&self.state.columns)
        release(&self.state.prefixes)
        self.drop_rewritten()
        release(&self.scratch)

    @property
    def num_keys(self):
        return key_count(&self.state.tables[0]) + key_count(&self.state.tables[1])

    def places(self, size_t first):
        cdef Column* c
        cdef KeyTable* table
        cdef Cursor text
        cdef size_t i
        found = []
        for i in range(first, count_columns(&self.state)):
            c = <Column*>self.state.columns.data + i
            table = &self.state.tables[c.in_lists]
            if c.is_map:
                found.append(None)
            else:
                text = key_text(table, key_at(table, c.key))
                found.append(((<const char*>text.at)[:remaining(&text)].decode("utf-8"), c.in_lists))
        return found

    cdef Status retry(self, Cursor record) noexcept nogil:
        """Undo what was read of a record, rewrite it in canonical form, and read that."""
        cdef size_t i
        for i in range(count_columns(&self.state)):
            forget_row(<Column*>self.state.columns.data + i, self.state.row)
        cdef Buffer* kept = <Buffer*>push(&self.rewritten, sizeof(Buffer))
        if kept == NULL:
            return NO_MEMORY
        kept[0] = Buffer(NULL, 0, 0)
        if not reserve(kept, remaining(&record)):
            return NO_MEMORY
        cdef canonical.Rewrite outcome = canonical.rewrite(record, kept, &self.scratch)
        if outcome != canonical.REWRITTEN:
            return NO_MEMORY if outcome == canonical.OUT_OF_MEMORY else IRREGULAR
        if kept.size >= INT32_MAX:
            return TOO_LONG
        record = cursor_over(kept.data, kept.size)
        return read_record(&self.state, record, &record, NULL)

    cdef void drop_rewritten(self) noexcept nogil:
        cdef size_t i
        for i in range(self.rewritten.size // sizeof(Buffer)):
            release(<Buffer*>self.rewritten.data + i)
        release(&self.rewritten)

    cdef Status read_batch(
        self, Cursor data, const int64_t* starts, const int64_t* ends, int32_t count, size_t max_slots
    ) noexcept nogil:
        """Read records until they end or the batch is full. The state's `row` then counts them."""
        cdef State* s = &self.state
        cdef Cursor record
        cdef Column* c
        cdef Status status
        cdef size_t i, total = 0
        cdef Skimmed lanes[<int>LANES]
        cdef const Skimmed* skimmed = NULL
        for i in range(count_columns(s)):
            c = <Column*>s.columns.data + i
            c.cells.size = c.entries.size = c.corrections.size = c.wire_size = c.rest_size = 0
            c.amount = Amount(0, 0, 0)
            c.kind = NO_KIND
            c.plain_tag = NO_TAG
            c.seen = False
        self.drop_rewritten()
        s.has_lists_field = False
        s.first_list_row = -1
        s.row = s.notes.size = 0
        while s.row < count:
            if not read_range(data, starts[s.row], ends[s.row], &record):
                return IRREGULAR
            # No count or offset can pass the number of bytes read, so this keeps them all in 32 bits.
            total += remaining(&record)
            if total >= INT32_MAX or (s.row and s.row * count_columns(s) > max_slots):
                return OK if s.row else TOO_LONG
            if s.skims:
                if s.row % LANES == 0:
                    skim_together(s.may_be_wanted, data, starts + s.row, ends + s.row, count - s.row, lanes)
                skimmed = &lanes[s.row % LANES] if lanes[0].at != NULL else NULL
            status = read_record(s, record, &data, skimmed)
            if unlikely(status == IRREGULAR or status == TWO_KINDS):
                status = self.retry(record)
            if unlikely(status != OK):
                return status
            s.row += 1
        return OK

    def decode(
        self, const uint8_t[::1] data, const int64_t[::1] starts, const int64_t[::1] ends,
        Py_ssize_t first, Py_ssize_t max_rows, size_t max_slots, allocate, bint shares_blocks,
    ):
        cdef State* s = &self.state
        cdef Py_ssize_t given = min(starts.shape[0], ends.shape[0])
        if not 0 <= first < given or max_rows < 1:
            raise ValueError("there is no record to decode")
        cdef int32_t count = min(given - first, max_rows, INT32_MAX - 1)
        cdef Status status
        cdef Key* key
        with nogil:
            status = self.read_batch(
                cursor_over(&data[0], data.shape[0]), &starts[first], &ends[first], count, max_slots
            )
        if status == NO_MEMORY:
            raise MemoryError
        if status == TWO_KINDS:
            key = key_at(&s.tables[s.clash_column.in_lists], s.clash_key)
            text = s.tables[s.clash_column.in_lists].text.data[key.text:key.text + key.size]
            raise DecodeFailure(
                status, s.row, text.decode(), s.clash_kind, s.clash_column.kind, s.clash_column.kind_row
            )
        if status != OK:
            raise DecodeFailure(status, s.row)
        columns = spread(<Column*>s.columns.data, count_columns(s), s.row, s.tables, allocate, shares_blocks)
        return columns, s.has_lists_field, s.first_list_row, self.notes()

    cdef dict notes(self):
        """Return the rows that have each distinct section, by its kind and its content."""
        cdef const Note* note
        cdef size_t i
        cdef dict rows = {}
        for i in range(self.state.notes.size // sizeof(Note)):
            note = <Note*>self.state.notes.data + i
            content = (<const char*>note.content.at)[:remaining(&note.content)]
            rows.setdefault((note.kind, content), []).append(note.row)
        return rows

    def decode_one(self, bytes payload not None, size_t known_columns, allocate):
        cdef State* s = &self.state
        cdef int64_t start = 0, end = len(payload)
        if self.read_batch(cursor_over(payload, end), &start, &end, 1, 0) != OK:
            return None
        if s.first_list_row >= 0 or s.notes.size or count_columns(s) != known_columns:
            return None
        return spread(<Column*>s.columns.data, known_columns, 1, s.tables, allocate, True)
