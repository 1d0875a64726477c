/* Sixteen lanes on an AVX2 CPU: the code that is generated for "avx512", without its intrinsics. */
#define SF_LANES 16
#include "simd_x86.h"
#include "simd_vector.h"

typedef union {
    sfv_f32 lanes;
    __m256 part[2];
} sixteen_floats;

typedef union {
    sfv_u16 lanes;
    __m128i part[2];
} sixteen_halves;

SF_INLINE sfv_f32 sfv_f32_from_f16(sfv_u16 a) {
    const sixteen_halves in = {a};
    const sixteen_floats out = {.part = {_mm256_cvtph_ps(in.part[0]), _mm256_cvtph_ps(in.part[1])}};
    return out.lanes;
}

SF_INLINE sfv_u16 sfv_f16_from_f32(sfv_f32 a) {
    const sixteen_floats in = {a};
    const sixteen_halves out = {.part = {_mm256_cvtps_ph(in.part[0], SF_NEAREST),
                                         _mm256_cvtps_ph(in.part[1], SF_NEAREST)}};
    return out.lanes;
}

#define SF_HALF_PREFIX sfv
#include "simd_half.h"
