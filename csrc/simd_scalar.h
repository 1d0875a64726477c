/* The lane primitives in portable C, one lane at a time: sf_<op>_<type>.
 *
 * This is the whole "scalar" target, and every other target uses it for values that have a single
 * lane. Half is carried as its bits. Nothing here has undefined behaviour for any operand, except
 * that a float converted to an integer must fit.
 *
 * Compile with -ffp-contract=off, and run in the default floating-point mode. */
#ifndef SIMDFRAG_SCALAR_H
#define SIMDFRAG_SCALAR_H

#ifndef SF_INLINE
#include <math.h>
#include <stdint.h>
#include <string.h>
#if defined(__GNUC__)
#define SF_INLINE static inline __attribute__((always_inline, unused))
#else
#define SF_INLINE static inline
#endif
#endif

#include "compilers.h"

typedef uint8_t sf_b; /* 0 or 1 */
typedef int8_t sf_i8;
typedef int16_t sf_i16;
typedef int32_t sf_i32;
typedef int64_t sf_i64;
typedef uint8_t sf_u8;
typedef uint16_t sf_u16;
typedef uint32_t sf_u32;
typedef uint64_t sf_u64;
typedef float sf_f32;
typedef double sf_f64;

#define SF_JOIN_(prefix, name) prefix##_##name
#define SF_JOIN(prefix, name) SF_JOIN_(prefix, name)

/* Lists to define a family of primitives from. An integer comes with its unsigned twin. */
#define SF_EACH_SIGNED(F) F(i8, u8) F(i16, u16) F(i32, u32) F(i64, u64)
#define SF_EACH_UNSIGNED(F) F(u8, u8) F(u16, u16) F(u32, u32) F(u64, u64)
#define SF_EACH_FLOAT(F) F(f32, u32) F(f64, u64)
#define SF_EACH_INTEGER(F) SF_EACH_SIGNED(F) SF_EACH_UNSIGNED(F)
#define SF_EACH_NUMBER(F) SF_EACH_INTEGER(F) SF_EACH_FLOAT(F)
#define SF_EACH_SOURCE(F, T) \
    F(T, i8) F(T, i16) F(T, i32) F(T, i64) F(T, u8) F(T, u16) F(T, u32) F(T, u64) \
    F(T, f32) F(T, f64)

#define SF_UNARY(op, T, value) SF_INLINE sf_##T sf_##op##_##T(sf_##T a) { return (sf_##T)(value); }
#define SF_BINARY(op, T, value) \
    SF_INLINE sf_##T sf_##op##_##T(sf_##T a, sf_##T b) { return (sf_##T)(value); }

#define SF_COMPARE(op, T, value) \
    SF_INLINE sf_b sf_##op##_##T(sf_##T a, sf_##T b) { \
        SF_HIDE(sf_##T, a, a) \
        SF_HIDE(sf_##T, b, b) \
        return value; \
    }

/* ---- Every type ---- */

#define SF_CONVERT(T, S) SF_INLINE sf_##T sf_##T##_from_##S(sf_##S a) { return (sf_##T)a; }
#define SF_NUMBER(T, U) \
    SF_INLINE sf_##T sf_load_##T(const void *p) { sf_##T a; memcpy(&a, p, sizeof a); return a; } \
    SF_INLINE void sf_store_##T(void *p, sf_##T a) { memcpy(p, &a, sizeof a); } \
    SF_INLINE sf_##U sf_bits_##T(sf_##T a) { return sf_load_##U(&a); } \
    SF_INLINE sf_##T sf_view_##T(sf_##U a) { return sf_load_##T(&a); } \
    SF_INLINE sf_##T sf_where_##T(sf_b mask, sf_##T a, sf_##T b) { return mask ? a : b; } \
    SF_COMPARE(equal, T, a == b) \
    SF_COMPARE(less, T, a < b) \
    SF_COMPARE(less_equal, T, a <= b) \
    SF_EACH_SOURCE(SF_CONVERT, T)
SF_EACH_UNSIGNED(SF_NUMBER)
SF_EACH_SIGNED(SF_NUMBER)
SF_EACH_FLOAT(SF_NUMBER)

SF_INLINE sf_u8 sf_lookup_u8(const sf_u8 *table, sf_u8 a) { return table[a]; }
SF_INLINE sf_u16 sf_lookup_u16(const sf_u16 *table, sf_u16 a) { return table[a]; }

/* ---- Bool ---- */

SF_INLINE sf_b sf_load_b(const void *p) { return sf_load_u8(p) != 0; }
SF_INLINE void sf_store_b(void *p, sf_b a) { sf_store_u8(p, a); }
SF_INLINE sf_b sf_where_b(sf_b mask, sf_b a, sf_b b) { return mask ? a : b; }
SF_UNARY(invert, b, !a)
SF_BINARY(bitwise_and, b, a & b)
SF_BINARY(bitwise_or, b, a | b)
SF_BINARY(bitwise_xor, b, a ^ b)

/* ---- Integers. Arithmetic is unsigned, which wraps; adding 0u keeps short types from int. ---- */

#define SF_WIDTH(T) (8 * sizeof(sf_##T))
#define SF_INTEGER(T, U) \
    SF_BINARY(add, T, (0u + (sf_##U)a) + (sf_##U)b) \
    SF_BINARY(subtract, T, (0u + (sf_##U)a) - (sf_##U)b) \
    SF_BINARY(multiply, T, (0u + (sf_##U)a) * (sf_##U)b) \
    SF_BINARY(minimum, T, a < b ? a : b) \
    SF_BINARY(maximum, T, a > b ? a : b) \
    SF_UNARY(invert, T, ~a) \
    SF_BINARY(bitwise_and, T, a & b) \
    SF_BINARY(bitwise_or, T, a | b) \
    SF_BINARY(bitwise_xor, T, a ^ b) \
    SF_BINARY(left_shift, T, (sf_##U)b < SF_WIDTH(T) ? (0u + (sf_##U)a) << b : 0)
SF_EACH_INTEGER(SF_INTEGER)

#define SF_UNSIGNED(T, U) \
    SF_BINARY(right_shift, T, b < SF_WIDTH(T) ? a >> b : 0) \
    SF_BINARY(floor_divide, T, b ? a / b : 0) \
    SF_BINARY(remainder, T, b ? a % b : 0) \
    SF_INLINE sf_##T sf_pow_##T(sf_##T a, sf_##T b) { \
        sf_##T product = 1; \
        for (; b; b >>= 1, a = sf_multiply_##T(a, a)) \
            if (b & 1) product = sf_multiply_##T(product, a); \
        return product; \
    }
SF_EACH_UNSIGNED(SF_UNSIGNED)

/* Dividing the most negative value by -1 traps, so -1 is handled apart. */
#define SF_SIGNED(T, U) \
    SF_BINARY(right_shift, T, a >> ((sf_##U)b < SF_WIDTH(T) ? (int)b : (int)SF_WIDTH(T) - 1)) \
    SF_BINARY(floor_divide, T, \
              b == 0 || b == -1 ? sf_multiply_##T(a, b) : a / b - (a % b != 0 && (a ^ b) < 0)) \
    SF_BINARY(remainder, T, \
              b == 0 || b == -1 ? 0 : a % b + (a % b != 0 && (a ^ b) < 0 ? b : 0)) \
    SF_BINARY(pow, T, \
              b >= 0 || a == 1 || a == -1 ? sf_pow_##U((sf_##U)a, (sf_##U)b) : 0)
SF_EACH_SIGNED(SF_SIGNED)

/* ---- float32 and float64 ---- */

/* Where neither operand is below the other they are equal or one is NaN. OR of their bits then
 * gives -0 for two zeros and NaN for a NaN. */
#define SF_FLOAT(T, f) \
    SF_BINARY(add, T, a + b) \
    SF_BINARY(subtract, T, a - b) \
    SF_BINARY(multiply, T, a * b) \
    SF_BINARY(divide, T, a / b) \
    SF_INLINE sf_##T sf_mac_##T(sf_##T a, sf_##T b, sf_##T c) { return fma##f(a, b, c); } \
    SF_UNARY(sqrt, T, sqrt##f(a)) \
    SF_UNARY(ceil, T, ceil##f(a)) \
    SF_UNARY(floor, T, floor##f(a)) \
    SF_UNARY(trunc, T, trunc##f(a)) \
    SF_UNARY(rint, T, rint##f(a)) \
    SF_BINARY(at_least, T, sf_less_##T(a, b) ? b : a) \
    SF_BINARY(at_most, T, sf_less_##T(b, a) ? b : a) \
    SF_BINARY(minimum, T, a < b ? a : b < a ? b : sf_view_##T(sf_bits_##T(a) | sf_bits_##T(b))) \
    SF_BINARY(maximum, T, -sf_minimum_##T(-a, -b))
SF_FLOAT(f32, f)
SF_FLOAT(f64, )

/* The platform's libm: the only primitives whose bits may differ between targets. */
#define SF_EACH_LIBM(F) \
    F(exp) F(exp2) F(expm1) F(log) F(log2) F(log1p) F(sin) F(cos) F(tan) F(tanh) F(erf) F(erfc)
#define SF_LIBM(op) SF_UNARY(op, f64, op(a))
SF_EACH_LIBM(SF_LIBM)
/* libm gives NaN for these if the other operand is a signalling NaN, and 1 for a quiet one. */
SF_BINARY(pow, f64, a == 1 || b == 0 ? 1 : pow(a, b))

/* ---- Half. A target with conversion instructions defines these two names first. ---- */

#ifndef sf_f32_from_f16
SF_INLINE sf_f32 sf_f32_from_f16(sf_u16 a) {
    const sf_u32 sign = (sf_u32)(a & 0x8000) << 16, rest = a & 0x7fffu;
    if (rest < 0x400) return sf_view_f32(sign | sf_bits_f32((sf_f32)rest / (1 << 24)));
    const sf_u32 rebias = rest < 0x7c00 ? 127 - 15 : 255 - 31;
    return sf_view_f32(sign | ((rest << 13) + (rebias << 23)));
}

SF_INLINE sf_u16 sf_f16_from_f32(sf_f32 a) {
    const sf_u32 sign = sf_bits_f32(a) >> 16 & 0x8000, rest = sf_bits_f32(a) & 0x7fffffff;
    if (rest >= 0x47800000) return (sf_u16)(sign | (rest > 0x7f800000 ? 0x7e00 : 0x7c00));
    /* Below 2^-14: the last place of 0.5 is 2^-24, so adding it rounds to a subnormal half. */
    if (rest < 0x38800000) return (sf_u16)(sign | sf_bits_f32(sf_view_f32(rest) + 0.5f));
    const sf_u32 rebiased = rest - ((127 - 15) << 23);
    return (sf_u16)(sign | (rebiased + 0xfff + (rebiased >> 13 & 1)) >> 13);
}
#endif

#ifndef sf_add_f16
#define SF_HALF_PREFIX sf
#include "simd_half.h"
#endif

#endif
