/* All that the primitives need to know of the compiler. An exported header takes these macros as
 * they stand and expands the rest, so none of them may put a name together. */
#ifndef SIMDFRAG_COMPILERS_H
#define SIMDFRAG_COMPILERS_H

/* Clang 14 turns `x < 0 ? -0.0 : x` into `x <= 0 ? -0.0 : x`. So a float comparison hides a
 * constant operand from it, by adding a zero that it cannot see. T is the type of a lane. */
#ifndef SF_HIDE
#if defined(__clang__)
#define SF_HIDE(T, a, lane) \
    if ((T)0.5 != 0 && __builtin_constant_p(lane)) { \
        int zero = 0; \
        __asm__("" : "+r"(zero)); \
        a += (T)zero; \
    }
#else
#define SF_HIDE(T, a, lane)
#endif
#endif

/* A product that no sum is fused with. GCC obeys a pragma for that, but Clang's -ffp-contract=fast
 * does not, so there each register of it, of so many bytes, passes through an empty asm. */
#if !defined(__clang__)
#define SF_ROUNDED(product, bytes) (product)
#else
#if defined(__x86_64__)
#define SF_IN_REGISTER "+v"
#elif defined(__aarch64__)
#define SF_IN_REGISTER "+w"
#else
#define SF_IN_REGISTER "+m"
#endif
#define SF_ROUNDED(product, bytes) ({ \
    __typeof__(product) rounded = product; \
    typedef float piece \
        __attribute__((vector_size(sizeof rounded > bytes ? bytes : sizeof rounded < 16 ? 16 : sizeof rounded))); \
    piece pieces[(sizeof rounded + sizeof(piece) - 1) / sizeof(piece)] = {{0}}; \
    memcpy(pieces, &rounded, sizeof rounded); \
    for (unsigned k = 0; k < sizeof pieces / sizeof(piece); k++) \
        __asm__("" : SF_IN_REGISTER(pieces[k])); \
    memcpy(&rounded, pieces, sizeof rounded); \
    rounded; \
})
#endif

/* Clang has no macro for the parts of fast math, so an exported entry asks what it would fold. */
#if !defined(__clang__)
#define SF_CHECK_FLAGS()
#else
#define SF_CHECK_FLAGS() do { \
    union { uint32_t bits; float value; } sf_x = {0}, sf_sum, sf_third, sf_scaled; \
    __asm__("" : "+r"(sf_x.bits)); \
    sf_sum.value = sf_x.value + 0.0f; \
    sf_third.value = sf_x.value / 3; \
    sf_scaled.value = sf_x.value * (1 / 3.0f); \
    const int sf_nan = __builtin_isnan(sf_x.value), sf_inf = __builtin_isinf(sf_x.value); \
    const int sf_zero = sf_sum.bits == sf_x.bits, sf_inverse = sf_third.bits == sf_scaled.bits; \
    if (__builtin_constant_p(sf_nan) || __builtin_constant_p(sf_inf) || \
        __builtin_constant_p(sf_zero) || __builtin_constant_p(sf_inverse)) \
        __asm__(".error \"fast math would change the results: leave it off here\""); \
} while (0)
#endif

/* Lane i of the result is lane `index i` of a and b laid end to end. I is their type in unsigned. */
#if defined(__clang__) || __GNUC__ >= 12
#define SFV_BUILTIN_SHUFFLE(I, a, b, ...) __builtin_shufflevector(a, b, __VA_ARGS__)
#else
#define SFV_BUILTIN_SHUFFLE(I, a, b, ...) __builtin_shuffle(a, b, (I){__VA_ARGS__})
#endif

/* From V, of eight lanes, to W, of sixteen, of which the new ones hold anything. */
#if defined(__clang__) || __GNUC__ >= 12
#define SFV_BUILTIN_WIDEN(V, W, a) \
    __builtin_shufflevector(a, a, 0, 1, 2, 3, 4, 5, 6, 7, -1, -1, -1, -1, -1, -1, -1, -1)
#else
#define SFV_BUILTIN_WIDEN(V, W, a) ({ const union { V parts[2]; W whole; } both = {{a}}; both.whole; })
#endif

/* From W to V. */
#if defined(__clang__) || __GNUC__ >= 12
#define SFV_BUILTIN_NARROW(V, W, a) ({ \
    const W whole = a; \
    __builtin_shufflevector(whole, whole, 0, 1, 2, 3, 4, 5, 6, 7); \
})
#else
#define SFV_BUILTIN_NARROW(V, W, a) ({ const union { W whole; V part; } both = {a}; both.part; })
#endif

/* GCC 12 crashes if it loads a vector, widens it to 64-bit lanes, and then reads one lane's bits as
 * another kind of number, as a store of one lane does. So an empty asm hides the load from it. */
#if defined(__clang__)
#define SFV_HIDE_LOAD(a)
#elif defined(__aarch64__)
#define SFV_HIDE_LOAD(a) __asm__("" : "+w"(a))
#else
#define SFV_HIDE_LOAD(a) __asm__("" : "+v"(a))
#endif

#endif
