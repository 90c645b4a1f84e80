# The one way input is read. Each function checks what remains before it moves and answers False,
# leaving the cursor anywhere inside its bounds, where the bytes are not what was asked for.

from libc.stdint cimport int64_t, uint8_t, uint64_t

from .machine cimport count_bits, leading_zeros, likely, load32, load64, lowest_bit, top_bits, unlikely


cdef struct Cursor:
    const uint8_t* at
    const uint8_t* end


cdef inline Cursor cursor_over(const uint8_t* start, size_t size) noexcept nogil:
    cdef Cursor c
    c.at = start
    c.end = start + size
    return c


cdef inline size_t remaining(const Cursor* c) noexcept nogil:
    return c.end - c.at


cdef inline bint read_bytes(Cursor* c, uint64_t size, Cursor* span) noexcept nogil:
    if unlikely(size > remaining(c)):
        return False
    span.at = c.at
    c.at += size
    span.end = c.at
    return True


cdef inline bint read_range(Cursor whole, int64_t start, int64_t end, Cursor* span) noexcept nogil:
    return read_bytes(&whole, start, span) and read_bytes(&whole, <uint64_t>end - <uint64_t>start, span)


cdef inline bint read_varint(Cursor* c, int max_bytes, uint64_t* value) noexcept nogil:
    cdef uint64_t result = 0
    cdef uint8_t byte
    cdef int i
    for i in range(max_bytes):
        if unlikely(c.at == c.end):
            return False
        byte = c.at[0]
        c.at += 1
        result |= <uint64_t>(byte & 127) << (7 * i)
        if byte < 128:
            value[0] = result
            return True
    return False


cdef inline bint read_span(Cursor* c, Cursor* span) noexcept nogil:
    """Read a length and then that many bytes."""
    cdef uint64_t size = 0
    return read_varint(c, 5, &size) and read_bytes(c, size, span)


cdef inline bint read_field(Cursor* c, uint8_t tag, Cursor* span) noexcept nogil:
    """Read a length-delimited field that has this one-byte tag."""
    cdef uint8_t size
    if unlikely(remaining(c) < 2 or c.at[0] != tag):
        return False
    size = c.at[1]
    if likely(size < 128):
        c.at += 2
        return read_bytes(c, size, span)
    c.at += 1
    return read_span(c, span)


cdef inline bint read_last_field(Cursor* c, uint8_t tag, Cursor* span) noexcept nogil:
    return read_field(c, tag, span) and c.at == c.end


cdef inline bint read_short_entry(
    Cursor* c, const Cursor* within, Cursor* key, Cursor* item, uint8_t* tag
) noexcept nogil:
    """Read a map entry of under 128 bytes that holds one item, as nearly all do. Its bytes are:

        0a size 0a key_size KEY 12 item_size+4 TAG item_size+2 0a item_size ITEM

    On success 16 bytes can be loaded at either span. On failure the cursor has not moved.
    """
    if unlikely(within.end - c.at < 2 + 127 + 16):
        return False
    cdef size_t size = c.at[1], key_size = c.at[3]
    if unlikely(load32(c.at) & 0x80FF80FFU != 0x000A000AU or c.at + 2 + size > c.end or key_size + 8 > size):
        return False
    cdef uint64_t word = load64(c.at + 4 + key_size)
    if unlikely(word & 0xFFFFFF00FFFFULL != 0x000A02000412ULL + (size - key_size - 8) * 0x010001000100ULL):
        return False
    tag[0] = c.at[6 + key_size]
    key[0] = cursor_over(c.at + 4, key_size)
    item.at = key.end + 6
    item.end = c.at = c.at + 2 + size
    return True


cdef inline bint read_short_step(Cursor* c, const Cursor* within, int tag, Cursor* item) noexcept nogil:
    """Read a short step of numbers with this tag. Its bytes are: 0a size+4 TAG size+2 0a size ITEM."""
    if unlikely(within.end - c.at < 16 or tag <= 0x0A):
        return False
    cdef uint64_t size = c.at[5], expected = 0x0A0200040AULL + (tag << 16) + size * 0x010001000100ULL
    if unlikely(size > 123 or load64(c.at) & 0xFFFFFFFFFFFFULL != expected or size + 6 > remaining(c)):
        return False
    item[0] = cursor_over(c.at + 6, size)
    c.at = item.end
    return True


cdef inline uint64_t squeeze(uint64_t word) noexcept nogil:
    """Decode a varint of up to 8 bytes from a word that has zeros above it."""
    word = (word & 0x007F007F007F007FULL) | ((word & 0x7F007F007F007F00ULL) >> 1)
    word = (word & 0x00003FFF00003FFFULL) | ((word & 0x3FFF00003FFF0000ULL) >> 2)
    return (word & 0x000000000FFFFFFFULL) | ((word & 0x0FFFFFFF00000000ULL) >> 4)


cdef inline uint64_t long_varint(const uint8_t* p, size_t size) noexcept nogil:
    """Decode a varint of 9 or 10 bytes, as negative numbers and hashes have."""
    return squeeze(load64(p)) | <uint64_t>(p[8] & 127) << 56 | <uint64_t>(p[size - 1] & (size - 9)) << 63


cdef inline uint64_t low_bits(size_t n) noexcept nogil:
    """Return a mask of the lowest n bits of a word, for n from 1 to 64."""
    return 0xFFFFFFFFFFFFFFFFULL >> (64 - n)


cdef inline uint64_t low_bytes(size_t n) noexcept nogil:
    """Return a mask of the first n bytes of a word, for n from 1 to 8."""
    return low_bits(8 * n)


cdef inline uint64_t leading_word(const Cursor* span, const Cursor* within) noexcept nogil:
    """Return the first 8 bytes of `span`, padded with zeros. `within` encloses the span."""
    cdef size_t i, size = min(remaining(span), <size_t>8)
    cdef uint64_t word = 0
    if likely(size and within.end - span.at >= 8):
        return load64(span.at) & low_bytes(size)
    for i in range(size):
        word |= <uint64_t>span.at[i] << (8 * i)
    return word


cdef inline int64_t count_varints(Cursor c, const Cursor* within) noexcept nogil:
    """Count the varints of a packed run. Return -1 if one is unfinished or has more than 10 bytes."""
    cdef int64_t count = 0
    cdef uint64_t more, ends, long_ones
    cdef size_t i, size = remaining(&c)
    if likely(0 < size <= 8):
        ends = ~leading_word(&c, within) & low_bytes(size) & 0x8080808080808080ULL
        return <int64_t>((ends >> 7) * 0x0101010101010101ULL >> 56) if c.at[size - 1] < 128 else -1
    while c.at < c.end:  # Each block begins where a varint does.
        size = min(remaining(&c), <size_t>64)
        if likely(within.end - c.at >= 64):
            more = top_bits(c.at) & low_bits(size)
        else:
            more = 0
            for i in range(size):
                more |= <uint64_t>(c.at[i] >> 7) << i
        ends = ~more & low_bits(size)
        long_ones = more & more >> 1
        long_ones &= long_ones >> 2
        if unlikely(ends == 0 or long_ones & long_ones >> 4 & long_ones >> 6):
            return -1
        count += count_bits(ends)
        c.at += 64 - leading_zeros(ends)
    return count


cdef inline uint64_t* read_varints(Cursor c, uint64_t* out, const uint64_t* limit) noexcept nogil:
    """Decode a run that count_varints has checked into `out`, and return the end of what was written.

    Even if the bytes have changed since, it reads only those of `c` and stops at `limit`.
    """
    cdef uint64_t word, more, ends
    cdef size_t i, start, size

    while remaining(&c) >= 72 and limit - out >= 64:  # 64 bytes, and a word loaded at the last
        more = top_bits(c.at)
        if more == 0:
            for i in range(64):
                out[i] = c.at[i]
            out += 64
            c.at += 64
            continue
        ends = ~more
        start = 0
        more &= more >> 1
        more &= more >> 2  # Now set only where a varint has more than four bytes.
        if more == 0:
            while ends:
                i = lowest_bit(ends) + 1
                word = load64(c.at + start) & low_bytes(i - start)
                word = (word & 0x007F007FU) | ((word & 0x7F007F00U) >> 1)
                out[0] = (word & 0x3FFFU) | ((word & 0x3FFF0000U) >> 2)
                out += 1
                start = i
                ends &= ends - 1
        else:
            while ends:
                i = lowest_bit(ends) + 1
                word = load64(c.at + start)
                size = i - start
                out[0] = squeeze(word & low_bytes(size)) if size <= 8 else long_varint(c.at + start, size)
                out += 1
                start = i
                ends &= ends - 1
            if start == 0:
                return out
        c.at += start

    while remaining(&c) >= 8 and out < limit:
        word = load64(c.at)
        ends = ~word & 0x8080808080808080ULL
        if ends:
            out[0] = squeeze(word & (ends ^ (ends - 1)))
            c.at += (lowest_bit(ends) + 1) >> 3
        elif not read_varint(&c, 10, out):
            return out
        out += 1
    while out < limit and read_varint(&c, 10, out):
        out += 1
    return out


cdef inline bint is_utf8(Cursor c) noexcept nogil:
    cdef Cursor rest
    cdef uint8_t lead, low, high
    while c.at < c.end:
        if remaining(&c) >= 8 and not load64(c.at) & 0x8080808080808080ULL:
            c.at += 8
            continue
        lead = c.at[0]
        c.at += 1
        if lead < 0x80:
            continue
        if lead < 0xC2 or lead > 0xF4 or not read_bytes(&c, 1 + (lead >= 0xE0) + (lead >= 0xF0), &rest):
            return False
        # The second byte's range rules out overlong forms, surrogates and values past U+10FFFF.
        low = 0xA0 if lead == 0xE0 else 0x90 if lead == 0xF0 else 0x80
        high = 0x9F if lead == 0xED else 0x8F if lead == 0xF4 else 0xBF
        while rest.at < rest.end:
            if not low <= rest.at[0] <= high:
                return False
            rest.at += 1
            low = 0x80
            high = 0xBF
    return True
