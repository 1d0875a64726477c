/* The sfw primitives of "neon" for integers, float32, float64 and bool, on eight lanes.
 *
 * A short type, of 8 or 16 bits, is one register. A long one is a struct of two sfv vectors, since
 * GCC keeps a vector that is wider than a register in memory, but splits a struct. */

#define NEON_EACH_SHORT(F) F(u8, u8) F(u16, u16) F(i8, u8) F(i16, u16)
#define NEON_EACH_LONG_INTEGER(F) F(u32, u32) F(u64, u64) F(i32, u32) F(i64, u64)
#define NEON_EACH_LONG(F) NEON_EACH_LONG_INTEGER(F) SF_EACH_FLOAT(F)

#define NEON_PARAMS1(T) T a
#define NEON_PARAMS2(T) T a, T b
#define NEON_PARAMS3(T) T a, T b, T c
#define NEON_ARGS1(F) F(a)
#define NEON_ARGS2(F) F(a), F(b)
#define NEON_ARGS3(F) F(a), F(b), F(c)

/* ---- Short types, as simd_vector.h has them ---- */

#define SF_LANES 8
#define V(name) sfw_##name
NEON_EACH_SHORT(SFV_TYPE)
NEON_EACH_SHORT(SFV_NUMBER)
NEON_EACH_SHORT(SFV_INTEGER)
SFV_UNSIGNED(u8, u8)
SFV_UNSIGNED(u16, u16)
SFV_SIGNED(i8, u8)
SFV_SIGNED(i16, u16)
SFV_LOOKUP(u8)
SFV_LOOKUP(u16)
#undef V
#undef SF_LANES

#define NEON_SHORT_HALVES(T, U) \
    typedef union { sfw_##T whole; sfv_##T part[2]; } neon_##T##_halves; \
    SF_INLINE sfv_##T neon_low_##T(sfw_##T a) { return (neon_##T##_halves){a}.part[0]; } \
    SF_INLINE sfw_##T neon_twice_##T(sfv_##T a) { return (neon_##T##_halves){.part = {a, a}}.whole; }
NEON_EACH_SHORT(NEON_SHORT_HALVES)

/* ---- Long types: each primitive is its sfv namesake, twice ---- */

#define NEON_LOW(a) a.low
#define NEON_HIGH(a) a.high
#define NEON_CALL(primitive, ...) primitive(__VA_ARGS__) /* which may be a macro */
#define NEON_TWICE(R, name, T, count) \
    SF_INLINE sfw_##R sfw_##name(NEON_PARAMS##count(sfw_##T)) { \
        return (sfw_##R){NEON_CALL(sfv_##name, NEON_ARGS##count(NEON_LOW)), \
                         NEON_CALL(sfv_##name, NEON_ARGS##count(NEON_HIGH))}; \
    }
#define NEON_UNARY(op, T) NEON_TWICE(T, op##_##T, T, 1)
#define NEON_BINARY(op, T) NEON_TWICE(T, op##_##T, T, 2)

#define NEON_LONG_TYPE(T, U) typedef struct { sfv_##T low, high; } sfw_##T;
NEON_EACH_LONG(NEON_LONG_TYPE)
typedef sfw_i32 sfw_b;

#define NEON_MOVES(T) \
    SF_INLINE sfw_##T sfw_splat_##T(sf_##T a) { return (sfw_##T){sfv_splat_##T(a), sfv_splat_##T(a)}; } \
    SF_INLINE sf_##T sfw_lane_##T(sfw_##T a, int i) { \
        return sfv_lane_##T(i < 4 ? a.low : a.high, i & 3); \
    } \
    SF_INLINE sfw_##T sfw_where_##T(sfw_b mask, sfw_##T a, sfw_##T b) { \
        return (sfw_##T){sfv_where_##T(mask.low, a.low, b.low), \
                         sfv_where_##T(mask.high, a.high, b.high)}; \
    }

#define NEON_LONG(T, U) \
    NEON_MOVES(T) \
    SF_INLINE sfv_##T neon_low_##T(sfw_##T a) { return a.low; } \
    SF_INLINE sfw_##T neon_twice_##T(sfv_##T a) { return (sfw_##T){a, a}; } \
    SF_INLINE sfw_##T sfw_load_##T(const void *p) { \
        return (sfw_##T){sfv_load_##T(p), sfv_load_##T((const char *)p + sizeof(sfv_##T))}; \
    } \
    SF_INLINE void sfw_store_##T(void *p, sfw_##T a) { \
        sfv_store_##T(p, a.low); \
        sfv_store_##T((char *)p + sizeof a.low, a.high); \
    } \
    SF_INLINE sfw_##T sfw_load_part_##T(const void *p, int lanes) { \
        if (lanes <= 4) return (sfw_##T){sfv_load_part_##T(p, lanes), {0}}; \
        const char *const rest = (const char *)p + sizeof(sfv_##T); \
        return (sfw_##T){sfv_load_##T(p), sfv_load_part_##T(rest, lanes - 4)}; \
    } \
    SF_INLINE void sfw_store_part_##T(void *p, sfw_##T a, int lanes) { \
        sfv_store_part_##T(p, a.low, lanes < 4 ? lanes : 4); \
        if (lanes > 4) sfv_store_part_##T((char *)p + sizeof a.low, a.high, lanes - 4); \
    } \
    SF_INLINE void sfw_transpose_##T(sfw_##T *rows) { \
        sfv_##T left[8], right[8]; \
        SFV_UNROLLED for (int i = 0; i < 8; i++) left[i] = rows[i].low, right[i] = rows[i].high; \
        sfv_transpose_##T(left), sfv_transpose_##T(left + 4); \
        sfv_transpose_##T(right), sfv_transpose_##T(right + 4); \
        SFV_UNROLLED for (int i = 0; i < 4; i++) { \
            rows[i] = (sfw_##T){left[i], left[i + 4]}; \
            rows[i + 4] = (sfw_##T){right[i], right[i + 4]}; \
        } \
    } \
    NEON_TWICE(U, bits_##T, T, 1) \
    NEON_TWICE(T, view_##T, U, 1) \
    NEON_TWICE(b, equal_##T, T, 2) \
    NEON_TWICE(b, less_##T, T, 2) \
    NEON_TWICE(b, less_equal_##T, T, 2) \
    NEON_BINARY(add, T) NEON_BINARY(subtract, T) NEON_BINARY(multiply, T) \
    NEON_BINARY(minimum, T) NEON_BINARY(maximum, T)
NEON_EACH_LONG(NEON_LONG)

#define NEON_LOGICAL(T) \
    NEON_UNARY(invert, T) \
    NEON_BINARY(bitwise_and, T) NEON_BINARY(bitwise_or, T) NEON_BINARY(bitwise_xor, T)
#define NEON_INTEGER(T, U) \
    NEON_LOGICAL(T) \
    NEON_BINARY(left_shift, T) NEON_BINARY(right_shift, T) \
    NEON_BINARY(floor_divide, T) NEON_BINARY(remainder, T) NEON_BINARY(pow, T)
NEON_EACH_LONG_INTEGER(NEON_INTEGER)

#define NEON_FLOAT(T, U) \
    NEON_TWICE(T, mac_##T, T, 3) \
    NEON_BINARY(divide, T) NEON_BINARY(at_least, T) NEON_BINARY(at_most, T) \
    NEON_UNARY(sqrt, T) NEON_UNARY(ceil, T) NEON_UNARY(floor, T) NEON_UNARY(trunc, T) \
    NEON_UNARY(rint, T)
SF_EACH_FLOAT(NEON_FLOAT)

#define NEON_LIBM(op) NEON_UNARY(op, f64)
SF_EACH_LIBM(NEON_LIBM)
NEON_BINARY(pow, f64)

/* ---- Conversions. Those of a short type go a step at a time, through 16 bits and int32. ---- */

#define NEON_LONG_FROM_LONG(T, U) \
    NEON_TWICE(T, T##_from_i32, i32, 1) NEON_TWICE(T, T##_from_u32, u32, 1) \
    NEON_TWICE(T, T##_from_i64, i64, 1) NEON_TWICE(T, T##_from_u64, u64, 1) \
    NEON_TWICE(T, T##_from_f32, f32, 1) NEON_TWICE(T, T##_from_f64, f64, 1)
NEON_EACH_LONG(NEON_LONG_FROM_LONG)

#define sfw_pairs_u32(low, high) ((sfw_u32){(sfv_u32)(low), (sfv_u32)(high)})

/* To the low 16 bits of each lane, and back. */
#define neon_pack_u8(a) ((sfw_u16)vmovl_u8(a))
#define neon_pack_i8(a) ((sfw_u16)vmovl_s8(a))
#define neon_pack_u16(a) (a)
#define neon_pack_i16(a) ((sfw_u16)(a))
#define neon_unpack_u8(a) vmovn_u16(a)
#define neon_unpack_u16(a) (a)

SF_INLINE sfw_u16 neon_narrow(sfw_i32 a) {
    return SFV_SHUFFLE(sfw_u16, (sfw_u16)a.low, (sfw_u16)a.high, 0, 2, 4, 6, 8, 10, 12, 14);
}

SF_INLINE sfw_i32 neon_widen(sfw_u16 a, int is_signed) {
    if (is_signed) return (sfw_i32){vmovl_s16(vget_low_s16((sfw_i16)a)), vmovl_high_s16((sfw_i16)a)};
    return (sfw_i32){(sfv_i32)vmovl_u16(vget_low_u16(a)), (sfv_i32)vmovl_high_u16(a)};
}

#define NEON_SHORT_FROM_SHORT(T, U, S) \
    SF_INLINE sfw_##T sfw_##T##_from_##S(sfw_##S a) { \
        return (sfw_##T)neon_unpack_##U(neon_pack_##S(a)); \
    }
#define NEON_SHORT_AND_LONG(T, U, L) \
    SF_INLINE sfw_##T sfw_##T##_from_##L(sfw_##L a) { \
        return (sfw_##T)neon_unpack_##U(neon_narrow(sfw_i32_from_##L(a))); \
    } \
    SF_INLINE sfw_##L sfw_##L##_from_##T(sfw_##T a) { \
        return sfw_##L##_from_i32(neon_widen(neon_pack_##T(a), (sf_##T)-1 < 1)); \
    }
#define NEON_SHORT_CONVERSIONS(T, U) \
    NEON_SHORT_FROM_SHORT(T, U, i8) NEON_SHORT_FROM_SHORT(T, U, u8) \
    NEON_SHORT_FROM_SHORT(T, U, i16) NEON_SHORT_FROM_SHORT(T, U, u16) \
    NEON_SHORT_AND_LONG(T, U, i32) NEON_SHORT_AND_LONG(T, U, u32) \
    NEON_SHORT_AND_LONG(T, U, i64) NEON_SHORT_AND_LONG(T, U, u64) \
    NEON_SHORT_AND_LONG(T, U, f32) NEON_SHORT_AND_LONG(T, U, f64)
NEON_EACH_SHORT(NEON_SHORT_CONVERSIONS)

/* ---- Bool: two masks of 32-bit lanes, so that float32 needs no change of width ---- */

NEON_MOVES(b)
NEON_LOGICAL(b)
NEON_TWICE(u32, words_of, b, 1)
NEON_TWICE(b, mask_of_words, u32, 1)

/* By zips, which Clang can see that neon_narrow undoes. */
SF_INLINE sfw_b neon_mask_of(sfw_u16 truths) {
    return (sfw_b){(sfv_b)vzip1q_u16(truths, truths), (sfv_b)vzip2q_u16(truths, truths)};
}

#define NEON_SHORT_TEST(op, T, U, value) \
    SF_INLINE sfw_b sfw_##op##_##T(sfw_##T a, sfw_##T b) { \
        return neon_mask_of(neon_truths_##U(value)); \
    }
#define neon_truths_u8(a) neon_pack_i8((sfw_i8)(a))
#define neon_truths_u16(a) ((sfw_u16)(a))
#define NEON_SHORT_MASKS(T, U) \
    SF_INLINE sfw_##T sfw_where_##T(sfw_b mask, sfw_##T a, sfw_##T b) { \
        const sfw_##T chosen = sfw_##T##_from_i32(mask); \
        return (a & chosen) | (b & ~chosen); \
    } \
    NEON_SHORT_TEST(equal, T, U, a == b) \
    NEON_SHORT_TEST(less, T, U, a < b) \
    NEON_SHORT_TEST(less_equal, T, U, a <= b)
NEON_EACH_SHORT(NEON_SHORT_MASKS)

#define sfw_mask_of(bytes) sfw_less_u8((sfw_u8){0}, bytes)
#define sfw_bytes_of(mask) (sfw_u8_from_i32(mask) & 1)
#define sfw_load_b(p) sfw_mask_of(sfw_load_u8(p))
#define sfw_store_b(p, a) sfw_store_u8(p, sfw_bytes_of(a))
#define sfw_load_part_b(p, lanes) sfw_mask_of(sfw_load_part_u8(p, lanes))
#define sfw_store_part_b(p, a, lanes) sfw_store_part_u8(p, sfw_bytes_of(a), lanes)

/* ---- The shuffles of simd_vector.h, which a struct needs in another form ---- */

#undef SFV_WIDEN
#undef SFV_NARROW
#undef SFV_SHUFFLE
#define SFV_WIDEN(T, a) neon_twice_##T(a)
#define SFV_NARROW(T, a) neon_low_##T(a)
#define SFV_SHUFFLE(I, ...) NEON_SHUFFLE_##I(I, __VA_ARGS__)
#define NEON_SHUFFLE_sfv_u8 SFV_BUILTIN_SHUFFLE
#define NEON_SHUFFLE_sfv_u16 SFV_BUILTIN_SHUFFLE
#define NEON_SHUFFLE_sfv_u32 SFV_BUILTIN_SHUFFLE
#define NEON_SHUFFLE_sfv_u64 SFV_BUILTIN_SHUFFLE
#define NEON_SHUFFLE_sfw_u8 SFV_BUILTIN_SHUFFLE
#define NEON_SHUFFLE_sfw_u16 SFV_BUILTIN_SHUFFLE
#define NEON_SHUFFLE_sfw_u32(I, ...) NEON_SHUFFLE_LONG(sfv_u32, __VA_ARGS__)
#define NEON_SHUFFLE_sfw_u64(I, ...) NEON_SHUFFLE_LONG(sfv_u64, __VA_ARGS__)

#define NEON_SHUFFLE_LONG(I, a, b, i, j, k, l, ...) ({ \
    const __auto_type first = a; \
    const __auto_type second = b; \
    (__typeof__(first)){NEON_FOUR(I, i, j, k, l), NEON_FOUR(I, __VA_ARGS__)}; \
})

/* Four of the sixteen lanes of `first` and `second`. The conditions are constants. */
#define NEON_FOUR(I, i, j, k, l) \
    ((i | j | k | l) < 8    ? NEON_FOUR_OF(I, first, i, j, k, l) \
     : (i & j & k & l) >= 8 ? NEON_FOUR_OF(I, second, i, j, k, l) \
                            : SFV_BUILTIN_SHUFFLE(I, NEON_FOUR_OF(I, first, i, j, k, l), \
                                                  NEON_FOUR_OF(I, second, i, j, k, l), i / 8 * 4, \
                                                  j / 8 * 4 + 1, k / 8 * 4 + 2, l / 8 * 4 + 3))
#define NEON_FOUR_OF(I, a, i, j, k, l) \
    SFV_BUILTIN_SHUFFLE(I, a.low, a.high, i % 8, j % 8, k % 8, l % 8)
