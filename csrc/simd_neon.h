/* The "neon" target, with the half arithmetic of ARMv8.2. Its sfw primitives have eight lanes, which
 * is one register of halves or two of float32. A value of up to four columns uses the sfv ones. */
#ifndef SIMDFRAG_NEON_H
#define SIMDFRAG_NEON_H

#include <arm_fp16.h>
#include <arm_neon.h>

typedef union {
    uint16_t bits;
    float16_t value;
} neon_half;

#define NEON_HALF(a) (((neon_half){.bits = (a)}).value)
#define NEON_BITS(a) (((neon_half){.value = (a)}).bits)

/* These names tell simd_scalar.h to leave half to this file. */
#define sf_f32_from_f16(a) ((float)NEON_HALF(a))
#define sf_f16_from_f32(a) NEON_BITS((float16_t)(a))
#define sf_add_f16 sf_add_f16

#define SF_LANES 4
#define SF_VECTOR_PREFIX sfv
#include "simd_vector.h"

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
#define sfv_pairs_u32(low, high) ((sfv_u32)vcombine_u16(low, high))
#define sfv_where_u16(mask, a, b) ((sfv_u16)vbsl_u16(vmovn_u32((uint32x4_t)(mask)), a, b))

#include "simd_neon_wide.h"

/* ---- Half, on one lane, four and eight. targets.py lists the ops that only this target has. ---- */

#define NEON_4H(a) ((float16x4_t)(a))
#define NEON_8H(a) ((float16x8_t)(a))

#define sfv_f32_from_f16(a) ((sfv_f32)vcvt_f32_f16(NEON_4H(a)))
#define sfv_f16_from_f32(a) ((sfv_u16)vcvt_f16_f32(a))
SF_INLINE sfw_f32 sfw_f32_from_f16(sfw_u16 a) {
    return (sfw_f32){vcvt_f32_f16(vget_low_f16(NEON_8H(a))), vcvt_high_f32_f16(NEON_8H(a))};
}
SF_INLINE sfw_u16 sfw_f16_from_f32(sfw_f32 a) {
    return (sfw_u16)vcvt_high_f16_f32(vcvt_f16_f32(a.low), a.high);
}

/* PARAMS and ARGS are given a type, and a conversion to the intrinsic's type. */
#define NEON_HALF_OP(op, intrinsic, PARAMS, ARGS) \
    NEON_HALF_VECTORS(op, intrinsic, PARAMS, ARGS) \
    SF_INLINE sf_u16 sf_##op##_f16(PARAMS(sf_u16)) { \
        return NEON_BITS(NEON_CALL(intrinsic##h_f16, ARGS(NEON_HALF))); \
    }
#define NEON_HALF_VECTORS(op, intrinsic, PARAMS, ARGS) \
    SF_INLINE sfv_u16 sfv_##op##_f16(PARAMS(sfv_u16)) { \
        return (sfv_u16)NEON_CALL(intrinsic##_f16, ARGS(NEON_4H)); \
    } \
    SF_INLINE sfw_u16 sfw_##op##_f16(PARAMS(sfw_u16)) { \
        return (sfw_u16)NEON_CALL(intrinsic##q_f16, ARGS(NEON_8H)); \
    }
#define NEON_HALF_UNARY(op, intrinsic) NEON_HALF_OP(op, intrinsic, NEON_PARAMS1, NEON_ARGS1)
#define NEON_HALF_BINARY(op, intrinsic) NEON_HALF_OP(op, intrinsic, NEON_PARAMS2, NEON_ARGS2)
#define NEON_ADDEND_FIRST(F) F(c), F(a), F(b)
NEON_HALF_OP(mac, vfma, NEON_PARAMS3, NEON_ADDEND_FIRST)
NEON_HALF_BINARY(add, vadd)
NEON_HALF_BINARY(subtract, vsub)
NEON_HALF_BINARY(multiply, vmul)
NEON_HALF_BINARY(divide, vdiv)
NEON_HALF_UNARY(sqrt, vsqrt)
NEON_HALF_UNARY(ceil, vrndp)
NEON_HALF_UNARY(floor, vrndm)
NEON_HALF_UNARY(trunc, vrnd)
NEON_HALF_UNARY(rint, vrndn)

/* One lane goes through a vector, since GCC 12's vminh_f16 and vmaxh_f16 drop a NaN. */
#define NEON_HALF_EXTREME(op, intrinsic) \
    NEON_HALF_VECTORS(op, intrinsic, NEON_PARAMS2, NEON_ARGS2) \
    SF_INLINE sf_u16 sf_##op##_f16(sf_u16 a, sf_u16 b) { \
        return sfv_##op##_f16(NEON_ARGS2(vdup_n_u16))[0]; \
    }
NEON_HALF_EXTREME(minimum, vmin)
NEON_HALF_EXTREME(maximum, vmax)

#define NEON_HALF_TEST(op, intrinsic) \
    SF_INLINE sf_b sf_##op##_f16(sf_u16 a, sf_u16 b) { \
        return sf_##op##_f32(sf_f32_from_f16(a), sf_f32_from_f16(b)); \
    } \
    SF_INLINE sfv_b sfv_##op##_f16(sfv_u16 a, sfv_u16 b) { \
        return sfv_i32_from_i16((sfv_i16)intrinsic##_f16(NEON_4H(a), NEON_4H(b))); \
    } \
    SF_INLINE sfw_b sfw_##op##_f16(sfw_u16 a, sfw_u16 b) { \
        return neon_mask_of((sfw_u16)intrinsic##q_f16(NEON_8H(a), NEON_8H(b))); \
    }
NEON_HALF_TEST(equal, vceq)
NEON_HALF_TEST(less, vclt)
NEON_HALF_TEST(less_equal, vcle)

/* ---- bfloat16. Only a float32 sum that is a tie of bfloat16 can round wrongly. ---- */

#include "simd_bfloat.h"

/* As sf_off_tie, on two lanes. It is positive if the exact sum is further from zero. */
SF_INLINE float64x2_t neon_excess(float64x2_t a, float64x2_t b, float64x2_t c, float64x2_t sum) {
    const float64x2_t product = a * b;
    return sum * vbslq_f64(vcagtq_f64(product, c), product - sum + c, c - sum + product);
}

#define NEON_LOW_F64(a) vcvt_f64_f32(vget_low_f32(a))
SF_INLINE sfv_f32 sfv_sticky_mac_f32(sfv_f32 a, sfv_f32 b, sfv_f32 c) {
    const sfv_f32 sum = sfv_mac_f32(a, b, c);
    const float64x2_t low = neon_excess(NEON_ARGS3(NEON_LOW_F64), NEON_LOW_F64(sum));
    const float64x2_t high = neon_excess(NEON_ARGS3(vcvt_high_f64_f32), vcvt_high_f64_f32(sum));
    /* Rounding to odd keeps the sign of what is too small for float32. */
    const sfv_f32 side = vcvtx_high_f32_f64(vcvtx_f32_f64(low), high);
    const sfv_i32 is_tie = (sfv_u32)sum << 16 == 0x80000000;
    return (sfv_f32)((sfv_i32)sum + (((side < 0) - (side > 0)) & is_tie));
}
SF_MAC_BF16(sfv)

static __attribute__((noinline, unused, const)) sfw_u16
neon_mac_with_ties(sfw_u16 a, sfw_u16 b, sfw_u16 c) {
    return vcombine_u16(sfv_mac_bf16(NEON_ARGS3(vget_low_u16)), sfv_mac_bf16(NEON_ARGS3(vget_high_u16)));
}

SF_INLINE sfw_f32 neon_f32_from_bf16(sfw_u16 a) {
    return (sfw_f32){(sfv_f32)vshll_n_u16(vget_low_u16(a), 16), (sfv_f32)vshll_high_n_u16(a, 16)};
}

SF_INLINE sfw_u16 sfw_mac_bf16(sfw_u16 a, sfw_u16 b, sfw_u16 c) {
    const sfw_u32 sum = sfw_bits_f32(sfw_mac_f32(NEON_ARGS3(neon_f32_from_bf16)));
    const int has_tie = vminvq_s16(sfw_i16_from_u32(sum)) == INT16_MIN; /* low bits of 0x8000 */
    if (__builtin_expect(has_tie, 0)) return neon_mac_with_ties(a, b, c);
    /* With no tie, rounding half up is rounding to nearest. A NaN here has no low bits. */
    return vrshrn_high_n_u32(vrshrn_n_u32(sum.low, 16), sum.high, 16);
}

#endif
