/* The lane primitives on SF_LANES lanes at once, <prefix>_<op>_<type>, in the vector extension of
 * GCC and Clang. Each means what its namesake in simd_scalar.h means.
 *
 * A target's header includes this one for each width that it has, with SF_VECTOR_PREFIX set to sfv,
 * and to sfw for a second width of twice the lanes. It then redefines as macros the names that it
 * does better. It owes f32_from_f16, f16_from_f32 and the half arithmetic. */
#include "simd_scalar.h"

#define V(name) SF_JOIN(SF_VECTOR_PREFIX, name)

#define SFV_TYPE(T, U) typedef sf_##T V(T) __attribute__((vector_size(SF_LANES * sizeof(sf_##T))));
SF_EACH_NUMBER(SFV_TYPE)

#define SFV_SHUFFLE SFV_BUILTIN_SHUFFLE
#define SFV_WIDEN(T, a) SFV_BUILTIN_WIDEN(sfv_##T, sfw_##T, a)
#define SFV_NARROW(T, a) SFV_BUILTIN_NARROW(sfv_##T, sfw_##T, a)

#define SFV_REPEAT_4(a) a, a, a, a
#define SFV_REPEAT_8(a) a, a, a, a, a, a, a, a
#define SFV_REPEAT_16(a) a, a, a, a, a, a, a, a, a, a, a, a, a, a, a, a
#define SFV_ZIP_LOW_4 0, 4, 1, 5
#define SFV_ZIP_HIGH_4 2, 6, 3, 7
#define SFV_ZIP_LOW_8 0, 8, 1, 9, 2, 10, 3, 11
#define SFV_ZIP_HIGH_8 4, 12, 5, 13, 6, 14, 7, 15
#define SFV_ZIP_LOW_16 0, 16, 1, 17, 2, 18, 3, 19, 4, 20, 5, 21, 6, 22, 7, 23
#define SFV_ZIP_HIGH_16 8, 24, 9, 25, 10, 26, 11, 27, 12, 28, 13, 29, 14, 30, 15, 31
#define SFV_REPEAT(a) SF_JOIN(SFV_REPEAT, SF_LANES)(a)
#define SFV_ZIP_LOW SF_JOIN(SFV_ZIP_LOW, SF_LANES)
#define SFV_ZIP_HIGH SF_JOIN(SFV_ZIP_HIGH, SF_LANES)

#define SFV_UNROLLED _Pragma("GCC unroll 16")
#define SFV_BINARY(op, T, value) \
    SF_INLINE V(T) V(op##_##T)(V(T) a, V(T) b) { return (V(T))(value); }
#define SFV_BY_LANE(op, T, params, args) \
    SF_INLINE V(T) V(op##_##T) params { \
        V(T) result = {0}; \
        for (int i = 0; i < SF_LANES; i++) result[i] = sf_##op##_##T args; \
        return result; \
    }
#define SFV_BY_LANE1(op, T) SFV_BY_LANE(op, T, (V(T) a), (a[i]))
#define SFV_BY_LANE2(op, T) SFV_BY_LANE(op, T, (V(T) a, V(T) b), (a[i], b[i]))

/* ---- Every type ---- */

/* Transposes SF_LANES vectors in place: each round of zips rotates the bits of a lane's index. */
#define SFV_TRANSPOSE(T, U) \
    SF_INLINE void V(transpose_##T)(V(T) *rows) { \
        SFV_UNROLLED for (int round = 1; round < SF_LANES; round *= 2) { \
            V(T) next[SF_LANES]; \
            SFV_UNROLLED for (int i = 0; i < SF_LANES / 2; i++) { \
                const V(T) a = rows[i], b = rows[i + SF_LANES / 2]; \
                next[2 * i] = SFV_SHUFFLE(V(U), a, b, SFV_ZIP_LOW); \
                next[2 * i + 1] = SFV_SHUFFLE(V(U), a, b, SFV_ZIP_HIGH); \
            } \
            SFV_UNROLLED for (int i = 0; i < SF_LANES; i++) rows[i] = next[i]; \
        } \
    }

#define SFV_CONVERTED(T, a) ({ \
    if (sizeof(sf_##T) == 8 && sizeof a[0] == 4) { SFV_HIDE_LOAD(a); } \
    __builtin_convertvector(a, V(T)); \
})

#define SFV_CONVERT(T, S) \
    SF_INLINE V(T) V(T##_from_##S)(V(S) a) { return SFV_CONVERTED(T, a); }
#define SFV_NUMBER(T, U) \
    typedef V(T) V(unaligned_##T) __attribute__((aligned(1), may_alias)); \
    SF_INLINE V(T) V(load_##T)(const void *p) { return *(const V(unaligned_##T) *)p; } \
    SF_INLINE void V(store_##T)(void *p, V(T) a) { *(V(unaligned_##T) *)p = a; } \
    SF_INLINE V(T) V(load_part_##T)(const void *p, int lanes) { \
        V(T) a = {0}; \
        memcpy(&a, p, lanes * sizeof(sf_##T)); \
        return a; \
    } \
    SF_INLINE void V(store_part_##T)(void *p, V(T) a, int lanes) { \
        memcpy(p, &a, lanes * sizeof(sf_##T)); \
    } \
    SF_INLINE V(T) V(splat_##T)(sf_##T a) { return (V(T)){SFV_REPEAT(a)}; } \
    SF_INLINE sf_##T V(lane_##T)(V(T) a, int i) { return a[i]; } \
    SF_INLINE V(U) V(bits_##T)(V(T) a) { return (V(U))a; } \
    SF_INLINE V(T) V(view_##T)(V(U) a) { return (V(T))a; } \
    SFV_TRANSPOSE(T, U)
#define SFV_CONVERSIONS(T, U) SF_EACH_SOURCE(SFV_CONVERT, T)
SF_EACH_NUMBER(SFV_NUMBER)
SF_EACH_NUMBER(SFV_CONVERSIONS)

SF_INLINE V(u32) V(pairs_u32)(V(u16) low, V(u16) high) {
    const union { V(u16) parts[2]; V(u32) whole; } both = {{low, high}};
    return both.whole;
}

#define SFV_LOOKUP(T) SFV_BY_LANE(lookup, T, (const sf_##T *table, V(T) a), (table, a[i]))
SFV_LOOKUP(u8)
SFV_LOOKUP(u16)

/* ---- Bool: a byte in memory, a mask in a register ---- */

/* A target with mask registers defines SF_OWN_MASKS and the type b, and owes these afterwards. */
#ifndef SF_OWN_MASKS
typedef V(i32) V(b); /* 0 or -1, as a float32 comparison gives it */
#endif
#define SFV_WHERE(T) SF_INLINE V(T) V(where_##T)(V(b) mask, V(T) a, V(T) b)
#define SFV_TEST(op, T) SF_INLINE V(b) V(op##_##T)(V(T) a, V(T) b)
#define SFV_MASKING(T, U) SFV_WHERE(T); SFV_TEST(equal, T); SFV_TEST(less, T); SFV_TEST(less_equal, T);
SF_EACH_NUMBER(SFV_MASKING)
SF_INLINE V(u32) V(words_of)(V(b) mask); /* 0 or -1: the form in which lanes are shuffled */
SF_INLINE V(b) V(mask_of_words)(V(u32) words);

#ifndef SF_OWN_MASKS
/* A comparison's result, by the unsigned type of its width. Clang's own type for bytes is plain
 * char, which is unsigned on Arm and so would not widen to -1. */
#define SFV_TRUTH(T, U) typedef V(T) V(truth_##U);
SF_EACH_SIGNED(SFV_TRUTH)

#define SFV_COMPARE(op, T, U, value) \
    SFV_TEST(op, T) { \
        SF_HIDE(sf_##T, a, a[0]) \
        SF_HIDE(sf_##T, b, b[0]) \
        return __builtin_convertvector((V(truth_##U))(value), V(b)); \
    }
#define SFV_MASKS(T, U) \
    SFV_WHERE(T) { \
        const V(U) bits = SFV_CONVERTED(U, mask); \
        return (V(T))(((V(U))a & bits) | ((V(U))b & ~bits)); \
    } \
    SFV_COMPARE(equal, T, U, a == b) \
    SFV_COMPARE(less, T, U, a < b) \
    SFV_COMPARE(less_equal, T, U, a <= b)
SF_EACH_NUMBER(SFV_MASKS)
SF_INLINE V(u32) V(words_of)(V(b) mask) { return (V(u32))mask; }
SF_INLINE V(b) V(mask_of_words)(V(u32) words) { return (V(b))words; }
#endif

SF_INLINE V(b) V(mask_of)(V(u8) bytes) { return V(less_u8)((V(u8)){0}, bytes); }
SF_INLINE V(u8) V(bytes_of)(V(b) mask) { return V(where_u8)(mask, V(splat_u8)(1), (V(u8)){0}); }
SF_INLINE V(b) V(splat_b)(sf_b a) { return V(mask_of_words)(V(splat_u32)(-(sf_u32)a)); }
SF_INLINE sf_b V(lane_b)(V(b) a, int i) { return V(words_of)(a)[i] & 1; }
SF_INLINE V(b) V(where_b)(V(b) mask, V(b) a, V(b) b) { return (V(b))((a & mask) | (b & ~mask)); }
SF_INLINE V(b) V(invert_b)(V(b) a) { return (V(b))~a; }
SFV_BINARY(bitwise_and, b, a & b)
SFV_BINARY(bitwise_or, b, a | b)
SFV_BINARY(bitwise_xor, b, a ^ b)
SF_INLINE V(b) V(load_b)(const void *p) { return V(mask_of)(V(load_u8)(p)); }
SF_INLINE void V(store_b)(void *p, V(b) a) { V(store_u8)(p, V(bytes_of)(a)); }
SF_INLINE V(b) V(load_part_b)(const void *p, int n) { return V(mask_of)(V(load_part_u8)(p, n)); }
SF_INLINE void V(store_part_b)(void *p, V(b) a, int n) { V(store_part_u8)(p, V(bytes_of)(a), n); }

/* ---- Integers. With a constant count, the masks around a shift fold away. ---- */

#define SFV_LAST_BIT(T) ((sf_##T)(SF_WIDTH(T) - 1))
#define SFV_IN_WIDTH(T, U, count) ((V(T))((V(U))(count) <= SFV_LAST_BIT(U)))
#define SFV_PICK(T, mask, a, b) (((a) & (V(T))(mask)) | ((b) & ~(V(T))(mask)))
#define SFV_INTEGER(T, U) \
    SFV_BINARY(add, T, (V(U))a + (V(U))b) \
    SFV_BINARY(subtract, T, (V(U))a - (V(U))b) \
    SFV_BINARY(multiply, T, (V(U))a * (V(U))b) \
    SFV_BINARY(minimum, T, SFV_PICK(T, a < b, a, b)) \
    SFV_BINARY(maximum, T, SFV_PICK(T, a > b, a, b)) \
    SF_INLINE V(T) V(invert_##T)(V(T) a) { return ~a; } \
    SFV_BINARY(bitwise_and, T, a & b) \
    SFV_BINARY(bitwise_or, T, a | b) \
    SFV_BINARY(bitwise_xor, T, a ^ b) \
    SFV_BINARY(left_shift, T, \
               ((V(U))a << ((V(U))b & SFV_LAST_BIT(U))) & SFV_IN_WIDTH(U, U, b)) \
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
    SFV_BY_LANE(mac, T, (V(T) a, V(T) b, V(T) c), (a[i], b[i], c[i])) \
    SFV_BY_LANE1(sqrt, T) \
    SFV_BY_LANE1(ceil, T) \
    SFV_BY_LANE1(floor, T) \
    SFV_BY_LANE1(trunc, T) \
    SFV_BY_LANE1(rint, T) \
    SFV_BINARY(at_least, T, V(where_##T)(V(less_##T)(a, b), b, a)) \
    SFV_BINARY(at_most, T, V(where_##T)(V(less_##T)(b, a), b, a)) \
    SFV_BINARY(minimum, T, ((V(U))a & ~(V(U))(b < a)) | ((V(U))b & ~(V(U))(a < b))) \
    SFV_BINARY(maximum, T, -V(minimum_##T)(-a, -b))
SF_EACH_FLOAT(SFV_FLOAT)

#define SFV_LIBM(op) SFV_BY_LANE1(op, f64)
SF_EACH_LIBM(SFV_LIBM)
SFV_BY_LANE2(pow, f64)

#undef V
#undef SF_OWN_MASKS
#undef SF_VECTOR_PREFIX
#undef SF_LANES
