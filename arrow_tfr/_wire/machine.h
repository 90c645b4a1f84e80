/* Everything in the core that differs by compiler, processor or operating system. */
#ifndef ARROW_TFR_MACHINE_H
#define ARROW_TFR_MACHINE_H

#include <stddef.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

#if defined(__BYTE_ORDER__) && __BYTE_ORDER__ != __ORDER_LITTLE_ENDIAN__
#error "arrow-tfr needs a little-endian machine"
#endif

/* read_at reads from a position that threads do not share. It returns 0 at the end, and -1 on failure. */
#if defined(_WIN32)
#include <io.h>
/* windows.h is not included, because its macros would replace names in the generated code. */
typedef struct { uintptr_t status, count; uint64_t offset; void *event; } Overlapped;
__declspec(dllimport) int __stdcall ReadFile(void *, void *, unsigned long, unsigned long *, Overlapped *);
__declspec(dllimport) unsigned long __stdcall GetLastError(void);

static inline int64_t read_at(int descriptor, uint8_t *to, size_t size, int64_t start) {
    const unsigned long most = 1UL << 30, end_of_file = 38;
    Overlapped place = {0, 0, (uint64_t)start, NULL};
    unsigned long count, wanted = size < most ? (unsigned long)size : most;
    if (ReadFile((void *)_get_osfhandle(descriptor), to, wanted, &count, &place)) return count;
    return GetLastError() == end_of_file ? 0 : -1;
}
#else
#include <errno.h>
#include <unistd.h>

static inline int64_t read_at(int descriptor, uint8_t *to, size_t size, int64_t start) {
    ssize_t count;
    do count = pread(descriptor, to, size < 1 << 30 ? size : 1 << 30, start);
    while (count < 0 && errno == EINTR);
    return count;
}
#endif

#if defined(__GNUC__)
#define lowest_bit __builtin_ctzll
#define leading_zeros __builtin_clzll
#define swap_bytes __builtin_bswap64
#define PREFETCH __builtin_prefetch
#else
#include <intrin.h>
static inline int lowest_bit(uint64_t v) { unsigned long n; _BitScanForward64(&n, v); return (int)n; }
static inline int leading_zeros(uint64_t v) { unsigned long n; _BitScanReverse64(&n, v); return 63 - (int)n; }
#define swap_bytes _byteswap_uint64
#define PREFETCH(address) ((void)(address))
#endif

static inline uint64_t load64(const uint8_t *p) { uint64_t v; memcpy(&v, p, 8); return v; }
static inline uint32_t load32(const uint8_t *p) { uint32_t v; memcpy(&v, p, 4); return v; }
static inline void store64(uint8_t *p, uint64_t v) { memcpy(p, &v, 8); }
static inline void store32(uint8_t *p, uint32_t v) { memcpy(p, &v, 4); }

/* Only a hint, so the address need not be valid. */
static inline void prefetch(const uint8_t *p, size_t ahead) {
    PREFETCH((const void *)((uintptr_t)p + ahead));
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

#if defined(__x86_64__) || defined(_M_X64)
#include <nmmintrin.h>
#define CRC_WORD(crc, word) _mm_crc32_u64(crc, word)
#define CRC_HALF(crc, half) _mm_crc32_u32((uint32_t)(crc), half)
#define CRC_BYTE(crc, byte) _mm_crc32_u8((uint32_t)(crc), byte)
#if defined(__GNUC__)
#include <cpuid.h>
#if __clang_major__ >= 14
#define CRC_TARGET __attribute__((target("sse4.2,crc32")))
#else
#define CRC_TARGET __attribute__((target("sse4.2")))
#endif
enum { CPUID_EBX = 1, CPUID_ECX = 2 };

static inline int has_cpuid_bits(unsigned leaf, int word, unsigned bits) {
    unsigned w[4];
    return __get_cpuid_count(leaf, 0, w, w + 1, w + 2, w + 3) && (w[word] & bits) == bits;
}

/* Vector registers are usable only if the operating system saves them. */
static inline int system_saves(unsigned registers) {
    unsigned low, high;
    if (!has_cpuid_bits(1, CPUID_ECX, bit_OSXSAVE)) return 0;
    __asm__ volatile("xgetbv" : "=a"(low), "=d"(high) : "c"(0));
    return (low & registers) == registers;
}

static inline int has_crc_instruction(void) { return has_cpuid_bits(1, CPUID_ECX, bit_SSE4_2); }
static inline int has_avx2(void) { return system_saves(0x06) && has_cpuid_bits(7, CPUID_EBX, bit_AVX2 | bit_BMI); }
static inline int has_avx512_vbmi2(void) {
    return system_saves(0xE6) && has_cpuid_bits(7, CPUID_ECX, bit_AVX512VBMI | bit_AVX512VBMI2);
}
#else
#define CRC_TARGET
static inline int has_crc_instruction(void) { int w[4]; __cpuid(w, 1); return w[2] >> 20 & 1; }
#endif
#elif defined(__aarch64__) && defined(__ARM_FEATURE_CRC32)
#include <arm_acle.h>
#define CRC_TARGET
#define CRC_WORD(crc, word) __crc32cd((uint32_t)(crc), word)
#define CRC_HALF(crc, half) __crc32cw((uint32_t)(crc), half)
#define CRC_BYTE(crc, byte) __crc32cb((uint32_t)(crc), byte)
static inline int has_crc_instruction(void) { return 1; }
#elif defined(__aarch64__) && defined(__linux__) && (!defined(__clang__) || __clang_major__ >= 16)
#include <arm_acle.h>
#include <sys/auxv.h>
#define CRC_TARGET __attribute__((target("+crc")))
#define CRC_WORD(crc, word) __crc32cd((uint32_t)(crc), word)
#define CRC_HALF(crc, half) __crc32cw((uint32_t)(crc), half)
#define CRC_BYTE(crc, byte) __crc32cb((uint32_t)(crc), byte)
static inline int has_crc_instruction(void) { return (getauxval(AT_HWCAP) & HWCAP_CRC32) != 0; }
#else
#define CRC_TARGET
#define CRC_WORD(crc, word) (abort(), 0)
#define CRC_HALF(crc, half) (abort(), 0)
#define CRC_BYTE(crc, byte) (abort(), 0)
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
