/* The "avx512" target, with the F, BW, DQ and VL extensions. Its sfw primitives have sixteen lanes
 * and mask registers. A value of up to eight columns uses those of AVX2.
 *
 * BW and VL instructions are written as asm: their headers would double the time of a compile. */
#ifndef SIMDFRAG_AVX512_H
#define SIMDFRAG_AVX512_H

#include "simd_avx2.h"

typedef __mmask16 sfw_b;
#define SF_OWN_MASKS
#define SF_LANES 16
#define SF_VECTOR_PREFIX sfw
#include "simd_vector.h"

#define AVX512_DOWN (_MM_FROUND_TO_NEG_INF | _MM_FROUND_NO_EXC)
#define AVX512_UP (_MM_FROUND_TO_POS_INF | _MM_FROUND_NO_EXC)

/* ---- Lanes of 64 bits take two registers. GCC would do much of their work lane by lane. ---- */

typedef union {
    sfw_u64 lanes;
    __m512i part[2];
} avx512_pair;

#define AVX512_PART(a, i) (((avx512_pair){.lanes = (sfw_u64)(a)}).part[i])
#define AVX512_JOIN(T, low, high) \
    ((sfw_##T)((avx512_pair){.part = {(__m512i)(low), (__m512i)(high)}}).lanes)
#define AVX512_F64(a, i) ((__m512d)AVX512_PART(a, i))
#define AVX512_EACH_F64(op, a, ...) \
    AVX512_JOIN(f64, op(AVX512_F64(a, 0), ##__VA_ARGS__), op(AVX512_F64(a, 1), ##__VA_ARGS__))

#define sfw_mac_f64(a, b, c) \
    AVX512_JOIN(f64, _mm512_fmadd_pd(AVX512_F64(a, 0), AVX512_F64(b, 0), AVX512_F64(c, 0)), \
                _mm512_fmadd_pd(AVX512_F64(a, 1), AVX512_F64(b, 1), AVX512_F64(c, 1)))
#define sfw_sqrt_f64(a) AVX512_EACH_F64(_mm512_sqrt_pd, a)
#define sfw_ceil_f64(a) AVX512_EACH_F64(_mm512_roundscale_pd, a, AVX512_UP)
#define sfw_floor_f64(a) AVX512_EACH_F64(_mm512_roundscale_pd, a, AVX512_DOWN)
#define sfw_trunc_f64(a) AVX512_EACH_F64(_mm512_roundscale_pd, a, SF_TOWARD_ZERO)
#define sfw_rint_f64(a) AVX512_EACH_F64(_mm512_roundscale_pd, a, SF_NEAREST)
#define sfw_minimum_i64(a, b) sfw_where_i64(sfw_less_i64(a, b), a, b)
#define sfw_maximum_i64(a, b) sfw_where_i64(sfw_less_i64(a, b), b, a)
#define sfw_minimum_u64(a, b) sfw_where_u64(sfw_less_u64(a, b), a, b)
#define sfw_maximum_u64(a, b) sfw_where_u64(sfw_less_u64(a, b), b, a)

#define sfw_minimum_f64 avx512_minimum_f64
#define sfw_maximum_f64(a, b) (-avx512_minimum_f64(-(a), -(b)))
SF_INLINE sfw_f64 avx512_minimum_f64(sfw_f64 a, sfw_f64 b) {
    const sfw_f64 both = (sfw_f64)((sfw_u64)a | (sfw_u64)b);
    return sfw_where_f64(sfw_less_f64(a, b), a, sfw_where_f64(sfw_less_f64(b, a), b, both));
}

/* ---- Changes of width, which bfloat16 and float8 are made of ---- */

#define sfw_pairs_u32(low, high) \
    ((sfw_u32)_mm512_inserti64x4(_mm512_castsi256_si512((__m256i)(low)), (__m256i)(high), 1))
#define sfw_u16_from_u32(a) ((sfw_u16)_mm512_cvtepi32_epi16((__m512i)(a)))

/* Word i of the result is word `order[i]` of `a`. One that `mask` leaves out is zero. */
SF_INLINE __m512i avx512_words(__m512i a, sfw_u32 order, sf_u32 mask) {
    __asm__("vpermw %1, %2, %0%{%3%}%{z%}" : "=v"(a) : "v"(a), "v"(order), "Yk"(mask));
    return a;
}
#define AVX512_LANES ((sfw_u32){0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15})
#define sfw_as_high_half_u16(a) \
    ((sfw_u32)avx512_words(_mm512_castsi256_si512((__m256i)(a)), AVX512_LANES << 16, 0xaaaaaaaa))
#define sfw_high_half_u32(a) \
    ((sfw_u16)_mm512_castsi512_si256(avx512_words((__m512i)(a), AVX512_LANES * 0x40004 + 0x30001, 0xffff)))

#define sfw_u8_from_u32(a) ((sfw_u8)_mm512_cvtepi32_epi8((__m512i)(a)))
#define sfw_u32_from_u16(a) ((sfw_u32)_mm512_cvtepu16_epi32((__m256i)(a)))
#define sfw_i32_from_u16(a) ((sfw_i32)sfw_u32_from_u16(a))
#define sfw_i32_from_i16(a) ((sfw_i32)_mm512_cvtepi16_epi32((__m256i)(a)))
#define sfw_u16_from_u8(a) ((sfw_u16)_mm256_cvtepu8_epi16((__m128i)(a)))
#define sfw_i32_from_u8(a) ((sfw_i32)_mm512_cvtepu8_epi32((__m128i)(a)))
#define sfw_i32_from_i8(a) ((sfw_i32)_mm512_cvtepi8_epi32((__m128i)(a)))

/* ---- Integer extremes ---- */

#define sfw_minimum_u16(a, b) SF_ON_REGISTERS(sfw_u16, __m256i, _mm256_min_epu16, a, b)
#define sfw_maximum_u16(a, b) SF_ON_REGISTERS(sfw_u16, __m256i, _mm256_max_epu16, a, b)
#define sfw_minimum_i32(a, b) SF_ON_REGISTERS(sfw_i32, __m512i, _mm512_min_epi32, a, b)
#define sfw_maximum_i32(a, b) SF_ON_REGISTERS(sfw_i32, __m512i, _mm512_max_epi32, a, b)
#define sfw_minimum_u32(a, b) SF_ON_REGISTERS(sfw_u32, __m512i, _mm512_min_epu32, a, b)
#define sfw_maximum_u32(a, b) SF_ON_REGISTERS(sfw_u32, __m512i, _mm512_max_epu32, a, b)

/* ---- Masks ---- */

SF_INLINE sfw_u32 sfw_words_of(sfw_b mask) { return (sfw_u32)_mm512_maskz_set1_epi32(mask, -1); }
SF_INLINE sfw_b sfw_mask_of_words(sfw_u32 words) {
    return _mm512_test_epi32_mask((__m512i)words, (__m512i)words);
}

/* `compare` is given two operands and the number of a relation. */
#define AVX512_TEST(op, T, compare, relation) \
    SF_INLINE sfw_b sfw_##op##_##T(sfw_##T a, sfw_##T b) { \
        SF_HIDE(sf_##T, a, a[0]) \
        SF_HIDE(sf_##T, b, b[0]) \
        return compare(T, a, b, relation); \
    }
#define AVX512_TESTS(T, compare, equal_to, less_than, at_most) \
    AVX512_TEST(equal, T, compare, equal_to) \
    AVX512_TEST(less, T, compare, less_than) \
    AVX512_TEST(less_equal, T, compare, at_most)
#define AVX512_INTEGER_TESTS(T, compare) \
    AVX512_TESTS(T, compare, _MM_CMPINT_EQ, _MM_CMPINT_LT, _MM_CMPINT_LE)
#define AVX512_FLOAT_TESTS(T, compare) AVX512_TESTS(T, compare, _CMP_EQ_OQ, _CMP_LT_OQ, _CMP_LE_OQ)

#define AVX512_SHORT(T, a, b, relation) \
    _mm512_cmp_epi32_mask((__m512i)sfw_i32_from_##T(a), (__m512i)sfw_i32_from_##T(b), relation)
#define AVX512_WORDS(T, a, b, relation) _mm512_cmp_ep##T##_mask((__m512i)a, (__m512i)b, relation)
#define AVX512_FLOATS(T, a, b, relation) _mm512_cmp_ps_mask(a, b, relation)
#define AVX512_BY_PARTS(compare, part, a, b, relation) \
    _mm512_kunpackb(compare(part(a, 1), part(b, 1), relation), \
                    compare(part(a, 0), part(b, 0), relation))
#define AVX512_LONGS(T, a, b, relation) \
    AVX512_BY_PARTS(_mm512_cmp_ep##T##_mask, AVX512_PART, a, b, relation)
#define AVX512_DOUBLES(T, a, b, relation) \
    AVX512_BY_PARTS(_mm512_cmp_pd_mask, AVX512_F64, a, b, relation)
AVX512_INTEGER_TESTS(i8, AVX512_SHORT)
AVX512_INTEGER_TESTS(u8, AVX512_SHORT)
AVX512_INTEGER_TESTS(i16, AVX512_SHORT)
AVX512_INTEGER_TESTS(u16, AVX512_SHORT)
AVX512_INTEGER_TESTS(i32, AVX512_WORDS)
AVX512_INTEGER_TESTS(u32, AVX512_WORDS)
AVX512_INTEGER_TESTS(i64, AVX512_LONGS)
AVX512_INTEGER_TESTS(u64, AVX512_LONGS)
AVX512_FLOAT_TESTS(f32, AVX512_FLOATS)
AVX512_FLOAT_TESTS(f64, AVX512_DOUBLES)

#define AVX512_WHERE(T, value) \
    SF_INLINE sfw_##T sfw_where_##T(sfw_b mask, sfw_##T a, sfw_##T b) { return (sfw_##T)(value); }
#define AVX512_BLEND(instruction) ({ \
    __asm__(instruction " %2, %1, %0%{%3%}" : "=v"(a) : "v"(b), "v"(a), "Yk"(mask)); \
    a; \
})
AVX512_WHERE(u8, AVX512_BLEND("vpblendmb"))
AVX512_WHERE(u16, AVX512_BLEND("vpblendmw"))
AVX512_WHERE(u32, _mm512_mask_blend_epi32(mask, (__m512i)b, (__m512i)a))
AVX512_WHERE(f32, _mm512_mask_blend_ps(mask, b, a))
AVX512_WHERE(u64, AVX512_JOIN(
    u64, _mm512_mask_blend_epi64((__mmask8)mask, AVX512_PART(b, 0), AVX512_PART(a, 0)),
    _mm512_mask_blend_epi64((__mmask8)(mask >> 8), AVX512_PART(b, 1), AVX512_PART(a, 1))))
#define AVX512_WHERE_AS(T, U) AVX512_WHERE(T, sfw_where_##U(mask, (sfw_##U)a, (sfw_##U)b))
SF_EACH_SIGNED(AVX512_WHERE_AS)
AVX512_WHERE_AS(f64, u64)

/* ---- Masked access. Bit i of the mask is lane i, and a lane that is off cannot fault. ---- */

#define AVX512_LOAD(bits, R, p, mask, fill) ({ \
    R loaded = (R)(fill); \
    __asm__("vmovdqu" #bits " %1, %0%{%2%}" \
            : "+v"(loaded) : "m"(*(const char(*)[sizeof(R)])(p)), "Yk"((__mmask16)(mask))); \
    loaded; \
})
#define AVX512_STORE(bits, R, p, a, mask) \
    __asm__("vmovdqu" #bits " %1, %0%{%2%}" \
            : "+m"(*(char(*)[sizeof(R)])(p)) : "v"((R)(a)), "Yk"((__mmask16)(mask)))
#define AVX512_MASKED(P, bits, R) \
    SF_INLINE P##_u##bits P##_load_masked_u##bits(const char *p, sf_u64 mask, P##_u##bits fill) { \
        return (P##_u##bits)AVX512_LOAD(bits, R, p, mask, fill); \
    } \
    SF_INLINE void P##_store_masked_u##bits(char *p, P##_u##bits a, sf_u64 mask) { \
        AVX512_STORE(bits, R, p, a, mask); \
    }
AVX512_MASKED(sfv, 16, __m128i)
AVX512_MASKED(sfv, 32, __m256i)
AVX512_MASKED(sfv, 64, __m512i)
AVX512_MASKED(sfw, 8, __m128i)
AVX512_MASKED(sfw, 16, __m256i)
AVX512_MASKED(sfw, 32, __m512i)

SF_INLINE sfv_u8 sfv_load_masked_u8(const char *p, sf_u64 mask, sfv_u8 fill) {
    return avx2_low_bytes(AVX512_LOAD(8, __m128i, p, mask & 0xff, avx2_register_of(fill)));
}
SF_INLINE void sfv_store_masked_u8(char *p, sfv_u8 a, sf_u64 mask) {
    AVX512_STORE(8, __m128i, p, avx2_register_of(a), mask & 0xff);
}
SF_INLINE sfw_u64 sfw_load_masked_u64(const char *p, sf_u64 mask, sfw_u64 fill) {
    const sfv_u64 low = sfv_load_masked_u64(p, mask, (sfv_u64)AVX512_PART(fill, 0));
    const sfv_u64 high = sfv_load_masked_u64(p + 64, mask >> 8, (sfv_u64)AVX512_PART(fill, 1));
    return AVX512_JOIN(u64, low, high);
}
SF_INLINE void sfw_store_masked_u64(char *p, sfw_u64 a, sf_u64 mask) {
    sfv_store_masked_u64(p, (sfv_u64)AVX512_PART(a, 0), mask);
    sfv_store_masked_u64(p + 64, (sfv_u64)AVX512_PART(a, 1), mask >> 8);
}

/* ---- float32 ---- */

#define sfw_mac_f32 _mm512_fmadd_ps
#define sfw_sqrt_f32 _mm512_sqrt_ps
#define sfw_ceil_f32(a) _mm512_roundscale_ps(a, AVX512_UP)
#define sfw_floor_f32(a) _mm512_roundscale_ps(a, AVX512_DOWN)
#define sfw_trunc_f32(a) _mm512_roundscale_ps(a, SF_TOWARD_ZERO)
#define sfw_rint_f32(a) _mm512_roundscale_ps(a, SF_NEAREST)

/* vminps and vmaxps give their second operand for a NaN or for two zeros. */
#define sfw_at_least_f32(a, low) _mm512_max_ps(low, a)
#define sfw_at_most_f32(a, high) _mm512_min_ps(high, a)

/* vrangeps puts -0 below +0, but passes over a quiet NaN. Where there is one, it stays. */
#define AVX512_EXTREME(name, choice) \
    SF_INLINE sfw_f32 avx512_##name(sfw_f32 a, sfw_f32 b) { \
        sfw_f32 extreme = sfw_splat_f32(NAN); \
        __asm__("vrangeps $" #choice ", %2, %1, %0%{%3%}" \
                : "+v"(extreme) : "v"(a), "v"(b), "Yk"(_mm512_cmp_ps_mask(a, b, _CMP_ORD_Q))); \
        return extreme; \
    }
AVX512_EXTREME(minimum, 4)
AVX512_EXTREME(maximum, 5)
#define sfw_minimum_f32 avx512_minimum
#define sfw_maximum_f32 avx512_maximum

/* ---- Transposes: first inside each 128 bits, where a shuffle is cheapest ---- */

#define sfw_transpose_f32 avx512_transpose
#define sfw_transpose_u32(rows) SF_TRANSPOSE_AS(sfw, f32, u32, 16, rows)
SF_INLINE void avx512_transpose(sfw_f32 *rows) {
    __m512 a[16], b[16];
    SFV_UNROLLED for (int i = 0; i < 16; i += 2) {
        a[i] = _mm512_unpacklo_ps(rows[i], rows[i + 1]);
        a[i + 1] = _mm512_unpackhi_ps(rows[i], rows[i + 1]);
    }
    SFV_UNROLLED for (int i = 0; i < 8; i++) {
        const int first = i / 2 * 4 + i % 2;
        b[2 * i] = _mm512_shuffle_ps(a[first], a[first + 2], 0x44);
        b[2 * i + 1] = _mm512_shuffle_ps(a[first], a[first + 2], 0xee);
    }
    SFV_UNROLLED for (int i = 0; i < 8; i++) {
        const int first = i / 4 * 8 + i % 4;
        a[first] = _mm512_shuffle_f32x4(b[first], b[first + 4], 0x88);
        a[first + 4] = _mm512_shuffle_f32x4(b[first], b[first + 4], 0xdd);
    }
    SFV_UNROLLED for (int i = 0; i < 8; i++) {
        rows[i] = _mm512_shuffle_f32x4(a[i], a[i + 8], 0x88);
        rows[i + 8] = _mm512_shuffle_f32x4(a[i], a[i + 8], 0xdd);
    }
}

#define sfw_transpose_u16 avx512_transpose_u16
SF_INLINE void avx512_transpose_u16(sfw_u16 *rows) {
    __m256i a[16], b[16];
    SFV_UNROLLED for (int i = 0; i < 16; i++) a[i] = (__m256i)rows[i];
    SFV_UNROLLED for (int round = 0; round < 3; round++) {
        SFV_UNROLLED for (int i = 0; i < 8; i++) {
            const int first = i / 4 * 8 + i % 4;
            b[2 * i] = _mm256_unpacklo_epi16(a[first], a[first + 4]);
            b[2 * i + 1] = _mm256_unpackhi_epi16(a[first], a[first + 4]);
        }
        SFV_UNROLLED for (int i = 0; i < 16; i++) a[i] = b[i];
    }
    SFV_UNROLLED for (int i = 0; i < 8; i++) {
        rows[i] = (sfw_u16)_mm256_permute2x128_si256(a[i], a[i + 8], 0x20);
        rows[i + 8] = (sfw_u16)_mm256_permute2x128_si256(a[i], a[i + 8], 0x31);
    }
}

/* ---- Tables ---- */

#define sfw_lookup_u16 avx512_lookup_u16
SF_INLINE sfw_u16 avx512_lookup_u16(const sf_u16 *table, sfw_u16 a) {
    const sfv_u16 low = (sfv_u16)_mm256_castsi256_si128((__m256i)a);
    const sfv_u16 high = (sfv_u16)_mm256_extracti128_si256((__m256i)a, 1);
    return (sfw_u16)_mm256_set_m128i((__m128i)sfv_lookup_u16(table, high),
                                     (__m128i)sfv_lookup_u16(table, low));
}

#define sfw_lookup_u8(table, a) \
    sfw_u8_from_u32(_mm512_i32gather_epi32((__m512i)sfw_i32_from_u8(a), table, 1))

/* ---- Half and bfloat16 ---- */

#define sfw_f32_from_f16(a) _mm512_cvtph_ps((__m256i)(a))

/* The asm keeps a compiler from the form that stores, which Zen 4 runs slower than the two apart. */
SF_INLINE sfw_u16 sfw_f16_from_f32(sfw_f32 a) {
    __m256i narrow = _mm512_cvtps_ph(a, _MM_FROUND_TO_NEAREST_INT);
    __asm__("" : "+v"(narrow));
    return (sfw_u16)narrow;
}

/* Rounds a*b + c to odd, as simd_half.h does. An inexact sum lies between its roundings down and
 * up, of which one is odd. For an exact sum they differ only in the sign of a zero, and there
 * rounding up gives the sign that rounding to nearest does. */
SF_INLINE sfw_f32 sfw_sticky_mac_f32(sfw_f32 a, sfw_f32 b, sfw_f32 c) {
    const __m512 down = _mm512_fmadd_round_ps(a, b, c, AVX512_DOWN);
    const __m512 up = _mm512_fmadd_round_ps(a, b, c, AVX512_UP);
    const __mmask16 down_is_odd = _mm512_test_epi32_mask((__m512i)down, _mm512_set1_epi32(1));
    return _mm512_mask_blend_ps(down_is_odd, up, down);
}

#define SF_OWN_MAC_F16
SF_INLINE sfw_u16 sfw_mac_f16(sfw_u16 a, sfw_u16 b, sfw_u16 c) {
    return sfw_f16_from_f32(
        sfw_sticky_mac_f32(sfw_f32_from_f16(a), sfw_f32_from_f16(b), sfw_f32_from_f16(c)));
}

SF_MAC_BF16(sfw)

/* Only for a CPU that sf_multiplies_pairs has passed. */
#define AVX512_MAC_PAIRS(P) \
    SF_INLINE P##_f32 P##_mac_pairs_f32(P##_u32 a, P##_u32 b, P##_f32 c) { \
        __asm__("vdpbf16ps %2, %1, %0" : "+v"(c) : "v"(a), "v"(b)); \
        return c; \
    }
AVX512_MAC_PAIRS(sfv)
AVX512_MAC_PAIRS(sfw)
#define sf_mac_pairs_f32(a, b, c) \
    sfv_lane_f32(sfv_mac_pairs_f32(sfv_splat_u32(a), sfv_splat_u32(b), sfv_splat_f32(c)), 0)

#define SF_HALF_PREFIX sfw
#include "simd_half.h"

#endif
