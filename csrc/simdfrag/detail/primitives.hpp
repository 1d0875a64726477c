// The lane primitives that the compiler's flags allow, as the structs One, Narrow and Wide.
//
// They are read into a namespace, with their macros put aside before and after. So they never meet
// the copy in simd_sm60.cu or in an exported header, and each of nvcc's passes can take its own.
#ifndef SIMDFRAG_DETAIL_PRIMITIVES_HPP
#define SIMDFRAG_DETAIL_PRIMITIVES_HPP

#include "config.hpp"

#ifdef __CUDACC_RTC__
#include "../../simd_sm60.cu" // NVRTC cannot put macros aside, but needs only this one copy
#else
#pragma GCC system_header // the primitives are GNU C, which a caller's -Wpedantic would reject
#include <math.h>
#include <stdint.h>
#include <string.h>

#include "push_macros.hpp"
#endif

// GCC 12 warns of the undefined vectors inside its own AVX-512 intrinsics.
#if defined(__AVX512F__) && !defined(__clang__) && !defined(__CUDA_ARCH__)
#define SF_QUIETED
#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Wuninitialized"
#pragma GCC diagnostic ignored "-Wmaybe-uninitialized"
#endif

// System headers come first, so that they stay outside the namespace.
#if defined(__CUDA_ARCH__)
#define SF_HEADER "../../simd_sm60.cu"
#elif defined(__x86_64__) && defined(__AVX2__) && defined(__F16C__) && defined(__FMA__)
#include "../../simd_x86.h"
#if defined(__AVX512F__) && defined(__AVX512BW__) && defined(__AVX512DQ__) && defined(__AVX512VL__)
#define SF_HEADER "../../simd_avx512.h"
#else
#define SF_HEADER "../../simd_avx2.h"
#endif
#elif defined(__aarch64__) && defined(__ARM_FEATURE_FP16_VECTOR_ARITHMETIC)
#include <arm_fp16.h>
#include <arm_neon.h>
#define SF_HEADER "../../simd_neon.h"
#else
#define SF_HEADER "../../simd_scalar.h"
#endif

namespace simdfrag::detail::primitives {

#include SF_HEADER
#if !defined(__CUDA_ARCH__) || __CUDA_ARCH__ < 800
#include "../../simd_bfloat.h"
#endif

// ---- Values pass through `opaque`, so that no multiply fuses with an add, even the caller's ----

#if defined(__CUDA_ARCH__)
#define sf_add_f32 __fadd_rn
#define sf_subtract_f32 __fsub_rn
// No macro tells of nvcc's fast math, so the optimiser is asked and the assembler refuses.
extern "C" __device__ int __nvvm_reflect(const char *);
template <class T> SF_INLINE T opaque(T a) {
    if (__nvvm_reflect("__CUDA_FTZ")) asm volatile("simdfrag_forbids_use_fast_math_and_ftz;");
    return a;
}
#else
template <class T> SF_INLINE T opaque(T a) {
#if defined(__x86_64__)
    if constexpr (!same<T, sf_u16>) __asm__("" : "+v"(a));
#elif defined(__aarch64__)
    if constexpr (sizeof a == 32) __asm__("" : "+w"(a.low), "+w"(a.high));
    else if constexpr (sizeof a == 2) __asm__("" : "+r"(a));
    else __asm__("" : "+w"(a));
#else
    __asm__("" : "+m"(a));
#endif
    return a;
}
#endif

// ---- bfloat16 where it is not native. As for half, rounding to float32 first is harmless. ----

#define SF_BF16_CASTS(P) \
    SF_INLINE P##_f32 P##_f32_from_bf16(P##_u16 a) { \
        return P##_view_f32(P##_left_shift_u32(P##_u32_from_u16(a), P##_splat_u32(16))); \
    } \
    SF_INLINE P##_u16 P##_bf16_from_f32(P##_f32 a) { \
        const P##_u32 bits = P##_bits_f32(a), shift = P##_splat_u32(16); \
        const P##_u32 odd = P##_bitwise_and_u32(P##_right_shift_u32(bits, shift), P##_splat_u32(1)); \
        const P##_u32 sum = P##_add_u32(P##_add_u32(bits, odd), P##_splat_u32(0x7fff)); \
        const P##_u32 kept = P##_where_u32(P##_equal_f32(a, a), sum, P##_splat_u32(0x7fc00000)); \
        return P##_u16_from_u32(P##_right_shift_u32(kept, shift)); \
    }
#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 800
#define SF_BF16_OP(P, op)
#else
#define SF_BF16_OP(P, op) \
    SF_INLINE P##_u16 P##_##op##_bf16(P##_u16 a, P##_u16 b) { \
        return P##_bf16_from_f32(P##_##op##_f32(P##_f32_from_bf16(a), P##_f32_from_bf16(b))); \
    }
#endif
#define SF_BF16(P) SF_BF16_CASTS(P) SF_BF16_OP(P, add) SF_BF16_OP(P, subtract) SF_BF16_OP(P, multiply)

#define sf_splat_u32(a) ((sf_u32)(a))
SF_BF16(sf)

#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ < 800
// A GPU's NaN has low bits, which simd_bfloat.h would round into its sign.
#define sf_mac_bf16(a, b, c) \
    sf_bf16_from_f32(sf_sticky_mac_f32(SF_FROM_BF16(sf, a), SF_FROM_BF16(sf, b), SF_FROM_BF16(sf, c)))
SFV_3(u16, mac_bf16, u16)
#endif

// ---- A struct for each width, whose functions are overloaded on a format and an operation ----

struct F16 {};
struct BF16 {};
struct F32 {};
struct Add {};
struct Subtract {};
struct Multiply {};
struct Mac {};

#define SF_FORMAT(P, Format, name, R) \
    static SIMDFRAG_INLINE R zero(Format) { return R{}; } \
    static SIMDFRAG_INLINE R run(Format, Add, R a, R b) { return P##_add_##name(opaque(a), opaque(b)); } \
    static SIMDFRAG_INLINE R run(Format, Subtract, R a, R b) { \
        return P##_subtract_##name(opaque(a), opaque(b)); \
    } \
    static SIMDFRAG_INLINE R run(Format, Multiply, R a, R b) { return opaque<R>(P##_multiply_##name(a, b)); } \
    static SIMDFRAG_INLINE R run(Format, Mac, R a, R b, R c) { return opaque<R>(P##_mac_##name(a, b, c)); }
#define SF_WIDTH_STRUCT(Name, P) \
    struct Name { \
        static constexpr int lanes = sizeof(P##_u16) / sizeof(sf_u16); \
        SF_FORMAT(P, F16, f16, P##_u16) \
        SF_FORMAT(P, BF16, bf16, P##_u16) \
        SF_FORMAT(P, F32, f32, P##_f32) \
    };

SF_WIDTH_STRUCT(One, sf)
#if defined(SIMDFRAG_AVX512_H) || defined(SIMDFRAG_NEON_H)
SF_BF16(sfv)
SF_BF16(sfw)
SF_WIDTH_STRUCT(Narrow, sfv)
SF_WIDTH_STRUCT(Wide, sfw)
#elif defined(SIMDFRAG_AVX2_H) || defined(SIMDFRAG_SM60_CU)
SF_BF16(sfv)
SF_WIDTH_STRUCT(Narrow, sfv)
using Wide = Narrow;
#else
using Narrow = One;
using Wide = One;
#endif

// A GPU has no arithmetic on pairs of floats.
#ifdef __CUDA_ARCH__
template <class Format> constexpr bool has_vectors = !same<Format, F32>;
#else
template <class Format> constexpr bool has_vectors = true;
#endif

static SIMDFRAG_INLINE float widen(F16, sf_u16 a) { return sf_f32_from_f16(a); }
static SIMDFRAG_INLINE float widen(BF16, sf_u16 a) { return sf_f32_from_bf16(a); }
static SIMDFRAG_INLINE sf_u16 narrow(F16, float a) { return sf_f16_from_f32(a); }
static SIMDFRAG_INLINE sf_u16 narrow(BF16, float a) { return sf_bf16_from_f32(a); }

// Rounding to odd keeps a value off every tie of a narrower type, so it is in effect rounded once.
static SIMDFRAG_INLINE float to_odd(double a) {
    const float nearest = opaque((float)a);
    const double excess = fabs((double)nearest) - fabs(a); // NaN unless `a` is finite
    const sf_u32 too_large = excess > 0, too_small = excess < 0;
    return sf_view_f32((sf_bits_f32(nearest) - too_large) | too_large | too_small);
}

template <class Integer> static SIMDFRAG_INLINE double integer_to_odd(Integer a) {
    if constexpr (sizeof a > 4)
        if (fabs((double)a) >= 0x1p53 && a & 0x7ff) a = (a & ~(Integer)0x7ff) | 0x800;
    return (double)a;
}

} // namespace simdfrag::detail::primitives

#ifdef SF_QUIETED
#pragma GCC diagnostic pop
#endif

#ifdef __CUDACC_RTC__
#undef sf_add_f32
#undef sf_subtract_f32
#undef sf_splat_u32
#undef sf_mac_bf16
#else
#include "pop_macros.hpp"
#endif

#endif
