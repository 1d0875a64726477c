/* The "avx512" target: sixteen lanes, with the F, BW, DQ and VL extensions. */
#ifndef SIMDFRAG_AVX512_H
#define SIMDFRAG_AVX512_H

#define SF_LANES 16
#include "simd_x86.h"
#include "simd_vector.h"

#define AVX512_DOWN (_MM_FROUND_TO_NEG_INF | _MM_FROUND_NO_EXC)
#define AVX512_UP (_MM_FROUND_TO_POS_INF | _MM_FROUND_NO_EXC)
#define AVX512_MASK(mask) _mm512_movepi32_mask((__m512i)(mask))

/* ---- float32 ---- */

#define sfv_mac_f32 _mm512_fmadd_ps
#define sfv_sqrt_f32 _mm512_sqrt_ps
#define sfv_ceil_f32(a) _mm512_roundscale_ps(a, AVX512_UP)
#define sfv_floor_f32(a) _mm512_roundscale_ps(a, AVX512_DOWN)
#define sfv_trunc_f32(a) _mm512_roundscale_ps(a, _MM_FROUND_TO_ZERO | _MM_FROUND_NO_EXC)
#define sfv_rint_f32(a) _mm512_roundscale_ps(a, SF_NEAREST)
#define sfv_where_f32(mask, a, b) _mm512_mask_blend_ps(AVX512_MASK(mask), b, a)

/* vminps and vmaxps give their second operand for a NaN or for two zeros. */
#define sfv_at_least_f32(a, low) _mm512_max_ps(low, a)
#define sfv_at_most_f32(a, high) _mm512_min_ps(high, a)

/* ---- Changes of width, which bfloat16, float8 and masks are made of ---- */

#define sfv_u16_from_u32(a) ((sfv_u16)_mm512_cvtepi32_epi16((__m512i)(a)))
#define sfv_u8_from_u32(a) ((sfv_u8)_mm512_cvtepi32_epi8((__m512i)(a)))
#define sfv_u32_from_u16(a) ((sfv_u32)_mm512_cvtepu16_epi32((__m256i)(a)))
#define sfv_i32_from_i16(a) ((sfv_i32)_mm512_cvtepi16_epi32((__m256i)(a)))
#define sfv_i32_from_u8(a) ((sfv_i32)_mm512_cvtepu8_epi32((__m128i)(a)))
#define sfv_i32_from_i8(a) ((sfv_i32)_mm512_cvtepi8_epi32((__m128i)(a)))
#define sfv_where_u16(mask, a, b) \
    ((sfv_u16)_mm256_mask_blend_epi16(AVX512_MASK(mask), (__m256i)(b), (__m256i)(a)))

/* ---- Half ---- */

#define sfv_f32_from_f16(a) _mm512_cvtph_ps((__m256i)(a))
#define sfv_f16_from_f32(a) ((sfv_u16)_mm512_cvtps_ph(a, _MM_FROUND_TO_NEAREST_INT))

/* Rounds the float32 result to odd, as simd_half.h does. An inexact sum lies between its roundings
 * down and up, of which one is odd. For an exact sum they differ only in the sign of a zero, and
 * there rounding up gives the sign that rounding to nearest does. */
#define SF_OWN_MAC_F16
SF_INLINE sfv_u16 sfv_mac_f16(sfv_u16 a, sfv_u16 b, sfv_u16 c) {
    const __m512 x = sfv_f32_from_f16(a), y = sfv_f32_from_f16(b), z = sfv_f32_from_f16(c);
    const __m512 down = _mm512_fmadd_round_ps(x, y, z, AVX512_DOWN);
    const __m512 up = _mm512_fmadd_round_ps(x, y, z, AVX512_UP);
    const __mmask16 down_is_odd = _mm512_test_epi32_mask((__m512i)down, _mm512_set1_epi32(1));
    return sfv_f16_from_f32(_mm512_mask_blend_ps(down_is_odd, up, down));
}

#define SF_HALF_PREFIX sfv
#include "simd_half.h"

#endif
