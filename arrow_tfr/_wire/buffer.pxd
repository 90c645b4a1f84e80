# Memory. A Buffer is private scratch that grows and is reused; what leaves the core is a block from
# the caller's allocator, which has one owner and never grows.

from cpython.buffer cimport PyBUF_WRITABLE, PyBuffer_Release, PyObject_GetBuffer
from cpython.bytes cimport PyBytes_FromStringAndSize
from libc.stdint cimport uint8_t
from libc.stdlib cimport free, realloc

from .machine cimport copy_bytes, likely


cdef struct Buffer:
    uint8_t* data
    size_t size
    size_t capacity


cdef inline bint grow(Buffer* b, size_t extra) noexcept nogil:
    cdef size_t capacity = max(b.size + extra + 64, 2 * b.capacity)
    cdef uint8_t* data = <uint8_t*>realloc(b.data, capacity)
    if data == NULL:
        return False
    b.data = data
    b.capacity = capacity
    return True


cdef inline bint reserve(Buffer* b, size_t extra) noexcept nogil:
    """Make room for `extra` more bytes. After success `data` is never NULL."""
    return likely(b.capacity - b.size > extra) or grow(b, extra)


cdef inline void* push(Buffer* b, size_t size) noexcept nogil:
    """Extend the buffer and return its new `size` bytes, or NULL if memory has run out."""
    if not reserve(b, size):
        return NULL
    b.size += size
    return b.data + b.size - size


cdef inline bint append(Buffer* b, const uint8_t* source, size_t size) noexcept nogil:
    cdef uint8_t* to = <uint8_t*>push(b, size)
    if to == NULL:
        return False
    copy_bytes(to, source, size)
    return True


cdef inline bytes content(const Buffer* b):
    return PyBytes_FromStringAndSize(<const char*>b.data, b.size)


cdef inline void release(Buffer* b) noexcept nogil:
    free(b.data)
    b.data = NULL
    b.size = b.capacity = 0


cdef inline object new_block(object allocate, size_t size, void* address):
    """Allocate a block and return it. The pointer at `address` is set to its memory."""
    cdef Py_buffer view
    block = allocate(size)
    PyObject_GetBuffer(block, &view, PyBUF_WRITABLE)
    (<void**>address)[0] = view.buf
    cdef bint fits = <size_t>view.len >= size
    PyBuffer_Release(&view)
    if not fits:
        raise ValueError("the allocator returned too small a block")
    return block
