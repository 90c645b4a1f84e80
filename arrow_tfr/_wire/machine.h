/* What Cython cannot spell: unaligned words, bit counts and the processor's CRC-32C instruction. */
#ifndef ARROW_TFR_MACHINE_H
#define ARROW_TFR_MACHINE_H

#include <stddef.h>
#include <stdint.h>
#include <string.h>

#if __BYTE_ORDER__ != __ORDER_LITTLE_ENDIAN__
#error "arrow-tfr needs a little-endian machine"
#endif

static inline uint64_t load64(const uint8_t *p) { uint64_t v; memcpy(&v, p, 8); return v; }
static inline uint32_t load32(const uint8_t *p) { uint32_t v; memcpy(&v, p, 4); return v; }
static inline void store64(uint8_t *p, uint64_t v) { memcpy(p, &v, 8); }
static inline void store32(uint8_t *p, uint32_t v) { memcpy(p, &v, 4); }

/* Only a hint, so the address need not be valid. */
static inline void prefetch(const uint8_t *p, size_t ahead) {
    __builtin_prefetch((const void *)((uintptr_t)p + ahead));
}

/* memcpy, without the call for the short values that most features hold. */
static inline void copy_bytes(uint8_t *to, const uint8_t *from, size_t n) {
    if (n > 64) {
        memcpy(to, from, n);
    } else if (n > 16) {
        size_t half = n > 32 ? 16 : 0;
        memcpy(to, from, 16);
        memcpy(to + half, from + half, 16);
        memcpy(to + n - 16 - half, from + n - 16 - half, 16);
        memcpy(to + n - 16, from + n - 16, 16);
    } else if (n >= 8) {
        store64(to, load64(from));
        store64(to + n - 8, load64(from + n - 8));
    } else if (n >= 4) {
        store32(to, load32(from));
        store32(to + n - 4, load32(from + n - 4));
    } else if (n) {
        to[0] = from[0];
        to[n / 2] = from[n / 2];
        to[n - 1] = from[n - 1];
    }
}

#if defined(__x86_64__)
#include <nmmintrin.h>
#define CRC_TARGET __attribute__((target("sse4.2")))
#define CRC_WORD(crc, word) _mm_crc32_u64(crc, word)
#define CRC_HALF(crc, half) _mm_crc32_u32((uint32_t)(crc), half)
#define CRC_BYTE(crc, byte) _mm_crc32_u8((uint32_t)(crc), byte)
static inline int has_crc_instruction(void) { return __builtin_cpu_supports("sse4.2"); }
#elif defined(__aarch64__) && defined(__ARM_FEATURE_CRC32)
#include <arm_acle.h>
#define CRC_TARGET
#define CRC_WORD(crc, word) __crc32cd((uint32_t)(crc), word)
#define CRC_HALF(crc, half) __crc32cw((uint32_t)(crc), half)
#define CRC_BYTE(crc, byte) __crc32cb((uint32_t)(crc), byte)
static inline int has_crc_instruction(void) { return 1; }
#elif defined(__aarch64__) && defined(__linux__) && !defined(__clang__)
#include <arm_acle.h>
#include <sys/auxv.h>
#define CRC_TARGET __attribute__((target("+crc")))
#define CRC_WORD(crc, word) __crc32cd((uint32_t)(crc), word)
#define CRC_HALF(crc, half) __crc32cw((uint32_t)(crc), half)
#define CRC_BYTE(crc, byte) __crc32cb((uint32_t)(crc), byte)
static inline int has_crc_instruction(void) { return (getauxval(AT_HWCAP) & HWCAP_CRC32) != 0; }
#else
#define CRC_TARGET
#define CRC_WORD(crc, word) (__builtin_trap(), 0)
#define CRC_HALF(crc, half) (__builtin_trap(), 0)
#define CRC_BYTE(crc, byte) (__builtin_trap(), 0)
static inline int has_crc_instruction(void) { return 0; }
#endif

CRC_TARGET static inline uint32_t crc_one_lane(uint32_t start, const uint8_t *p, size_t n) {
    uint64_t crc = start;
    for (; n >= 8; n -= 8, p += 8) crc = CRC_WORD(crc, load64(p));
    if (n >= 4) crc = CRC_HALF(crc, load32(p)), n -= 4, p += 4;
    for (; n; n--, p++) crc = CRC_BYTE(crc, *p);
    return (uint32_t)crc;
}

/* For a short record, to which a call would add half. Assembly needs no target of its caller. */
static inline uint32_t crc_inline(uint32_t start, const uint8_t *p, size_t n) {
#if defined(__x86_64__)
    uint64_t wide = start;
    for (; n >= 8; n -= 8, p += 8) __asm__("crc32q %1, %0" : "+r"(wide) : "r"(load64(p)));
    uint32_t crc = (uint32_t)wide;
    if (n >= 4) {
        __asm__("crc32l %1, %0" : "+r"(crc) : "r"(load32(p)));
        n -= 4, p += 4;
    }
    for (; n; n--, p++) __asm__("crc32b %1, %0" : "+r"(crc) : "q"(*p));
    return crc;
#else
    return crc_one_lane(start, p, n);
#endif
}

/* Three neighbouring runs of `lane` bytes at once: the instruction takes three cycles to answer. */
CRC_TARGET static inline void crc_three_lanes(uint32_t crc[3], const uint8_t *p, size_t lane) {
    uint64_t a = crc[0], b = 0, c = 0;
    const uint8_t *start = p;
    for (const uint8_t *end = p + lane; p < end; p += 8) {
        prefetch(start, 4096 + 3 * (size_t)(p - start)); /* in one stream, at the lanes' joint pace */
        a = CRC_WORD(a, load64(p));
        b = CRC_WORD(b, load64(p + lane));
        c = CRC_WORD(c, load64(p + 2 * lane));
    }
    crc[0] = (uint32_t)a;
    crc[1] = (uint32_t)b;
    crc[2] = (uint32_t)c;
}

/* The builtin is a call, unless the whole build may assume the instruction. */
static inline int count_bits(uint64_t v) {
    v -= v >> 1 & 0x5555555555555555ULL;
    v = (v & 0x3333333333333333ULL) + (v >> 2 & 0x3333333333333333ULL);
    return (int)(((v + (v >> 4)) & 0x0F0F0F0F0F0F0F0FULL) * 0x0101010101010101ULL >> 56);
}

/* Bit i is the top bit of p[i], for 64 bytes. */
static inline uint64_t top_bits(const uint8_t *p) {
    uint64_t bits = 0;
#if defined(__x86_64__)
    for (int i = 0; i < 64; i += 16)
        bits |= (uint64_t)_mm_movemask_epi8(_mm_loadu_si128((const __m128i *)(p + i))) << i;
#else
    for (int i = 0; i < 64; i += 8)
        bits |= ((load64(p + i) & 0x8080808080808080ULL) * 0x0002040810204081ULL >> 56) << i;
#endif
    return bits;
}

#endif
