/* The lane primitives on SF_LANES lanes at once, sfv_<op>_<type>, in the vector extension of GCC
 * and Clang. Each means what its namesake in simd_scalar.h means.
 *
 * A target's header includes this one, then redefines as macros the names that it does better.
 * It owes sfv_f32_from_f16, sfv_f16_from_f32 and the half arithmetic. */
#ifndef SIMDFRAG_VECTOR_H
#define SIMDFRAG_VECTOR_H

#include "simd_scalar.h"

#define SFV_TYPE(T, U) typedef sf_##T sfv_##T __attribute__((vector_size(SF_LANES * sizeof(sf_##T))));
SF_EACH_NUMBER(SFV_TYPE)
typedef sfv_i32 sfv_b; /* 0 or -1, as a float32 comparison gives it */

/* A comparison's result, by the unsigned type of its width. Clang's own type for bytes is plain
 * char, which is unsigned on Arm and so would not widen to -1. */
#define SFV_TRUTH(T, U) typedef sfv_##T sfv_truth_##U;
SF_EACH_SIGNED(SFV_TRUTH)

/* Lane i of the result is lane `index i` of a and b laid end to end. */
#if defined(__clang__) || __GNUC__ >= 12
#define SFV_SHUFFLE(U, a, b, ...) __builtin_shufflevector(a, b, __VA_ARGS__)
#else
#define SFV_SHUFFLE(U, a, b, ...) __builtin_shuffle(a, b, (sfv_##U){__VA_ARGS__})
#endif

#if SF_LANES == 4
#define SFV_REPEAT(a) a, a, a, a
#define SFV_ZIP_LOW 0, 4, 1, 5
#define SFV_ZIP_HIGH 2, 6, 3, 7
#elif SF_LANES == 8
#define SFV_REPEAT(a) a, a, a, a, a, a, a, a
#define SFV_ZIP_LOW 0, 8, 1, 9, 2, 10, 3, 11
#define SFV_ZIP_HIGH 4, 12, 5, 13, 6, 14, 7, 15
#elif SF_LANES == 16
#define SFV_REPEAT(a) a, a, a, a, a, a, a, a, a, a, a, a, a, a, a, a
#define SFV_ZIP_LOW 0, 16, 1, 17, 2, 18, 3, 19, 4, 20, 5, 21, 6, 22, 7, 23
#define SFV_ZIP_HIGH 8, 24, 9, 25, 10, 26, 11, 27, 12, 28, 13, 29, 14, 30, 15, 31
#endif

#define SFV_UNROLLED _Pragma("GCC unroll 16")
#define SFV_BINARY(op, T, value) \
    SF_INLINE sfv_##T sfv_##op##_##T(sfv_##T a, sfv_##T b) { return (sfv_##T)(value); }
#define SFV_COMPARE(op, T, U, value) \
    SF_INLINE sfv_b sfv_##op##_##T(sfv_##T a, sfv_##T b) { \
        SF_HIDE(T, a, a[0]) \
        SF_HIDE(T, b, b[0]) \
        return __builtin_convertvector((sfv_truth_##U)(value), sfv_b); \
    }
#define SFV_BY_LANE(op, T, params, args) \
    SF_INLINE sfv_##T sfv_##op##_##T params { \
        sfv_##T result = {0}; \
        for (int i = 0; i < SF_LANES; i++) result[i] = sf_##op##_##T args; \
        return result; \
    }
#define SFV_BY_LANE1(op, T) SFV_BY_LANE(op, T, (sfv_##T a), (a[i]))
#define SFV_BY_LANE2(op, T) SFV_BY_LANE(op, T, (sfv_##T a, sfv_##T b), (a[i], b[i]))

/* ---- Every type ---- */

/* Transposes SF_LANES vectors in place: each round of zips rotates the bits of a lane's index. */
#define SFV_TRANSPOSE(T, U) \
    SF_INLINE void sfv_transpose_##T(sfv_##T *rows) { \
        SFV_UNROLLED for (int round = 1; round < SF_LANES; round *= 2) { \
            sfv_##T next[SF_LANES]; \
            SFV_UNROLLED for (int i = 0; i < SF_LANES / 2; i++) { \
                const sfv_##T a = rows[i], b = rows[i + SF_LANES / 2]; \
                next[2 * i] = SFV_SHUFFLE(U, a, b, SFV_ZIP_LOW); \
                next[2 * i + 1] = SFV_SHUFFLE(U, a, b, SFV_ZIP_HIGH); \
            } \
            SFV_UNROLLED for (int i = 0; i < SF_LANES; i++) rows[i] = next[i]; \
        } \
    }

/* GCC 12 crashes if it loads a vector, widens it to 64-bit lanes, and then reads one lane's bits as
 * another kind of number, as a store of one lane does. So an empty asm hides the load from it. */
#if defined(__clang__)
#define SFV_HIDE_LOAD(a)
#elif defined(__aarch64__)
#define SFV_HIDE_LOAD(a) __asm__("" : "+w"(a))
#else
#define SFV_HIDE_LOAD(a) __asm__("" : "+v"(a))
#endif
#define SFV_CONVERTED(T, a) ({ \
    if (sizeof(sf_##T) == 8 && sizeof a[0] == 4) { SFV_HIDE_LOAD(a); } \
    __builtin_convertvector(a, sfv_##T); \
})

#define SFV_CONVERT(T, S) \
    SF_INLINE sfv_##T sfv_##T##_from_##S(sfv_##S a) { return SFV_CONVERTED(T, a); }
#define SFV_NUMBER(T, U) \
    typedef sfv_##T sfv_unaligned_##T __attribute__((aligned(1), may_alias)); \
    SF_INLINE sfv_##T sfv_load_##T(const void *p) { return *(const sfv_unaligned_##T *)p; } \
    SF_INLINE void sfv_store_##T(void *p, sfv_##T a) { *(sfv_unaligned_##T *)p = a; } \
    SF_INLINE sfv_##T sfv_load_part_##T(const void *p, int lanes) { \
        sfv_##T a = {0}; \
        memcpy(&a, p, lanes * sizeof(sf_##T)); \
        return a; \
    } \
    SF_INLINE void sfv_store_part_##T(void *p, sfv_##T a, int lanes) { \
        memcpy(p, &a, lanes * sizeof(sf_##T)); \
    } \
    SF_INLINE sfv_##T sfv_splat_##T(sf_##T a) { return (sfv_##T){SFV_REPEAT(a)}; } \
    SF_INLINE sf_##T sfv_lane_##T(sfv_##T a, int i) { return a[i]; } \
    SF_INLINE sfv_##U sfv_bits_##T(sfv_##T a) { return (sfv_##U)a; } \
    SF_INLINE sfv_##T sfv_view_##T(sfv_##U a) { return (sfv_##T)a; } \
    SF_INLINE sfv_##T sfv_where_##T(sfv_b mask, sfv_##T a, sfv_##T b) { \
        const sfv_##U bits = SFV_CONVERTED(U, mask); \
        return (sfv_##T)(((sfv_##U)a & bits) | ((sfv_##U)b & ~bits)); \
    } \
    SFV_COMPARE(equal, T, U, a == b) \
    SFV_COMPARE(less, T, U, a < b) \
    SFV_COMPARE(less_equal, T, U, a <= b) \
    SFV_TRANSPOSE(T, U) \
    SF_EACH_SOURCE(SFV_CONVERT, T)
SF_EACH_NUMBER(SFV_NUMBER)

SFV_BY_LANE(lookup, u8, (const sf_u8 *table, sfv_u8 a), (table, a[i]))
SFV_BY_LANE(lookup, u16, (const sf_u16 *table, sfv_u16 a), (table, a[i]))

/* ---- Bool: a byte in memory, a mask in a register ---- */

SF_INLINE sfv_b sfv_mask_of(sfv_u8 bytes) { return sfv_less_u8((sfv_u8){0}, bytes); }
SF_INLINE sfv_u8 sfv_bytes_of(sfv_b mask) { return __builtin_convertvector(mask, sfv_u8) & 1; }
#define sfv_load_b(p) sfv_mask_of(sfv_load_u8(p))
#define sfv_store_b(p, a) sfv_store_u8(p, sfv_bytes_of(a))
#define sfv_load_part_b(p, lanes) sfv_mask_of(sfv_load_part_u8(p, lanes))
#define sfv_store_part_b(p, a, lanes) sfv_store_part_u8(p, sfv_bytes_of(a), lanes)
SF_INLINE sfv_b sfv_splat_b(sf_b a) { return sfv_splat_i32(-(sf_i32)a); }
SF_INLINE sf_b sfv_lane_b(sfv_b a, int i) { return a[i] & 1; }
#define sfv_transpose_b sfv_transpose_i32
#define sfv_where_b sfv_where_i32
#define sfv_invert_b sfv_invert_i32
#define sfv_bitwise_and_b sfv_bitwise_and_i32
#define sfv_bitwise_or_b sfv_bitwise_or_i32
#define sfv_bitwise_xor_b sfv_bitwise_xor_i32

/* ---- Integers. With a constant count, the masks around a shift fold away. ---- */

#define SFV_LAST_BIT(T) ((sf_##T)(SF_WIDTH(T) - 1))
#define SFV_IN_WIDTH(T, U, count) ((sfv_##T)((sfv_##U)(count) <= SFV_LAST_BIT(U)))
#define SFV_PICK(T, mask, a, b) (((a) & (sfv_##T)(mask)) | ((b) & ~(sfv_##T)(mask)))
#define SFV_INTEGER(T, U) \
    SFV_BINARY(add, T, (sfv_##U)a + (sfv_##U)b) \
    SFV_BINARY(subtract, T, (sfv_##U)a - (sfv_##U)b) \
    SFV_BINARY(multiply, T, (sfv_##U)a * (sfv_##U)b) \
    SFV_BINARY(minimum, T, SFV_PICK(T, a < b, a, b)) \
    SFV_BINARY(maximum, T, SFV_PICK(T, a > b, a, b)) \
    SF_INLINE sfv_##T sfv_invert_##T(sfv_##T a) { return ~a; } \
    SFV_BINARY(bitwise_and, T, a & b) \
    SFV_BINARY(bitwise_or, T, a | b) \
    SFV_BINARY(bitwise_xor, T, a ^ b) \
    SFV_BINARY(left_shift, T, \
               ((sfv_##U)a << ((sfv_##U)b & SFV_LAST_BIT(U))) & SFV_IN_WIDTH(U, U, b)) \
    SFV_BY_LANE2(floor_divide, T) \
    SFV_BY_LANE2(remainder, T) \
    SFV_BY_LANE2(pow, T)
SF_EACH_INTEGER(SFV_INTEGER)

#define SFV_UNSIGNED(T, U) \
    SFV_BINARY(right_shift, T, (a >> (b & SFV_LAST_BIT(T))) & SFV_IN_WIDTH(T, U, b))
#define SFV_SIGNED(T, U) \
    SFV_BINARY(right_shift, T, a >> ((b | ~SFV_IN_WIDTH(T, U, b)) & SFV_LAST_BIT(T)))
SF_EACH_UNSIGNED(SFV_UNSIGNED)
SF_EACH_SIGNED(SFV_SIGNED)

/* ---- float32 and float64 ---- */

#define SFV_FLOAT(T, U) \
    SFV_BINARY(add, T, a + b) \
    SFV_BINARY(subtract, T, a - b) \
    SFV_BINARY(multiply, T, a * b) \
    SFV_BINARY(divide, T, a / b) \
    SFV_BY_LANE(mac, T, (sfv_##T a, sfv_##T b, sfv_##T c), (a[i], b[i], c[i])) \
    SFV_BY_LANE1(sqrt, T) \
    SFV_BY_LANE1(ceil, T) \
    SFV_BY_LANE1(floor, T) \
    SFV_BY_LANE1(trunc, T) \
    SFV_BY_LANE1(rint, T) \
    SFV_BINARY(at_least, T, sfv_where_##T(sfv_less_##T(a, b), b, a)) \
    SFV_BINARY(at_most, T, sfv_where_##T(sfv_less_##T(b, a), b, a)) \
    SFV_BINARY(minimum, T, ((sfv_##U)a & ~(sfv_##U)(b < a)) | ((sfv_##U)b & ~(sfv_##U)(a < b))) \
    SFV_BINARY(maximum, T, -sfv_minimum_##T(-a, -b))
SF_EACH_FLOAT(SFV_FLOAT)

#define SFV_LIBM(op) SFV_BY_LANE1(op, f64)
SF_EACH_LIBM(SFV_LIBM)
SFV_BY_LANE2(pow, f64)

#endif
