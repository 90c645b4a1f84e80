from libc.stdint cimport int64_t, uint8_t, uint32_t, uint64_t


cdef extern from "machine.h" nogil:
    uint64_t load64(const uint8_t* p)
    uint32_t load32(const uint8_t* p)
    void store64(uint8_t* p, uint64_t value)
    void store32(uint8_t* p, uint32_t value)
    void copy_bytes(uint8_t* to, const uint8_t* source, size_t n)
    void prefetch(const uint8_t* p, size_t ahead)
    uint64_t top_bits(const uint8_t* p)
    int64_t read_at(int descriptor, uint8_t* to, size_t size, int64_t start)
    int lowest_bit(uint64_t nonzero)
    int leading_zeros(uint64_t nonzero)
    uint64_t swap_bytes(uint64_t word)
    int count_bits(uint64_t word)
    bint likely(bint condition)
    bint unlikely(bint condition)

    bint has_crc_instruction()
    uint32_t crc_one_lane(uint32_t crc, const uint8_t* p, size_t n)
    void crc_three_lanes(uint32_t* crc, const uint8_t* p, size_t lane)
    uint32_t crc_inline(uint32_t crc, const uint8_t* p, size_t n)


cdef extern from "vectors.h" nogil:
    int vector_bits()
    uint64_t* read_varints_wide(
        int bits, const uint8_t** at, const uint8_t* end, uint64_t* out, const uint64_t* limit
    )
    size_t varints_size_wide(int bits, const uint64_t* values, size_t count)
    size_t put_varints_wide(int bits, uint8_t** at, const uint8_t* end, const uint64_t* values, size_t count)
