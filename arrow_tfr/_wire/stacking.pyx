"""Copying many columns of scalars into one matrix, with no Python for each column."""

from libc.stdint cimport int64_t, uint8_t, uint32_t, uint64_t, uintptr_t

from .arrow cimport ArrowArray

ctypedef fused Word:
    uint32_t
    uint64_t

cdef enum:
    TILE = 64  # rows that are filled at a time, so that they stay in the cache from one column to the next


cdef inline void copy_tile(
    const ArrowArray* column, int64_t start, int64_t stop, Word fill, Word* to, Py_ssize_t width
) noexcept nogil:
    cdef const uint8_t* validity = <const uint8_t*>column.buffers[0]
    cdef const Word* values = <const Word*>column.buffers[1]
    cdef Word keep
    cdef int64_t i
    for i in range(column.offset + start, column.offset + stop):
        keep = -<Word>(validity == NULL or validity[i >> 3] >> (i & 7) & 1)  # A branch would often be missed.
        to[0] = values[i] & keep | fill & ~keep
        to += width


def stack(batch, const Word[::1] fills, const uint8_t[::1] has_fill, Word[:, ::1] matrix):
    cdef ArrowArray parent
    cdef int64_t start = 0, stop, rows = matrix.shape[0]
    cdef Py_ssize_t i, width = matrix.shape[1]
    cdef const ArrowArray* column
    if not fills.shape[0] == has_fill.shape[0] == width or batch.shape != (rows, width):
        raise ValueError("the matrix and the fill values do not fit the batch")
    batch._export_to_c(<uintptr_t>&parent)
    try:
        for i in range(width):
            column = parent.children[i]
            if column.n_buffers != 2 or column.length < rows or (column.null_count and not has_fill[i]):
                return False
        with nogil:
            while start < rows:
                stop = min(start + TILE, rows)
                for i in range(width):
                    copy_tile(parent.children[i], start, stop, fills[i], &matrix[start, i], width)
                start = stop
        return True
    finally:
        parent.release(&parent)
