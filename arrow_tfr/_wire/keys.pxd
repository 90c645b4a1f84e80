# The keys that a decoder has met, in an open-addressed hash table: one probe finds a key, in any order.

from libc.stdint cimport int32_t, uint8_t, uint32_t, uint64_t
from libc.stdlib cimport calloc, free

from .buffer cimport Buffer, append, push, release
from .cursor cimport Cursor, cursor_over, leading_word, remaining
from .machine cimport likely, load64


cdef struct Key:
    uint64_t head  # the first 8 bytes, and
    uint64_t tail  # the last 8 of a longer key: together they settle all keys up to 16 bytes
    uint64_t seen_in  # the stamp of the last record that had it
    size_t text  # where it starts in KeyTable.text
    uint32_t size
    int32_t target  # the decoder's business
    int32_t entry  # of a feature list or a key in a map, its last Entry in its column


cdef struct KeyTable:
    Buffer keys
    Buffer text
    uint32_t* slots  # a key's index plus one; 0 is free
    int bits
    uint64_t seed  # odd and random, so that no file can be built to collide


cdef inline size_t key_count(const KeyTable* t) noexcept nogil:
    return t.keys.size // sizeof(Key)


cdef inline Key* key_at(const KeyTable* t, size_t index) noexcept nogil:
    return <Key*>t.keys.data + index


cdef inline Cursor key_text(const KeyTable* t, const Key* key) noexcept nogil:
    return cursor_over(t.text.data + key.text, key.size)


cdef inline uint64_t mix(uint64_t hashed, uint64_t word, uint64_t seed) noexcept nogil:
    return (hashed ^ (hashed >> 32) ^ word) * seed


cdef inline uint64_t word_at(const uint8_t* text, size_t size, size_t at) noexcept nogil:
    return load64(text + min(at, size - 8))


cdef inline bint same_middle(const uint8_t* a, const uint8_t* b, size_t size) noexcept nogil:
    """Compare two keys between their first and last 8 bytes. A call to memcmp would cost registers."""
    cdef size_t i = 8, k
    cdef uint64_t difference = 0
    while i + 8 < size:  # Three words a turn, so that keys of about one length take as many turns.
        for k in range(3):
            difference |= word_at(a, size, i + 8 * k) ^ word_at(b, size, i + 8 * k)
        i += 24
    return difference == 0


cdef inline uint32_t* probe(const KeyTable* t, Cursor text, const Cursor* within) noexcept nogil:
    """Return the slot that holds `text`, or the free one where it belongs."""
    return probe_with_head(t, text, leading_word(&text, within))


cdef inline uint32_t* probe_with_head(const KeyTable* t, Cursor text, uint64_t head) noexcept nogil:
    cdef size_t i = 8, size = remaining(&text)
    cdef uint64_t word, tail = 0, hashed = (head + size) * t.seed
    cdef const Key* key
    if size > 8:
        tail = load64(text.end - 8)
        while i + 8 < size:
            word = mix(word_at(text.at, size, i + 8) * t.seed, word_at(text.at, size, i + 16), t.seed)
            hashed = mix(mix(hashed, word_at(text.at, size, i), t.seed), word, t.seed)
            i += 24
        hashed = mix(hashed, tail, t.seed)
    i = hashed >> (64 - t.bits)
    while likely(t.slots[i]):
        key = key_at(t, t.slots[i] - 1)
        if likely(key.head == head and key.tail == tail and key.size == size) and (
            likely(size <= 16) or same_middle(t.text.data + key.text, text.at, size)
        ):
            break
        i = (i + 1) & ((<size_t>1 << t.bits) - 1)
    return &t.slots[i]


cdef inline bint resize(KeyTable* t, int bits) noexcept nogil:
    cdef uint32_t* slots = <uint32_t*>calloc(<size_t>1 << bits, sizeof(uint32_t))
    cdef Cursor text
    cdef size_t i
    if slots == NULL:
        return False
    free(t.slots)
    t.slots = slots
    t.bits = bits
    for i in range(key_count(t)):
        text = key_text(t, key_at(t, i))
        probe(t, text, &text)[0] = i + 1
    return True


cdef inline Key* add_key(KeyTable* t, Cursor text, int32_t target) noexcept nogil:
    """Add a key that is not there yet. Return NULL if memory has run out."""
    cdef size_t size = remaining(&text), start = t.text.size
    # Small tables stay very sparse: a second probe is a mispredicted branch in every record.
    cdef int slack = 5 if t.bits < 13 else 3 if t.bits < 16 else 2
    if key_count(t) << slack >> t.bits and not resize(t, t.bits + 1):
        return NULL
    cdef Key* key = <Key*>push(&t.keys, sizeof(Key)) if append(&t.text, text.at, size) else NULL
    if key != NULL:
        key[0] = Key(leading_word(&text, &text), load64(text.end - 8) if size > 8 else 0,
                     0, start, size, target, 0)
        probe(t, text, &text)[0] = key_count(t)
    return key


cdef inline void release_keys(KeyTable* t) noexcept nogil:
    release(&t.keys)
    release(&t.text)
    free(t.slots)
