from libc.stdint cimport int32_t

from .column cimport Column
from .keys cimport KeyTable


cdef object spread(
    Column* columns, size_t count, int32_t rows, KeyTable* tables, object allocate, bint shares_blocks
)
