"""Loops over Python objects, which hold the GIL. Each takes the plainest forms, or answers None."""

cimport cython
from cpython.buffer cimport PyBUF_C_CONTIGUOUS, PyBuffer_Release, PyObject_GetBuffer
from cpython.bytes cimport PyBytes_AS_STRING, PyBytes_FromStringAndSize
from cpython.long cimport PyLong_AsLongLongAndOverflow
from cpython.unicode cimport PyUnicode_AsUTF8AndSize, PyUnicode_DATA, PyUnicode_New
from libc.stdint cimport int64_t, uint8_t
from libc.string cimport memchr

from .buffer cimport Buffer, append, content, push, release, reserve
from .cursor cimport Cursor, cursor_over, read_range
from .machine cimport copy_bytes


cdef inline bint is_immutable(object value):
    cdef type class_ = type(value)
    return (class_ is int or class_ is str or class_ is float or class_ is bytes or class_ is bool
            or value is None)


def copy_flat(dict item):
    cdef dict copy = item.copy()
    for key, value in item.items():
        if not is_immutable(value):
            if type(value) is not list:
                return None
            for element in <list>value:
                if not is_immutable(element):
                    return None
            copy[key] = (<list>value).copy()
    return copy


cdef int push_number(Buffer* b, int64_t number) except -1:
    if not append(b, <const uint8_t*>&number, 8):
        raise MemoryError
    return 0


@cython.final
cdef class Group:
    """Values of one type, each with its row and its key."""

    cdef Buffer row_buffer, end_buffer, key_buffer
    cdef readonly list values
    cdef readonly dict first_rows

    def __cinit__(self):
        self.values, self.first_rows = [], {}
        push_number(&self.end_buffer, 0)

    def __dealloc__(self):
        release(&self.row_buffer)
        release(&self.end_buffer)
        release(&self.key_buffer)

    cpdef int add(self, object row, object key, object value) except -1:
        cdef Py_ssize_t size = 0
        cdef const char* text = PyUnicode_AsUTF8AndSize(key, &size)
        if not append(&self.key_buffer, <const uint8_t*>text, size):
            raise MemoryError
        push_number(&self.end_buffer, self.key_buffer.size)
        push_number(&self.row_buffer, row)
        self.values.append(value)
        self.first_rows.setdefault(key, row)
        return 0

    def buffers(self):
        return content(&self.row_buffer), content(&self.end_buffer), content(&self.key_buffer)


cdef enum:
    NATURAL = 0
    NEGATIVE = 1
    FLOAT = 2
    TEXT = 3
    BYTES = 4
    OTHER = 5


cdef inline int class_of(object value) except -1:
    cdef type class_ = type(value)
    cdef int overflow = 0
    cdef int64_t number
    if class_ is int:
        number = PyLong_AsLongLongAndOverflow(value, &overflow)
        return OTHER if overflow else number < 0
    return TEXT if class_ is str else FLOAT if class_ is float else BYTES if class_ is bytes else OTHER


cdef int class_of_list(list values) except -1:
    """Return the class that all the elements share. Integers are NEGATIVE if any one is."""
    cdef int found, common = class_of(values[0]) if values else OTHER
    for value in values:
        found = class_of(value)
        if found != common:
            if max(found, common) > NEGATIVE:
                return OTHER
            common = NEGATIVE
    return common


def group_values(list items, tuple array_types, place, fall_back):
    cdef list groups = [None] * (2 * OTHER)
    cdef int class_
    cdef Py_ssize_t row
    cdef bint is_flat
    for row in range(len(items)):
        item = items[row]
        number = <object>row
        is_flat = type(item) is dict
        if is_flat:
            for key, value in (<dict>item).items():
                if type(key) is not str or not (
                    is_immutable(value) or type(value) in array_types
                    or (type(value) is list and (not value or is_immutable((<list>value)[0])))
                ):
                    is_flat = False
                    break
        if not is_flat:
            fall_back(number, item)
            continue
        for key, value in (<dict>item).items():
            class_ = class_of(value)
            if class_ == OTHER:
                class_ = OTHER + (class_of_list(value) if type(value) is list else OTHER)
            if class_ < 2 * OTHER and groups[class_] is not None:
                (<Group>groups[class_]).add(number, key, value)
            else:
                group = place(number, key, value)
                if class_ < 2 * OTHER and type(group) is Group:
                    groups[class_] = group


def gather_arrays(list cells, type array_type):
    cdef Buffer data = Buffer(NULL, 0, 0), ends = Buffer(NULL, 0, 0)
    cdef Py_buffer view
    cdef bint is_kept
    if not cells or type(cells[0]) is not array_type or cells[0].dtype.kind not in "biuf":
        return None
    dtype = cells[0].dtype
    try:
        push_number(&ends, 0)
        for cell in cells:
            if type(cell) is not array_type or cell.dtype is not dtype:
                return None
            try:
                PyObject_GetBuffer(cell, &view, PyBUF_C_CONTIGUOUS)
            except ValueError:
                return None
            is_kept = view.ndim == 1 and view.len <= 1024
            is_kept = is_kept and append(&data, <const uint8_t*>view.buf, view.len)
            PyBuffer_Release(&view)
            if not is_kept:
                return None
            push_number(&ends, data.size)
        return dtype, content(&ends), content(&data)
    finally:
        release(&data)
        release(&ends)


cdef struct Copy:
    uint8_t* to
    Cursor value


def texts(
    const uint8_t[::1] data, const int64_t[::1] offsets, const uint8_t[::1] present, fill, bint is_text, out
):
    cdef object[::1] cells = out
    cdef Cursor whole = cursor_over(&data[0], data.shape[0]), value
    cdef Py_ssize_t i, size, count = min(offsets.shape[0] - 1, cells.shape[0])
    cdef uint8_t bits = 0
    cdef Buffer later = Buffer(NULL, 0, 0)  # Large values are filled in without the GIL.
    cdef Copy* copy
    if count < 0 or not read_range(whole, offsets[0], offsets[count], &value):
        raise ValueError("the offsets lie outside their buffer")
    for i in range(value.end - value.at if is_text else 0):
        bits |= value.at[i]
    try:
        for i in range(count):
            if present is not None and i < present.shape[0] and not present[i]:
                cells[i] = fill
                continue
            if not read_range(whole, offsets[i], offsets[i + 1], &value):
                raise ValueError("the offsets lie outside their buffer")
            size = value.end - value.at
            if is_text and bits < 128 and size > 1:
                cells[i] = text = PyUnicode_New(size, 127)
                copy_bytes(<uint8_t*>PyUnicode_DATA(text), value.at, size)
            elif is_text:
                cells[i] = (<const char*>value.at)[:size].decode()
            elif size < 8192 or not reserve(&later, sizeof(Copy)):
                cells[i] = (<const char*>value.at)[:size]
            else:
                cells[i] = blob = PyBytes_FromStringAndSize(NULL, size)
                (<Copy*>push(&later, sizeof(Copy)))[0] = Copy(<uint8_t*>PyBytes_AS_STRING(blob), value)
        if later.size:
            with nogil:
                for i in range(<Py_ssize_t>(later.size // sizeof(Copy))):
                    copy = <Copy*>later.data + i
                    copy_bytes(copy.to, copy.value.at, copy.value.end - copy.value.at)
    finally:
        release(&later)


def cut_masked(data, mask, const int64_t[::1] bounds, list slices, type bare, type class_, dict state):
    cdef const uint8_t[::1] flat = mask.reshape(-1).view("u1")
    cdef Py_ssize_t i, width = flat.shape[0] // max(len(mask), 1)
    cdef Cursor nulls, whole = cursor_over(&flat[0], flat.shape[0])
    cdef dict own
    cdef list parts = []
    shells = data.view(bare)
    for i in range(min(len(slices), bounds.shape[0] - 1)):
        if read_range(whole, width * bounds[i], width * bounds[i + 1], &nulls) and (
            nulls.at < nulls.end and memchr(nulls.at, 1, nulls.end - nulls.at)
        ):
            part, own = shells[slices[i]], state.copy()
            own["_mask"] = mask[slices[i]]
            part.__dict__ = own
            part.__class__ = class_
        else:
            part = data[slices[i]]
        parts.append(part)
    return parts
