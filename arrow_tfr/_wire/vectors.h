/* Runs of varints with AVX2 or AVX-512. Each function does what it can, and leaves the rest to portable code. */
#ifndef ARROW_TFR_VECTORS_H
#define ARROW_TFR_VECTORS_H

#include "machine.h"

#if defined(__x86_64__)
#include <immintrin.h>
#define VECTOR_TARGET \
    __attribute__((target("avx512f,avx512bw,avx512cd,avx512vbmi,avx512vbmi2,bmi2,popcnt")))

/* The widest vectors that the processor has all the needed instructions for, or 0. */
static inline int vector_bits(void) {
    if (has_avx512_vbmi2()) return 512;
    return has_avx2() ? 256 : 0;
}

/* Those of up to 8 bytes, from *at on and into out..limit. Returns the end of what it wrote. */
VECTOR_TARGET static inline uint64_t *read_varints_512(
    const uint8_t **at, const uint8_t *end, uint64_t *out, const uint64_t *limit
) {
    const __m512i within = _mm512_set1_epi64(0x0706050403020100LL);
    const __m512i lanes = _mm512_mullox_epi64(_mm512_set_epi64(7, 6, 5, 4, 3, 2, 1, 0),
                                              _mm512_set1_epi64(0x0101010101010101LL));
    const __m512i places = _mm512_add_epi8(within, _mm512_slli_epi64(lanes, 3));
    const uint8_t *p = *at;
    while (p < end) {
        uint64_t present = _bzhi_u64(~0ULL, end - p < 64 ? (unsigned)(end - p) : 64);
        __m512i data = _mm512_maskz_loadu_epi8(present, p);
        uint64_t more = _mm512_movepi8_mask(data), ends = ~more & present, long_ones = more & more >> 1;
        int count = __builtin_popcountll(ends);
        long_ones &= long_ones >> 2;
        if (!count || count > limit - out || long_ones & long_ones >> 4) break;
        if (count == 64) {
            for (int i = 0; i < 64; i += 8)
                _mm512_storeu_si512(out + i, _mm512_cvtepu8_epi64(_mm_loadl_epi64((const __m128i *)(p + i))));
            out += 64, p += 64;
            continue;
        }
        __m512i firsts = _mm512_maskz_compress_epi8(ends << 1 | 1, places);
        __m512i lasts = _mm512_maskz_compress_epi8(ends, places), lane = lanes;
        data = _mm512_and_si512(data, _mm512_set1_epi8(127));
        for (int i = 0; i < count; i += 8, lane = _mm512_add_epi8(lane, _mm512_set1_epi8(8))) {
            __m512i from = _mm512_add_epi8(_mm512_permutexvar_epi8(lane, firsts), within);
            __mmask64 own = _mm512_cmple_epu8_mask(from, _mm512_permutexvar_epi8(lane, lasts));
            __m512i v = _mm512_maskz_permutexvar_epi8(own, from, data);
            v = _mm512_maddubs_epi16(_mm512_set1_epi16((short)0x8001), v);
            v = _mm512_madd_epi16(v, _mm512_set1_epi32(0x40000001));
            v = _mm512_or_si512(_mm512_maskz_mov_epi32(0x5555, v), _mm512_slli_epi64(_mm512_srli_epi64(v, 32), 28));
            _mm512_mask_storeu_epi64(out + i, (__mmask8)_bzhi_u32(255, count - i), v);
        }
        out += count;
        p += 64 - __builtin_clzll(ends);
    }
    *at = p;
    return out;
}

/* Of count / 8 * 8 values. */
VECTOR_TARGET static inline size_t varints_size_512(const uint64_t *values, size_t count) {
    __m512i total = _mm512_setzero_si512();
    for (; count >= 8; count -= 8, values += 8) {
        prefetch((const uint8_t *)values, 2048);
        __m512i zeros = _mm512_lzcnt_epi64(_mm512_or_si512(_mm512_loadu_si512(values), _mm512_set1_epi64(1)));
        __m512i ninefold = _mm512_add_epi64(zeros, _mm512_slli_epi64(zeros, 3));
        total = _mm512_add_epi64(total, _mm512_srli_epi64(_mm512_sub_epi64(_mm512_set1_epi64(640), ninefold), 6));
    }
    return (size_t)_mm512_reduce_add_epi64(total);
}

/* Values under 2^56, eight at a time, into *at..end. Returns how many it wrote. */
VECTOR_TARGET static inline size_t put_varints_512(
    uint8_t **at, const uint8_t *end, const uint64_t *values, size_t count
) {
    uint8_t *p = *at;
    size_t done = 0;
    for (; count - done >= 8; done += 8) {
        __m512i v = _mm512_loadu_si512(values + done);
        prefetch((const uint8_t *)(values + done), 1024);
        if (!_mm512_test_epi64_mask(v, _mm512_set1_epi64(~127LL)) && end - p >= 8) {
            _mm_storel_epi64((__m128i *)p, _mm512_cvtepi64_epi8(v));
            p += 8;
            continue;
        }
        if (_mm512_test_epi64_mask(v, _mm512_set1_epi64((long long)0xFF00000000000000ULL))) break;
        v = _mm512_multishift_epi64_epi8(_mm512_set1_epi64(0x312A231C150E0700LL), v);
        v = _mm512_and_si512(v, _mm512_set1_epi8(127));
        __m512i zeros = _mm512_lzcnt_epi64(_mm512_or_si512(v, _mm512_set1_epi64(1)));
        __m512i filled = _mm512_srlv_epi64(_mm512_set1_epi64(-1), zeros);
        __mmask64 kept = _mm512_test_epi8_mask(filled, filled);
        int size = __builtin_popcountll(kept);
        if (size > end - p) break;
        v = _mm512_or_si512(v, _mm512_and_si512(filled, _mm512_set1_epi8(-128)));
        v = _mm512_maskz_compress_epi8(kept, v);
        if (end - p >= 64) _mm512_storeu_si512(p, v);
        else _mm512_mask_storeu_epi8(p, _bzhi_u64(~0ULL, size), v);
        p += size;
    }
    *at = p;
    return done;
}
#define AVX2_TARGET __attribute__((target("avx2,bmi")))
#define LOAD_256(p) _mm256_loadu_si256((const __m256i *)(p))
#define STORE_256(p, v) _mm256_storeu_si256((__m256i *)(p), v)

/* Decode those of up to 4 bytes, eight at a time: find where each begins, load it as a word, and squeeze. */
AVX2_TARGET static inline uint64_t *read_varints_256(
    const uint8_t **at, const uint8_t *end, uint64_t *out, const uint64_t *limit
) {
    const uint8_t *p = *at;
    while (end - p >= 36 && limit - out >= 32) {
        uint32_t more = (uint32_t)_mm256_movemask_epi8(LOAD_256(p)), ends = ~more, long_ones = more & more >> 1;
        if (long_ones & long_ones >> 2) break;
        if (!more) {
            for (int i = 0; i < 32; i += 4)
                STORE_256(out + i, _mm256_cvtepu8_epi64(_mm_cvtsi32_si128((int)load32(p + i))));
            out += 32, p += 32;
            continue;
        }
        int words[8];
        uint32_t start = 0; /* 32 bytes hold at least eight of them. */
        for (int i = 0; i < 8; i++, ends &= ends - 1) {
            words[i] = (int)load32(p + start);
            start = _tzcnt_u32(ends) + 1;
        }
        __m256i v = _mm256_setr_epi32(words[0], words[1], words[2], words[3], words[4], words[5], words[6], words[7]);
        __m256i lasts = _mm256_andnot_si256(v, _mm256_set1_epi8(-128));
        __m256i own = _mm256_xor_si256(lasts, _mm256_sub_epi32(lasts, _mm256_set1_epi32(1)));
        v = _mm256_and_si256(_mm256_and_si256(v, own), _mm256_set1_epi8(127));
        v = _mm256_maddubs_epi16(_mm256_set1_epi16((short)0x8001), v);
        v = _mm256_madd_epi16(v, _mm256_set1_epi32(0x40000001));
        STORE_256(out, _mm256_cvtepu32_epi64(_mm256_castsi256_si128(v)));
        STORE_256(out + 4, _mm256_cvtepu32_epi64(_mm256_extracti128_si256(v, 1)));
        out += 8, p += start;
    }
    *at = p;
    return out;
}

/* Pack eight values into 32 bits each, in their order. Returns 0 unless all are under 2^28. */
AVX2_TARGET static inline int narrow_256(const uint64_t *values, __m256i *packed) {
    __m256i a = LOAD_256(values), b = LOAD_256(values + 4);
    __m256i mixed = _mm256_or_si256(a, _mm256_slli_epi64(b, 32));
    *packed = _mm256_permutevar8x32_epi32(mixed, _mm256_setr_epi32(0, 2, 4, 6, 1, 3, 5, 7));
    return _mm256_testz_si256(_mm256_or_si256(a, b), _mm256_set1_epi64x(-(1LL << 28)));
}

/* All ones in the lanes that need more than `bytes` bytes. */
#define LONGER_THAN(v, bytes) _mm256_cmpgt_epi32(v, _mm256_set1_epi32((1 << 7 * (bytes)) - 1))

AVX2_TARGET static inline size_t varints_size_256(const uint64_t *values, size_t count) {
    __m256i v, fewer = _mm256_setzero_si256();
    size_t size = 0;
    for (; count >= 8; count -= 8, values += 8) {
        prefetch((const uint8_t *)values, 2048);
        if (narrow_256(values, &v)) {
            fewer = _mm256_add_epi32(_mm256_add_epi32(fewer, LONGER_THAN(v, 1)), LONGER_THAN(v, 2));
            fewer = _mm256_add_epi32(fewer, LONGER_THAN(v, 3));
            size += 8;
        } else {
            for (int i = 0; i < 8; i++) size += (size_t)((63 ^ __builtin_clzll(values[i] | 1)) * 9 + 73) >> 6;
        }
    }
    int32_t lanes[8];
    STORE_256(lanes, fewer);
    for (int i = 0; i < 8; i++) size += 0U - (uint32_t)lanes[i];
    return size;
}

/* Encode values under 2^28 in their lanes, and store each lane where the one before it ended. */
AVX2_TARGET static inline size_t put_varints_256(
    uint8_t **at, const uint8_t *end, const uint64_t *values, size_t count
) {
    uint8_t *p = *at;
    size_t done = 0;
    __m256i v;
    for (; count - done >= 8 && end - p >= 32 && narrow_256(values + done, &v); done += 8) {
        __m256i second = LONGER_THAN(v, 1), third = LONGER_THAN(v, 2), fourth = LONGER_THAN(v, 3);
        if (_mm256_testz_si256(second, second)) {
            __m128i halves = _mm_packus_epi32(_mm256_castsi256_si128(v), _mm256_extracti128_si256(v, 1));
            _mm_storel_epi64((__m128i *)p, _mm_packus_epi16(halves, halves));
            p += 8;
            continue;
        }
        for (int bit = 7; bit < 24; bit += 8)
            v = _mm256_add_epi32(v, _mm256_and_si256(v, _mm256_set1_epi32(-(1 << bit))));
        v = _mm256_or_si256(v, _mm256_and_si256(second, _mm256_set1_epi32(0x80)));
        v = _mm256_or_si256(v, _mm256_and_si256(third, _mm256_set1_epi32(0x8000)));
        v = _mm256_or_si256(v, _mm256_and_si256(fourth, _mm256_set1_epi32(0x800000)));
        uint32_t words[8], sizes[8];
        STORE_256(words, v);
        STORE_256(sizes, _mm256_sub_epi32(_mm256_set1_epi32(1), _mm256_add_epi32(_mm256_add_epi32(second, third), fourth)));
        for (int i = 0; i < 8; p += sizes[i++]) store32(p, words[i]);
    }
    *at = p;
    return done;
}

#define read_varints_wide(bits, ...) ((bits) == 512 ? read_varints_512(__VA_ARGS__) : read_varints_256(__VA_ARGS__))
#define varints_size_wide(bits, ...) ((bits) == 512 ? varints_size_512(__VA_ARGS__) : varints_size_256(__VA_ARGS__))
#define put_varints_wide(bits, ...) ((bits) == 512 ? put_varints_512(__VA_ARGS__) : put_varints_256(__VA_ARGS__))

#else
static inline int vector_bits(void) { return 0; }
#define read_varints_wide(bits, at, end, out, limit) (out)
#define varints_size_wide(bits, values, count) 0
#define put_varints_wide(bits, at, end, values, count) 0
#endif

#endif
