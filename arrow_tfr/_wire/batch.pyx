"""A decoded batch: its columns' buffers, and handing them to Arrow one by one or all at once."""

cimport cython
from cpython.bytearray cimport PyByteArray_FromStringAndSize
from cpython.ref cimport Py_DECREF, Py_INCREF
from libc.stdint cimport int32_t, int64_t, uint8_t, uintptr_t
from libc.stdlib cimport calloc, free
from libc.string cimport memset

from .arrow cimport ArrowArray
from .buffer cimport new_block
from .column cimport (
    DOUBLES, KEY_BYTES, KEY_OFFSETS, LIST_OFFSETS, LIST_VALIDITY, MAP_OFFSETS, OFFSETS, PARTS, RESTS,
    VALIDITY, VALUE_OFFSETS, VALUES, Blocks, Filled, fill, lay_out,
)
from .tags cimport BYTES, FLOAT


cdef extern from "Python.h":
    bint Py_IsInitialized() noexcept nogil


# What a column is like, as bits, so that a whole batch can be compared with what is known at once.
cpdef enum Trait:
    SEEN = 1  # and 1 << kind
    LIST = 16
    BINARY = 32
    CORRECTED = 64

# What a field wants of a column, above its kind.
cpdef enum Form:
    WANTS_TEXT = 4
    WANTS_LIST = 8
    WANTS_STEPS = 16
    WANTS_VALUES = 32  # in every row


@cython.final
@cython.no_gc
cdef class Decoded:
    """One decoded column. batch.pyi describes the attributes."""

    cdef readonly object validity, offsets, values, value_offsets, doubles, rests
    cdef readonly object list_validity, list_offsets, map_offsets, key_offsets, key_bytes
    cdef readonly int kind, kind_row, num_slots, num_cells, num_values, num_entries, width
    cdef readonly bint in_lists, is_utf8, has_nul
    cdef readonly size_t wire_size


# An array with room for its own pointers. A field takes up to three.
cdef struct Node:
    ArrowArray array
    const void* buffers[3]
    ArrowArray* child


cdef void release_child(ArrowArray* array) noexcept nogil:
    array.release = NULL


cdef void release_root(ArrowArray* array) noexcept nogil:
    """Release an exported batch. Arrow may call this on any thread, as late as the end of the process."""
    array.release = NULL
    if Py_IsInitialized():
        with gil:
            Py_DECREF(<object>array.private_data)


cdef inline Node* set_node(
    Node* node, int32_t length, int32_t nulls, const void* validity, const void* second, const void* third,
    bint is_list,
) noexcept nogil:
    """Describe one array, and return the next node, which is its child if it is a list."""
    node.buffers[0], node.buffers[1], node.buffers[2] = validity if nulls else NULL, second, third
    node.child = &node[1].array
    node.array = ArrowArray(
        length, nulls, 0, 2 + (third != NULL), is_list, &node.buffers[0], &node.child, NULL,
        release_child, NULL,
    )
    return node + 1


@cython.final
@cython.no_gc
cdef class Export:
    """Owns all the memory that an exported batch points to."""

    cdef ArrowArray root
    cdef const void* no_validity
    cdef Node* nodes
    cdef object shared, zeros

    def __dealloc__(self):
        free(self.nodes)
        free(self.root.children)


@cython.final
@cython.no_gc
cdef class Columns:
    """A batch's columns. Small buffers share a block, and a large one has its own so as to be freed alone."""

    cdef Filled* filled  # by column index
    cdef size_t count
    cdef object shared
    cdef uint8_t* shared_start
    cdef dict own  # by column index * PARTS + part
    cdef readonly int32_t rows
    cdef readonly int num_seen
    cdef readonly bytes traits

    def __dealloc__(self):
        free(self.filled)

    cdef object buffer(self, size_t index, int part):
        cdef Filled* f = &self.filled[index]
        if not f.parts >> part & 1:
            return None
        if f.own_parts >> part & 1:
            return self.own[index * PARTS + part]
        return self.shared.slice((<uint8_t**>&f.blocks)[part] - self.shared_start, f.sizes[part])

    def column(self, size_t index):
        if index >= self.count or not self.filled[index].seen:
            raise IndexError(index)
        cdef Filled* f = &self.filled[index]
        cdef Decoded d = Decoded.__new__(Decoded)
        d.kind, d.kind_row, d.in_lists, d.wire_size = f.kind, f.kind_row, f.in_lists, f.wire_size
        d.num_slots, d.num_cells, d.width = f.num_slots, f.num_cells, f.width
        d.num_values, d.num_entries, d.is_utf8, d.has_nul = f.num_values, f.num_entries, f.is_utf8, f.has_nul
        d.validity, d.offsets = self.buffer(index, VALIDITY), self.buffer(index, OFFSETS)
        d.values, d.value_offsets = self.buffer(index, VALUES), self.buffer(index, VALUE_OFFSETS)
        d.list_validity, d.list_offsets = self.buffer(index, LIST_VALIDITY), self.buffer(index, LIST_OFFSETS)
        d.map_offsets, d.key_offsets = self.buffer(index, MAP_OFFSETS), self.buffer(index, KEY_OFFSETS)
        d.key_bytes = self.buffer(index, KEY_BYTES)
        d.doubles, d.rests = self.buffer(index, DOUBLES), self.buffer(index, RESTS)
        return d

    def kind_row(self, size_t index):
        return self.filled[index].kind_row if index < self.count else 0

    cdef inline Filled* find(self, int32_t index) noexcept:
        return &self.filled[index] if 0 <= index < <int32_t>self.count and self.filled[index].seen else NULL

    cdef inline bint fits(self, const Filled* f, int form) noexcept:
        """Return whether a column already has the form that its field wants."""
        return not (
            f.parts >> MAP_OFFSETS & 1 or f.kind != form & 3 or f.width
            or f.in_lists != <bint>(form & WANTS_STEPS != 0)
            or f.parts >> OFFSETS & 1 != (form & WANTS_LIST != 0)
            or (form & WANTS_TEXT and not f.is_utf8)
            or (form & WANTS_VALUES and (f.num_entries if f.in_lists else f.num_cells) < self.rows)
        )

    def first_row(self, bytes wanted not None, list names not None, from_buffer):
        cdef const int32_t* triples = <const int32_t*><const char*>wanted
        cdef Py_ssize_t i
        cdef int form, used = 0
        cdef Filled* f
        cdef dict row = {}
        for i in range(min(len(wanted) // 12, len(names))):
            f, form = self.find(triples[3 * i]), triples[3 * i + 2]
            if f == NULL and not (form & WANTS_VALUES or self.find(triples[3 * i + 1]) != NULL):
                row[names[i]] = None
            elif f == NULL or form & WANTS_STEPS or self.rows != 1 or not f.num_cells:
                return None
            elif not self.fits(f, form):
                return None
            else:
                row[names[i]] = only_cell(f, form, from_buffer)
                used += 1
        return row if used == self.num_seen else None

    def export(self, bytes wanted not None, take, allocate):
        cdef const int32_t* triples = <const int32_t*><const char*>wanted
        cdef size_t i, count = len(wanted) // 12
        cdef Export export = Export.__new__(Export)
        cdef uint8_t* zeros = NULL
        cdef Node* node
        cdef Filled* f
        cdef Filled nothing
        cdef int form, used = 0
        cdef list misfits = []
        export.shared = self.shared
        export.nodes = node = <Node*>calloc(3 * count + 1, sizeof(Node))
        export.root.children = <ArrowArray**>calloc(count + 1, sizeof(ArrowArray*))
        if node == NULL or export.root.children == NULL:
            raise MemoryError
        for i in range(count):
            f, form = self.find(triples[3 * i]), triples[3 * i + 2]
            if f != NULL and not f.own_parts and self.fits(f, form):
                used += 1
            else:
                if f != NULL or form & WANTS_VALUES or self.find(triples[3 * i + 1]) != NULL:
                    misfits.append(i)
                if zeros == NULL:
                    export.zeros = new_block(allocate, 8 * (<size_t>self.rows + 1), &zeros)
                    memset(zeros, 0, 8 * (<size_t>self.rows + 1))
                    memset(&nothing, 0, sizeof(Filled))
                    nothing.blocks = Blocks(zeros, <int32_t*>zeros, zeros, <int32_t*>zeros, zeros,
                                            <int32_t*>zeros, NULL, NULL, NULL, NULL, NULL)
                f = &nothing
                f.num_slots = 0 if form & WANTS_STEPS else self.rows
                f.num_values = 0 if form & WANTS_LIST else f.num_slots
            export.root.children[i] = &node.array
            node = describe(node, f, form, self.rows)

        cdef ArrowArray root = ArrowArray(
            self.rows, 0, 0, 1, count, &export.no_validity, export.root.children, NULL,
            release_root, <void*>export,
        )
        Py_INCREF(export)
        try:
            return take(<uintptr_t>&root), misfits, used
        finally:
            if root.release != NULL:
                root.release(&root)


cdef object only_cell(const Filled* f, int form, object from_buffer):
    """Convert the column of a batch of one row to a Python value."""
    cdef const char* values = <const char*>f.blocks.values
    cdef const int32_t* at = f.blocks.value_offsets
    cdef int32_t i
    if f.kind == BYTES:
        cells = []
        for i in range(f.num_values):
            cells.append(values[at[i]:at[i + 1]].decode() if form & WANTS_TEXT else values[at[i]:at[i + 1]])
        return cells if form & WANTS_LIST else cells[0]
    if form & WANTS_LIST:
        copy = PyByteArray_FromStringAndSize(values, f.sizes[<int>VALUES])
        return from_buffer(copy, "f4" if f.kind == FLOAT else "i8")
    if f.kind == FLOAT:
        return (<const float*>values)[0]
    return (<const int64_t*>values)[0]


cdef Node* describe(Node* node, const Filled* f, int form, int32_t rows) noexcept nogil:
    """Describe a column as nested Arrow arrays, and return the next free node."""
    cdef const Blocks* b = &f.blocks
    cdef int32_t nulls = f.num_slots - f.num_cells
    if form & WANTS_STEPS:
        node = set_node(node, rows, rows - f.num_entries, b.list_validity, b.list_offsets, NULL, True)
    if form & WANTS_LIST:
        node = set_node(node, f.num_slots, nulls, b.validity, b.offsets, NULL, True)
        nulls = 0
    if form & 3 == BYTES:
        return set_node(node, f.num_values, nulls, b.validity, b.value_offsets, b.values, False)
    return set_node(node, f.num_values, nulls, b.validity, b.values, NULL, False)


cdef inline size_t padded(size_t size) noexcept nogil:
    return (size + 63) & ~<size_t>63


cdef object spread(
    Column* columns, size_t count, int32_t rows, KeyTable* tables, object allocate, bint shares_blocks
):
    """Copy the gathered columns into new buffers. It allocates all first, so as to release the GIL once."""
    cdef Columns batch = Columns.__new__(Columns)
    cdef Filled* f
    cdef size_t i, total = 0, shared = 0
    cdef int part
    batch.filled = <Filled*>calloc(count + 1, sizeof(Filled))
    if batch.filled == NULL:
        raise MemoryError
    batch.count, batch.rows, batch.own = count, rows, {}
    for i in range(count):
        if columns[i].seen:
            batch.num_seen += 1
            total += lay_out(&columns[i], rows, &tables[columns[i].in_lists], &batch.filled[i])

    cdef size_t large = max(<size_t>65536, total // 4) if shares_blocks else 0
    for i in range(count):
        f = &batch.filled[i]
        for part in range(PARTS if f.parts else 0):
            if f.parts >> part & 1 and f.sizes[part] >= large:
                f.own_parts |= 1 << part
                block = new_block(allocate, f.sizes[part], &(<uint8_t**>&f.blocks)[part])
                batch.own[i * PARTS + part] = block
            else:
                shared += padded(f.sizes[part])
    batch.shared = new_block(allocate, shared + 1, &batch.shared_start)
    batch.traits = b"\0" * (count + 1) + b"\0"  # of two bytes or more, which Python does not share
    cdef uint8_t* traits = <uint8_t*><const char*>batch.traits
    cdef uint8_t* next = batch.shared_start
    with nogil:
        for i in range(count):
            f = &batch.filled[i]
            if not f.seen:
                continue
            for part in range(PARTS):
                if (f.parts & ~f.own_parts) >> part & 1:
                    (<uint8_t**>&f.blocks)[part] = next
                    next += padded(f.sizes[part])
            fill(&columns[i], rows, &tables[f.in_lists], f)
            traits[i] = SEEN | 1 << f.kind | LIST * (f.parts >> OFFSETS & 1)
            traits[i] |= BINARY * (f.has_nul or not f.is_utf8) | CORRECTED * (f.parts >> DOUBLES & 1)
    for i in range(count):
        if batch.filled[i].overflows:  # The caller gets all 64 bits, and can then name the value.
            columns[i].width = 0
            return spread(columns, count, rows, tables, allocate, shares_blocks)
    return batch
