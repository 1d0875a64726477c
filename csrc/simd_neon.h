/* The "neon" target: four lanes, with the half arithmetic of ARMv8.2. */
#ifndef SIMDFRAG_NEON_H
#define SIMDFRAG_NEON_H

#include <arm_fp16.h>
#include <arm_neon.h>

/* ---- Half, one lane ---- */

typedef union {
    uint16_t bits;
    float16_t value;
} neon_half;

#define NEON_HALF(a) (((neon_half){.bits = (a)}).value)
#define NEON_BITS(a) (((neon_half){.value = (a)}).bits)

#define sf_f32_from_f16(a) ((float)NEON_HALF(a))
#define sf_f16_from_f32(a) NEON_BITS((float16_t)(a))
#define sf_add_f16(a, b) NEON_BITS(vaddh_f16(NEON_HALF(a), NEON_HALF(b)))
#define sf_subtract_f16(a, b) NEON_BITS(vsubh_f16(NEON_HALF(a), NEON_HALF(b)))
#define sf_multiply_f16(a, b) NEON_BITS(vmulh_f16(NEON_HALF(a), NEON_HALF(b)))
#define sf_mac_f16(a, b, c) NEON_BITS(vfmah_f16(NEON_HALF(c), NEON_HALF(a), NEON_HALF(b)))

#define SF_LANES 4
#define SF_VECTOR_PREFIX sfv
#include "simd_vector.h"

/* ---- Half ---- */

#define sfv_f32_from_f16(a) ((sfv_f32)vcvt_f32_f16((float16x4_t)(a)))
#define sfv_f16_from_f32(a) ((sfv_u16)vcvt_f16_f32(a))
#define sfv_add_f16(a, b) ((sfv_u16)vadd_f16((float16x4_t)(a), (float16x4_t)(b)))
#define sfv_subtract_f16(a, b) ((sfv_u16)vsub_f16((float16x4_t)(a), (float16x4_t)(b)))
#define sfv_multiply_f16(a, b) ((sfv_u16)vmul_f16((float16x4_t)(a), (float16x4_t)(b)))
#define sfv_mac_f16(a, b, c) \
    ((sfv_u16)vfma_f16((float16x4_t)(c), (float16x4_t)(a), (float16x4_t)(b)))

/* ---- float32. FMIN and FMAX pass NaN on, and put -0 below +0. ---- */

#define sfv_mac_f32(a, b, c) ((sfv_f32)vfmaq_f32(c, a, b))
#define sfv_sqrt_f32(a) ((sfv_f32)vsqrtq_f32(a))
#define sfv_ceil_f32(a) ((sfv_f32)vrndpq_f32(a))
#define sfv_floor_f32(a) ((sfv_f32)vrndmq_f32(a))
#define sfv_trunc_f32(a) ((sfv_f32)vrndq_f32(a))
#define sfv_rint_f32(a) ((sfv_f32)vrndnq_f32(a))
#define sfv_minimum_f32(a, b) ((sfv_f32)vminq_f32(a, b))
#define sfv_maximum_f32(a, b) ((sfv_f32)vmaxq_f32(a, b))
#define sfv_where_f32(mask, a, b) ((sfv_f32)vbslq_f32((uint32x4_t)(mask), a, b))

/* ---- Changes of width, which bfloat16 and masks are made of ---- */

#define sfv_u16_from_u32(a) ((sfv_u16)vmovn_u32(a))
#define sfv_u32_from_u16(a) ((sfv_u32)vmovl_u16(a))
#define sfv_i32_from_i16(a) ((sfv_i32)vmovl_s16(a))
#define sfv_where_u16(mask, a, b) ((sfv_u16)vbsl_u16(vmovn_u32((uint32x4_t)(mask)), a, b))

#endif
