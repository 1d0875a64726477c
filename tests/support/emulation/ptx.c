/* PTX arithmetic from its definition: the exact value, rounded once to nearest even. */
#include "ptx.h"

#include <math.h>
#include <string.h>

typedef struct {
    int fraction_bits, bias;
} Format;

static const Format f16x2 = {10, 15}, bf16x2 = {7, 127};
enum { SIGN = 0x8000, CANONICAL_NAN = 0x7fff };

static uint32_t infinity(Format f) { return (uint32_t)(2 * f.bias + 1) << f.fraction_bits; }

static double power_of_two(int n) {
    const uint64_t bits = (uint64_t)(n + 1023) << 52;
    double x;
    memcpy(&x, &bits, sizeof x);
    return x;
}

static double decode(Format f, uint32_t bits) {
    const uint32_t rest = bits & 0x7fff, one = 1u << f.fraction_bits, field = rest / one;
    double x = rest > infinity(f) ? NAN : INFINITY;
    if (rest < infinity(f))
        x = (field ? one + rest % one : rest) *
            power_of_two((field ? (int)field : 1) - f.bias - f.fraction_bits);
    return bits & SIGN ? -x : x;
}

/* Rounds x + tail, where the tail is too small to do more than break a tie. */
static uint32_t encode(Format f, double x, double tail) {
    if (isnan(x)) return CANONICAL_NAN;
    const uint32_t sign = signbit(x) ? SIGN : 0;
    if (fabs(x) >= power_of_two(f.bias + 1)) return sign | infinity(f);
    const int exponent = fabs(x) < power_of_two(1 - f.bias) ? 1 - f.bias : ilogb(x);
    const double steps = fabs(x) * power_of_two(f.fraction_bits - exponent);
    uint32_t whole = (uint32_t)steps;
    if (steps - whole == 0.5)
        whole += tail == 0 ? whole & 1 : (tail < 0) == (x < 0);
    else
        whole += steps - whole > 0.5;
    return sign | (((uint32_t)(exponent + f.bias - 1) << f.fraction_bits) + whole);
}

static uint32_t sum(Format f, double a, double b) {
    const double x = a + b, from_b = x - a;
    return encode(f, x, (a - (x - from_b)) + (b - from_b));
}

/* The .NaN forms, in which -0 is below +0. */
static uint32_t extreme(int largest, double a, double b) {
    if (isnan(a) || isnan(b)) return CANONICAL_NAN;
    const int ascending = a == b ? signbit(a) != 0 : a < b;
    return encode(f16x2, ascending == largest ? b : a, 0);
}

/* `lane` is one lane's result in terms of A, B and C. A product of two lanes is exact. */
#define A decode(format, a >> shift)
#define B decode(format, b >> shift)
#define C decode(format, c >> shift)
#define PAIR(op, T, lane, ...) \
    uint32_t ptx_##op##_##T(uint32_t a, uint32_t b, ##__VA_ARGS__) { \
        const Format format = T; \
        uint32_t pair = 0; \
        for (int shift = 0; shift < 32; shift += 16) pair |= (lane) << shift; \
        return pair; \
    }
#define ARITHMETIC(T) \
    PAIR(add, T, sum(T, A, B)) \
    PAIR(sub, T, sum(T, A, -B)) \
    PAIR(mul, T, encode(T, A * B, 0)) \
    PAIR(fma, T, sum(T, A * B, C), uint32_t c)
ARITHMETIC(f16x2)
ARITHMETIC(bf16x2)
PAIR(min, f16x2, extreme(0, A, B))
PAIR(max, f16x2, extreme(1, A, B))

float ptx_f32_from_f16(uint16_t a) { return (float)decode(f16x2, a); }
uint16_t ptx_f16_from_f32(float a) { return (uint16_t)encode(f16x2, a, 0); }

#define DP4A(T, Byte) \
    int ptx_dp4a_##T(uint32_t a, uint32_t b, int c) { \
        uint32_t total = (uint32_t)c; \
        for (int shift = 0; shift < 32; shift += 8) \
            total += (uint32_t)((Byte)(a >> shift) * (Byte)(b >> shift)); \
        return (int)total; \
    }
DP4A(s32, int8_t)
DP4A(u32, uint8_t)
