/* Floating-point instructions, from their definitions in the PTX manual.
 *
 * A result of up to 32 bits is found in double, exactly or rounded to odd, and then rounded here.
 * One of 64 bits is the host's, in the instruction's rounding mode. */
#include <fenv.h>
#include <math.h>
#include <string.h>

#include "machine.h"

static const struct { int fraction, bias; } formats[] = {
    [F16] = {10, 15}, [BF16] = {7, 127}, [F32] = {23, 127}, [F64] = {52, 1023}};

#define VIEW(name, To, From) \
    static inline To name(From from) { \
        To to; \
        memcpy(&to, &from, sizeof to); \
        return to; \
    }
VIEW(as_double, double, uint64_t)
VIEW(double_bits, uint64_t, double)
VIEW(as_float, float, uint32_t)
VIEW(float_bits, uint32_t, float)

static inline uint64_t sign_bit(Type type) { return 1ull << (type.bits - 1); }
static inline uint64_t canonical_nan(Type type) { return sign_bit(type) - 1; }

static inline uint64_t flush(Type type, unsigned flags, uint64_t bits) {
    if (!(flags & FLAG_FTZ) || (bits & canonical_nan(type)) >> formats[type.kind].fraction) return bits;
    return bits & sign_bit(type);
}

static inline double decode(Type type, uint64_t bits) {
    if (type.kind == F64) return as_double(bits);
    if (type.kind != F16) return as_float((uint32_t)bits << (32 - type.bits));
    const uint64_t field = bits >> 10 & 31, fraction = bits & 1023, sign = (bits >> 15 & 1) << 63;
    if (!field) return as_double(sign | double_bits((double)fraction * 0x1p-24));
    return as_double(sign | (field == 31 ? 2047 : field + 1008) << 52 | fraction << 42);
}

static inline uint64_t encode(Type type, Rounding rounding, double x) {
    const uint64_t bits = double_bits(x);
    if (type.kind == F64) return bits;
    if (isnan(x)) return canonical_nan(type);
    const int fraction = formats[type.kind].fraction, bias = formats[type.kind].bias;
    const uint64_t sign = bits >> 63 << (type.bits - 1), infinity = (2ull * bias + 1) << fraction;
    if (isinf(x)) return sign | infinity;
    const int field = bits >> 52 & 2047, above = field - 1023 - (1 - bias); /* the least exponent */
    const uint64_t significand = (bits & low_bits(52)) | (uint64_t)(field != 0) << 52;
    int dropped = 52 - fraction - (above < 0 ? above : 0);
    if (dropped > 62) dropped = 62;
    const int away = rounding == (sign ? DOWNWARD : UPWARD);
    const uint64_t unit = 1ull << dropped;
    const uint64_t push = rounding == NEAREST ? unit / 2 - 1 + (significand >> dropped & 1)
                                              : away ? unit - 1 : 0;
    const uint64_t result =
        ((uint64_t)(above > 0 ? above : 0) << fraction) + ((significand + push) >> dropped);
    return sign | (result < infinity ? result : infinity - !(away || rounding == NEAREST));
}

double decode_float(Type type, uint64_t bits) { return decode(type, bits); }
uint64_t encode_float(Type type, Rounding rounding, double x) { return encode(type, rounding, x); }

/* x + tail rounded to odd, where the tail is less than one unit in the last place of x. */
static inline double to_odd(double x, double tail) {
    if (tail == 0 || !isfinite(x)) return x;
    return as_double((double_bits(x) - ((tail < 0) != (x < 0))) | 1);
}

static inline double sum(Type type, Rounding rounding, double a, double b) {
    const double x = a + b, from_b = x - a;
    if (type.kind == F64) return x;
    if (x == 0 && rounding == DOWNWARD) return signbit(a) || signbit(b) ? -0.0 : 0.0;
    return to_odd(x, (a - (x - from_b)) + (b - from_b));
}

/* -0 is below +0. A NaN is ignored, unless the instruction says .NaN. */
static double extreme(int largest, unsigned flags, double a, double b) {
    if (isnan(a) || isnan(b)) return flags & FLAG_NAN ? NAN : isnan(a) ? b : a;
    const int ascending = a == b ? signbit(a) != 0 : a < b;
    return ascending == largest ? b : a;
}

/* The manual gives only bounds for .approx, so bits that depend on one must not come out right by
 * luck: an inexact result is the farther of its two neighbours. */
static uint64_t approximate(Type type, double x) {
    if (type.kind == F64) return double_bits(x) & ~low_bits(32); /* it has 20 bits of fraction */
    const uint64_t nearest = encode(type, NEAREST, x), down = encode(type, DOWNWARD, x);
    if (isinf(decode(type, nearest)) || decode(type, nearest) == 0) return nearest;
    return nearest == down ? encode(type, UPWARD, x) : down;
}

static inline uint64_t finish(Type type, Rounding rounding, unsigned flags, double x) {
    if (flags & FLAG_SAT) x = x > 1 ? 1 : x > 0 ? x : 0;
    return flush(type, flags, flags & FLAG_APPROX ? approximate(type, x) : encode(type, rounding, x));
}

static inline uint64_t compute(const Instruction *now, uint64_t first, uint64_t second, uint64_t third) {
    const Type type = now->type;
    const unsigned flags = now->flags;
    if (flags & FLAG_APPROX && type.kind == F64) first &= ~low_bits(32);
    first = flush(type, flags, first & low_bits(type.bits));
    const double a = decode(type, first), b = decode(type, flush(type, flags, second));
    double x;
    switch (now->op) {
    case OP_FADD: x = sum(type, now->rounding, a, b); break;
    case OP_FSUB: x = sum(type, now->rounding, a, -b); break;
    case OP_FMUL: x = a * b; break;
    case OP_FFMA:
        x = decode(type, flush(type, flags, third));
        x = type.kind == F64 ? fma(a, b, x) : sum(type, now->rounding, a * b, x);
        break;
    /* Double has over twice their precision, so for these three rounding twice does no harm. */
    case OP_FDIV: x = a / b; break;
    case OP_FRCP: x = 1 / a; break;
    case OP_FSQRT: x = sqrt(a); break;
    case OP_FRSQRT: x = 1 / sqrt(a); break;
    case OP_FEX2: x = exp2(a); break;
    case OP_FLG2: x = log2(a); break;
    case OP_FSIN: x = sin(a); break;
    case OP_FCOS: x = cos(a); break;
    case OP_FMIN: x = extreme(0, flags, a, b); break;
    case OP_FMAX: x = extreme(1, flags, a, b); break;
    case OP_FNEG: return first ^ sign_bit(type);
    case OP_FABS: return first & ~sign_bit(type);
    case OP_FCOPYSIGN: return (first & sign_bit(type)) | (second & (sign_bit(type) - 1));
    default: return (now->how & (a < b ? LESS : a == b ? EQUAL : a > b ? GREATER : UNORDERED)) != 0;
    }
    return finish(type, now->rounding, flags, x);
}

static inline uint64_t compute_packed(const Instruction *now, uint64_t a, uint64_t b, uint64_t c) {
    uint64_t result = 0;
    for (int shift = 0; shift < 16 * now->count; shift += 16)
        result |= compute(now, a >> shift, b >> shift, c >> shift) << shift;
    return result;
}

uint64_t add_floats(Type type, unsigned count, unsigned flags, uint64_t a, uint64_t b) {
    const Instruction add = {.op = OP_FADD, .type = type, .count = count, .flags = flags};
    return compute_packed(&add, a, b, 0);
}

static double from_integer(Type to, Type from, uint64_t a) {
    const int negative = is_less(from, a, 0);
    if (to.kind == F64) return negative ? (double)(int64_t)a : (double)a;
    uint64_t magnitude = negative ? -a : a;
    if (magnitude >> 53 && magnitude & 2047) magnitude = (magnitude & ~2047ull) | 2048; /* to odd */
    return negative ? -(double)magnitude : (double)magnitude;
}

static uint64_t to_integer(Type to, Type from, double x) {
    if (isnan(x)) return from.kind == F64 || to.bits == 64 ? extend(to, sign_bit(to)) : 0;
    const unsigned bits = to.bits - (to.kind == SIGNED);
    const double end = ldexp(1, (int)bits);
    if (x >= end) return low_bits(bits);
    if (x >= 0) return (uint64_t)x;
    return to.kind != SIGNED ? 0 : (uint64_t)(int64_t)(x < -end ? -end : x);
}

static uint64_t convert(const Instruction *now, uint64_t a) {
    static double (*const to_integral[])(double) = {rint, trunc, floor, ceil};
    const Type to = now->type, from = now->source;
    const unsigned unflushed = now->flags & ~FLAG_FTZ; /* here it applies only to float32 */
    double x = from.kind < F16 ? from_integer(to, from, extend(from, a))
                               : decode(from, flush(from, from.kind == F32 ? now->flags : 0, a));
    if (now->flags & FLAG_INTEGRAL) x = to_integral[now->rounding](x);
    if (to.kind < F16) return to_integer(to, from, x);
    return finish(to, now->rounding, to.kind == F32 ? now->flags : unflushed, x);
}

#define PLAIN(value) \
    EACH_LANE(lanes) { \
        const float x = (value); \
        to[lane] = isnan(x) ? canonical_nan(now->type) : float_bits(x); \
    } \
    return
#define FLOAT(row) as_float((uint32_t)row[lane])

void run_float(Lanes lanes) {
    static const int modes[] = {FE_TONEAREST, FE_TOWARDZERO, FE_DOWNWARD, FE_UPWARD};
    const Instruction *now = machine.now;
    const uint64_t *a = operand(1), *b = operand(2), *c = operand(3);
    uint64_t *to = operand(0);
    if (now->type.kind == F32 && now->rounding == NEAREST && !(now->flags & ~FLAG_UNLESS)) {
        switch (now->op) { /* the host's own arithmetic is faster */
        case OP_FADD: PLAIN(FLOAT(a) + FLOAT(b));
        case OP_FMUL: PLAIN(FLOAT(a) * FLOAT(b));
        case OP_FFMA: PLAIN(fmaf(FLOAT(a), FLOAT(b), FLOAT(c)));
        }
    }
    const int directed = now->type.kind == F64 && now->rounding != NEAREST;
    if (directed) fesetround(modes[now->rounding]);
    EACH_LANE(lanes) {
        if (now->op != OP_FCVT) to[lane] = compute_packed(now, a[lane], b[lane], c[lane]);
        else if (now->count == 1) to[lane] = convert(now, a[lane]);
        else to[lane] = convert(now, a[lane]) << 16 | convert(now, b[lane]);
    }
    if (directed) fesetround(FE_TONEAREST);
}
