/* The "avx2" target: eight lanes, with F16C and FMA. Halves stay packed between operations. */
#ifndef SIMDFRAG_AVX2_H
#define SIMDFRAG_AVX2_H

#include "simd_x86.h"

#define SF_LANES 8
#define SF_VECTOR_PREFIX sfv
#include "simd_vector.h"

/* ---- float32 ---- */

#define sfv_mac_f32 _mm256_fmadd_ps
#define sfv_sqrt_f32 _mm256_sqrt_ps
#define sfv_ceil_f32(a) _mm256_ceil_ps(a)
#define sfv_floor_f32(a) _mm256_floor_ps(a)
#define sfv_trunc_f32(a) _mm256_round_ps(a, SF_TOWARD_ZERO)
#define sfv_rint_f32(a) _mm256_round_ps(a, SF_NEAREST)
#define sfv_where_f32(mask, a, b) _mm256_blendv_ps(b, a, (__m256)(mask))

/* vminps and vmaxps give their second operand for a NaN or for two zeros. */
#define sfv_at_least_f32(a, low) _mm256_max_ps(low, a)
#define sfv_at_most_f32(a, high) _mm256_min_ps(high, a)

#define sfv_minimum_f32 avx2_minimum
SF_INLINE sfv_f32 avx2_minimum(sfv_f32 a, sfv_f32 b) {
    return _mm256_or_ps(_mm256_min_ps(a, b), _mm256_min_ps(b, a));
}

#define sfv_maximum_f32 avx2_maximum
SF_INLINE sfv_f32 avx2_maximum(sfv_f32 a, sfv_f32 b) {
    const __m256 greater = _mm256_and_ps(_mm256_max_ps(a, b), _mm256_max_ps(b, a));
    return _mm256_or_ps(greater, _mm256_cmp_ps(a, b, _CMP_UNORD_Q));
}

/* For single lanes too: the portable ones branch, and a fold ends in one that nothing predicts. */
#define AVX2_ONE_LANE(op, a, b) _mm256_cvtss_f32(op(_mm256_set1_ps(a), _mm256_set1_ps(b)))
#define sf_minimum_f32(a, b) AVX2_ONE_LANE(avx2_minimum, a, b)
#define sf_maximum_f32(a, b) AVX2_ONE_LANE(avx2_maximum, a, b)

/* Transposes `count` vectors of the type T as another, S, of the same size. */
#define SF_TRANSPOSE_AS(P, S, T, count, rows) ({ \
    P##_##S viewed[count]; \
    SFV_UNROLLED for (int i = 0; i < count; i++) viewed[i] = (P##_##S)rows[i]; \
    P##_transpose_##S(viewed); \
    SFV_UNROLLED for (int i = 0; i < count; i++) rows[i] = (P##_##T)viewed[i]; \
})

#define sfv_transpose_f32 avx2_transpose
#define sfv_transpose_u32(rows) SF_TRANSPOSE_AS(sfv, f32, u32, 8, rows)
SF_INLINE void avx2_transpose(sfv_f32 *rows) {
    __m256 pairs[8], quads[8];
    SFV_UNROLLED for (int i = 0; i < 8; i += 2) {
        pairs[i] = _mm256_unpacklo_ps(rows[i], rows[i + 1]);
        pairs[i + 1] = _mm256_unpackhi_ps(rows[i], rows[i + 1]);
    }
    SFV_UNROLLED for (int i = 0; i < 4; i++) {
        const int first = i / 2 * 4 + i % 2;
        quads[2 * i] = _mm256_shuffle_ps(pairs[first], pairs[first + 2], 0x44);
        quads[2 * i + 1] = _mm256_shuffle_ps(pairs[first], pairs[first + 2], 0xee);
    }
    SFV_UNROLLED for (int i = 0; i < 4; i++) {
        rows[i] = _mm256_permute2f128_ps(quads[i], quads[i + 4], 0x20);
        rows[i + 4] = _mm256_permute2f128_ps(quads[i], quads[i + 4], 0x31);
    }
}

/* ---- float64: two registers. GCC would do these one lane at a time. ---- */

typedef union {
    sfv_f64 lanes;
    __m256d part[2];
} avx2_f64;

#define AVX2_PART(a, i) (((avx2_f64){.lanes = (a)}).part[i])
#define AVX2_JOIN(low, high) (((avx2_f64){.part = {low, high}}).lanes)

SF_INLINE sfv_b avx2_mask_of_parts(__m256d low, __m256d high) {
    const __m256 even = _mm256_shuffle_ps((__m256)low, (__m256)high, 0x88);
    return (sfv_b)_mm256_permute4x64_pd((__m256d)even, 0xd8);
}

#define AVX2_COMPARE_F64(a, b, test) \
    avx2_mask_of_parts(_mm256_cmp_pd(AVX2_PART(a, 0), AVX2_PART(b, 0), test), \
                       _mm256_cmp_pd(AVX2_PART(a, 1), AVX2_PART(b, 1), test))
#define sfv_equal_f64(a, b) AVX2_COMPARE_F64(a, b, _CMP_EQ_OQ)
#define sfv_less_f64(a, b) AVX2_COMPARE_F64(a, b, _CMP_LT_OQ)
#define sfv_less_equal_f64(a, b) AVX2_COMPARE_F64(a, b, _CMP_LE_OQ)
#define AVX2_ON_PARTS(op, a) AVX2_JOIN(op(AVX2_PART(a, 0)), op(AVX2_PART(a, 1)))
#define AVX2_ON_PAIRS(op, a, b) \
    AVX2_JOIN(op(AVX2_PART(a, 0), AVX2_PART(b, 0)), op(AVX2_PART(a, 1), AVX2_PART(b, 1)))
#define AVX2_MINIMUM_PD(a, b) _mm256_or_pd(_mm256_min_pd(a, b), _mm256_min_pd(b, a))
#define sfv_at_least_f64(a, low) AVX2_ON_PAIRS(_mm256_max_pd, low, a)
#define sfv_at_most_f64(a, high) AVX2_ON_PAIRS(_mm256_min_pd, high, a)
#define sfv_minimum_f64(a, b) AVX2_ON_PAIRS(AVX2_MINIMUM_PD, a, b)
#define sfv_maximum_f64(a, b) (-sfv_minimum_f64(-(a), -(b)))
#define sfv_sqrt_f64(a) AVX2_ON_PARTS(_mm256_sqrt_pd, a)
#define sfv_mac_f64(a, b, c) \
    AVX2_JOIN(_mm256_fmadd_pd(AVX2_PART(a, 0), AVX2_PART(b, 0), AVX2_PART(c, 0)), \
              _mm256_fmadd_pd(AVX2_PART(a, 1), AVX2_PART(b, 1), AVX2_PART(c, 1)))

/* ---- Changes of width, which bfloat16, float8 and masks are made of ---- */

SF_INLINE __m128i avx2_register_of(sfv_u8 a) { return _mm_cvtsi64_si128((long long)a); }
SF_INLINE sfv_u8 avx2_low_bytes(__m128i a) { return (sfv_u8)_mm_cvtsi128_si64(a); }

SF_INLINE __m128i avx2_pack_mask(sfv_b mask) {
    const __m256i a = (__m256i)mask;
    return _mm_packs_epi32(_mm256_castsi256_si128(a), _mm256_extracti128_si256(a, 1));
}

/* `bytes` numbers the ones to keep of each 16. */
SF_INLINE sfv_u16 avx2_halves(sfv_u32 a, int64_t bytes) {
    const __m256i packed = _mm256_shuffle_epi8((__m256i)a, _mm256_set_epi64x(0, bytes, 0, bytes));
    return (sfv_u16)_mm256_castsi256_si128(_mm256_permute4x64_epi64(packed, 0x08));
}
#define sfv_u16_from_u32(a) avx2_halves(a, 0x0d0c090805040100)
#define sfv_high_half_u32(a) avx2_halves(a, 0x0f0e0b0a07060302)

/* A broadcast from memory is only a load. */
SF_INLINE sfv_u32 sfv_as_high_half_u16(sfv_u16 a) {
    const sfv_u32 bytes = (sfv_u32){0, 1, 2, 3, 4, 5, 6, 7} * 0x02020000 + 0x01008080;
    return (sfv_u32)_mm256_shuffle_epi8(_mm256_broadcastsi128_si256((__m128i)a), (__m256i)bytes);
}

#define sfv_u8_from_u32 avx2_u8_from_u32
SF_INLINE sfv_u8 avx2_u8_from_u32(sfv_u32 a) {
    const __m128i words = avx2_pack_mask((sfv_b)(a & 0xff));
    return avx2_low_bytes(_mm_packus_epi16(words, words));
}

#define sfv_pairs_u32(low, high) ((sfv_u32)_mm256_set_m128i((__m128i)(high), (__m128i)(low)))
#define sfv_u32_from_u16(a) ((sfv_u32)_mm256_cvtepu16_epi32((__m128i)(a)))
#define sfv_i32_from_i16(a) ((sfv_i32)_mm256_cvtepi16_epi32((__m128i)(a)))
#define sfv_u16_from_u8(a) ((sfv_u16)_mm_cvtepu8_epi16(avx2_register_of(a)))
#define sfv_i32_from_u8(a) ((sfv_i32)_mm256_cvtepu8_epi32(avx2_register_of(a)))
#define sfv_i32_from_i8(a) ((sfv_i32)_mm256_cvtepi8_epi32(avx2_register_of((sfv_u8)(a))))
#define sfv_mask_of(bytes) (sfv_i32_from_u8(bytes) > 0)
#define sfv_bytes_of(mask) avx2_u8_from_u32((sfv_u32)(mask) & 1)
#define sfv_load_b(p) sfv_mask_of(sfv_load_u8(p))
#define sfv_store_b(p, a) sfv_store_u8(p, sfv_bytes_of(a))
#define sfv_where_u16(mask, a, b) \
    ((sfv_u16)_mm_blendv_epi8((__m128i)(b), (__m128i)(a), avx2_pack_mask(mask)))

/* ---- Integer extremes, which GCC would build from a comparison ---- */

#define SF_ON_REGISTERS(T, R, op, a, b) ((T)op((R)(a), (R)(b)))
#define sfv_minimum_u16(a, b) SF_ON_REGISTERS(sfv_u16, __m128i, _mm_min_epu16, a, b)
#define sfv_maximum_u16(a, b) SF_ON_REGISTERS(sfv_u16, __m128i, _mm_max_epu16, a, b)
#define sfv_minimum_i32(a, b) SF_ON_REGISTERS(sfv_i32, __m256i, _mm256_min_epi32, a, b)
#define sfv_maximum_i32(a, b) SF_ON_REGISTERS(sfv_i32, __m256i, _mm256_max_epi32, a, b)
#define sfv_minimum_u32(a, b) SF_ON_REGISTERS(sfv_u32, __m256i, _mm256_min_epu32, a, b)
#define sfv_maximum_u32(a, b) SF_ON_REGISTERS(sfv_u32, __m256i, _mm256_max_epu32, a, b)

/* ---- Tables. Eight loads beat a gather: twice over on Zen 3. ---- */

#define sfv_lookup_u16 avx2_lookup_u16
SF_INLINE sfv_u16 avx2_lookup_u16(const sf_u16 *table, sfv_u16 a) {
    const sf_u64 low = (sf_u64)_mm_cvtsi128_si64((__m128i)a);
    const sf_u64 high = (sf_u64)_mm_extract_epi64((__m128i)a, 1);
    /* This reads two entries, so each table ends in spare ones. */
    __m128i found = _mm_cvtsi32_si128(sf_load_i32(table + (sf_u16)low));
    found = _mm_insert_epi16(found, (short)table[(sf_u32)low >> 16], 1);
    found = _mm_insert_epi16(found, (short)table[(sf_u16)(low >> 32)], 2);
    found = _mm_insert_epi16(found, (short)table[low >> 48], 3);
    found = _mm_insert_epi16(found, (short)table[(sf_u16)high], 4);
    found = _mm_insert_epi16(found, (short)table[(sf_u32)high >> 16], 5);
    found = _mm_insert_epi16(found, (short)table[(sf_u16)(high >> 32)], 6);
    return (sfv_u16)_mm_insert_epi16(found, (short)table[high >> 48], 7);
}

#define sfv_lookup_u8 avx2_lookup_u8
SF_INLINE sfv_u8 avx2_lookup_u8(const sf_u8 *table, sfv_u8 a) {
    const __m256i places = (__m256i)sfv_i32_from_u8(a);
    return avx2_u8_from_u32((sfv_u32)_mm256_i32gather_epi32((const int *)table, places, 1));
}

/* ---- Half ---- */

#define sfv_f32_from_f16(a) _mm256_cvtph_ps((__m128i)(a))
#define sfv_f16_from_f32(a) ((sfv_u16)_mm256_cvtps_ph(a, _MM_FROUND_TO_NEAREST_INT))

/* Rounds the float32 result to odd, as simd_half.h does, in fewer steps. Taking one term from the
 * sum is exact if that term is the larger, and the rest then gives the error. The other way round
 * gives zero or the error's sign, so adding the two gives the sign without a comparison.
 *
 * An infinite sum makes `side` the default NaN, whose sign bit is set on x86. That steps the sum
 * down to the largest float32, which still narrows to infinity. */
SF_INLINE __m256 avx2_to_odd(__m256 x, __m256 y, __m256 z, __m256 sum) {
    const __m256 error = _mm256_fmsub_ps(x, y, sum - z) + (z - _mm256_fnmadd_ps(x, y, sum));
    const __m256 side = _mm256_fmadd_ps(error, sum, _mm256_setzero_ps()); /* never -0 */
    const __m256i even = _mm256_andnot_si256((__m256i)sum, _mm256_set1_epi32(1));
    return (__m256)_mm256_add_epi32((__m256i)sum, _mm256_sign_epi32(even, (__m256i)side));
}

/* Whether some lane may be halfway between two halves, the only place where rounding twice can
 * hurt. A lane's low 16 bits show a tie of normal halves: the 13 to be dropped are 0x1000. Its high
 * 16 show an exponent from 1 to 112, where ties lie elsewhere. The addition moves both cases to the
 * bottom of the signed range, so that one comparison finds them. */
SF_INLINE int avx2_may_tie(__m256 sum) {
    const __m256i fields = _mm256_and_si256((__m256i)sum, _mm256_set1_epi32(0x7f801fff));
    const __m256i moved = _mm256_add_epi16(fields, _mm256_set1_epi32(0x7f807000));
    return _mm256_movemask_epi8(_mm256_cmpgt_epi16(_mm256_set1_epi32((int)0xb8008001), moved));
}

#define SF_OWN_MAC_F16
SF_INLINE sfv_u16 sfv_mac_f16(sfv_u16 a, sfv_u16 b, sfv_u16 c) {
    const __m256 x = sfv_f32_from_f16(a), y = sfv_f32_from_f16(b), z = sfv_f32_from_f16(c);
    const __m256 sum = _mm256_fmadd_ps(x, y, z);
    if (__builtin_expect(avx2_may_tie(sum), 0)) return sfv_f16_from_f32(avx2_to_odd(x, y, z, sum));
    return sfv_f16_from_f32(sum);
}

/* The same with no branch, for a kernel that does nothing else and so can run rounding down. The
 * sum rounded down and the sum rounded up are equal, or one of them is odd. Equal ones may differ
 * in the sign of a zero, and there rounding up gives the sign that rounding to nearest does. The
 * compiler assumes rounding to nearest, so each empty asm hides from it what it would simplify:
 * a constant operand, and the likeness of the two sums. */
SF_INLINE __m256 avx2_bracketed(__m256 x, __m256 y, __m256 z) {
    __asm__("" : "+x"(x), "+x"(y), "+x"(z));
    const __m256 down = _mm256_fmadd_ps(x, y, z);
    __m256 negated = _mm256_fnmsub_ps(x, y, z);
    __asm__("" : "+x"(negated));
    const __m256 odd = (__m256)_mm256_slli_epi32((__m256i)down, 31);
    return _mm256_blendv_ps(-negated, down, odd);
}
#define sfv_mac_rounding_down_f16(a, b, c) \
    sfv_f16_from_f32(avx2_bracketed(sfv_f32_from_f16(a), sfv_f32_from_f16(b), sfv_f32_from_f16(c)))

/* No load or store moves across this, and so no arithmetic that lies between two of them. */
SF_INLINE void sf_round_down(int down) {
    const unsigned mode = _MM_MASK_MASK | (down ? _MM_ROUND_DOWN : _MM_ROUND_NEAREST);
    __asm__ volatile("vldmxcsr %0" : : "m"(mode) : "memory");
}

#define SF_HALF_PREFIX sfv
#include "simd_half.h"

/* The conversions keep the adders busy, so these use a multiplier (ir/passes/balance.py). */
#define AVX2_SUM_F16(a, sign, b) \
    sfv_f16_from_f32(_mm256_fmadd_ps(sfv_f32_from_f16(b), _mm256_set1_ps(sign), sfv_f32_from_f16(a)))
#define sfv_add_f16(a, b) AVX2_SUM_F16(a, 1, b)
#define sfv_subtract_f16(a, b) AVX2_SUM_F16(a, -1, b)

/* ---- bfloat16 ---- */

#include "simd_bfloat.h"

static __attribute__((noinline, unused, const)) sfv_f32
avx2_off_ties(sfv_f32 a, sfv_f32 b, sfv_f32 c, sfv_f32 sum, int ties) {
    for (; ties; ties &= ties - 1) {
        const int i = __builtin_ctz(ties);
        const sfv_i32 lane = (sfv_i32){0, 1, 2, 3, 4, 5, 6, 7} == i;
        sum = sfv_where_f32(lane, sfv_splat_f32(sf_off_tie(a[i], b[i], c[i], sum[i])), sum);
    }
    return sum;
}

/* Ties are common, but nearly all are exact. Taking the larger term from any other leaves an error,
 * unless the sum is so small that its error can underflow. */
SF_INLINE sfv_f32 sfv_sticky_mac_f32(sfv_f32 a, sfv_f32 b, sfv_f32 c) {
    const sfv_f32 sum = sfv_mac_f32(a, b, c);
    const sfv_i32 exact = (_mm256_fmsub_ps(a, b, sum - c) == 0) & (_mm256_fnmadd_ps(a, b, sum) == c);
    const sfv_i32 tiny = ((sfv_i32)sum & 0x7e000000) == 0, tie = (sfv_u32)sum << 16 == 0x80000000;
    const int ties = _mm256_movemask_ps((sfv_f32)(tie & (tiny | ~exact)));
    return __builtin_expect(ties, 0) ? avx2_off_ties(a, b, c, sum, ties) : sum;
}

SF_MAC_BF16(sfv)

SF_INLINE sfv_u16 sfv_mac_rounding_down_bf16(sfv_u16 a, sfv_u16 b, sfv_u16 c) {
    const sfv_u32 x = sfv_as_high_half_u16(a), y = sfv_as_high_half_u16(b), z = sfv_as_high_half_u16(c);
    const sfv_u32 sum = (sfv_u32)avx2_bracketed((__m256)x, (__m256)y, (__m256)z);
    return sfv_high_half_u32(sum + 0x7fff + (sum >> 16 & 1));
}

#endif
