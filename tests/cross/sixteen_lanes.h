/* Sixteen lanes on an AVX2 CPU: the code that is generated for "avx512", without its intrinsics. */
#include "simd_avx2.h"

#define SF_LANES 16
#define SF_VECTOR_PREFIX sfw
#include "simd_vector.h"

#define SIXTEEN_MASKED(P, T, lanes) \
    SF_INLINE P##_##T P##_load_masked_##T(const char *p, sf_u64 mask, P##_##T fill) { \
        for (int i = 0; i < lanes; i++) \
            if (mask >> i & 1) fill[i] = sf_load_##T(p + i * sizeof(sf_##T)); \
        return fill; \
    } \
    SF_INLINE void P##_store_masked_##T(char *p, P##_##T a, sf_u64 mask) { \
        for (int i = 0; i < lanes; i++) \
            if (mask >> i & 1) sf_store_##T(p + i * sizeof(sf_##T), a[i]); \
    }
#define SIXTEEN_BOTH_MASKED(T, U) SIXTEEN_MASKED(sfv, T, 8) SIXTEEN_MASKED(sfw, T, 16)
SF_EACH_UNSIGNED(SIXTEEN_BOTH_MASKED)

#define SIXTEEN_BY_LANE(T, name, params, args) \
    SF_INLINE sfw_##T sfw_##name params { \
        sfw_##T result = {0}; \
        for (int i = 0; i < 16; i++) result[i] = sf_##name args; \
        return result; \
    }
SIXTEEN_BY_LANE(f32, f32_from_f16, (sfw_u16 a), (a[i]))
SIXTEEN_BY_LANE(u16, f16_from_f32, (sfw_f32 a), (a[i]))
SIXTEEN_BY_LANE(u16, mac_bf16, (sfw_u16 a, sfw_u16 b, sfw_u16 c), (a[i], b[i], c[i]))
#define sfw_as_high_half_u16(a) (__builtin_convertvector(a, sfw_u32) << 16)
#define sfw_high_half_u32(a) __builtin_convertvector((a) >> 16, sfw_u16)

#define SF_HALF_PREFIX sfw
#include "simd_half.h"
