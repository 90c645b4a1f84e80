/* Runs of varints with AVX-512. Each function does what it can, and leaves the rest to portable code. */
#ifndef ARROW_TFR_VECTORS_H
#define ARROW_TFR_VECTORS_H

#include "machine.h"

#if defined(__x86_64__)
#include <immintrin.h>
#define VECTOR_TARGET \
    __attribute__((target("avx512f,avx512bw,avx512cd,avx512vbmi,avx512vbmi2,bmi2,popcnt")))

static inline int has_vectors(void) {
    return __builtin_cpu_supports("avx512vbmi2") && __builtin_cpu_supports("avx512vbmi");
}

/* Those of up to 8 bytes, from *at on and into out..limit. Returns the end of what it wrote. */
VECTOR_TARGET static inline uint64_t *read_varints_wide(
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
VECTOR_TARGET static inline size_t varints_size_wide(const uint64_t *values, size_t count) {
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
VECTOR_TARGET static inline size_t put_varints_wide(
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
#else
static inline int has_vectors(void) { return 0; }
#define read_varints_wide(at, end, out, limit) (out)
#define varints_size_wide(values, count) 0
#define put_varints_wide(at, end, values, count) 0
#endif

#endif
