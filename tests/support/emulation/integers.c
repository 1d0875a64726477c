/* Moves, and arithmetic on integers, bits and predicates. */
#include <string.h>

#include "machine.h"

uint64_t combine(How how, Type type, uint64_t a, uint64_t b) {
    a = extend(type, a), b = extend(type, b);
    switch (how) {
    case HOW_ADD: return a + b;
    case HOW_MIN: return is_less(type, a, b) ? a : b;
    case HOW_MAX: return is_less(type, a, b) ? b : a;
    case HOW_AND: return a & b;
    case HOW_OR: return a | b;
    case HOW_XOR: return a ^ b;
    case HOW_INC: return a >= b ? 0 : a + 1;
    case HOW_DEC: return a == 0 || a > b ? b : a - 1;
    default: return b;
    }
}

static uint64_t high_product(Type type, uint64_t a, uint64_t b) {
    if (type.kind == SIGNED) return (uint64_t)((__int128)(int64_t)a * (int64_t)b >> type.bits);
    return (uint64_t)((unsigned __int128)a * b >> type.bits);
}

/* The result of dividing by zero is unspecified, and so is junk here. */
static uint64_t quotient(Type type, uint64_t a, uint64_t b) {
    if (!b) return 0xd1d1d1d1d1d1d1d1;
    if (type.kind != SIGNED) return a / b;
    return b == ~0ull ? -a : (uint64_t)((int64_t)a / (int64_t)b);
}

static uint64_t shift_right(Type type, uint64_t a, uint32_t by) {
    if (type.kind == SIGNED) return (uint64_t)((int64_t)a >> (by < 63 ? by : 63));
    return by < 64 ? a >> by : 0;
}

static uint64_t funnel(const Instruction *now, uint32_t low, uint32_t high, uint32_t by) {
    const uint64_t both = (uint64_t)high << 32 | low;
    by = now->flags & FLAG_CLAMP ? (by < 32 ? by : 32) : by % 32;
    return now->how == HOW_L ? both << by >> 32 : both >> by;
}

static uint64_t extract(Type type, uint64_t a, uint8_t at, uint8_t length) {
    if (!length) return 0;
    return extend((Type){type.kind, length < 64 ? length : 64}, shift_right(type, a, at));
}

static uint64_t insert(uint64_t field, uint64_t into, uint8_t at, uint8_t length) {
    if (at >= 64) return into;
    const uint64_t mask = low_bits(length) << at;
    return (into & ~mask) | (field << at & mask);
}

static unsigned bit_length(uint64_t a) { return a ? 64 - (unsigned)__builtin_clzll(a) : 0; }

static uint64_t find_bit(const Instruction *now, uint64_t a) {
    const unsigned length = bit_length(is_less(now->type, a, 0) ? ~a : a);
    return length && now->how == HOW_SHIFTAMT ? now->type.bits - length : length - 1;
}

static uint64_t reverse(Type type, uint64_t a) {
    uint64_t result = 0;
    for (int i = 0; i < type.bits; i++) result = result << 1 | (a >> i & 1);
    return result;
}

static uint64_t permute(uint32_t low, uint32_t high, uint64_t selectors) {
    const uint64_t both = (uint64_t)high << 32 | low;
    uint64_t result = 0;
    for (int i = 0; i < 4; i++, selectors >>= 4) {
        const uint64_t byte = both >> 8 * (selectors & 7) & 0xff;
        result |= (selectors & 8 ? (byte >> 7) * 0xff : byte) << 8 * i;
    }
    return result;
}

static uint64_t look_up(uint64_t a, uint64_t b, uint64_t c, uint64_t table) {
    uint64_t result = 0;
    for (int i = 0; i < 8; i++)
        if (table >> i & 1) result |= (i & 4 ? a : ~a) & (i & 2 ? b : ~b) & (i & 1 ? c : ~c);
    return result;
}

static uint64_t dot_bytes(const Instruction *now, uint64_t a, uint64_t b, uint64_t total) {
    const Type left = {now->type.kind, 8}, right = {now->source.kind, 8};
    for (int shift = 0; shift < 32; shift += 8)
        total += extend(left, a >> shift) * extend(right, b >> shift);
    return total;
}

static uint64_t saturate(Type to, Type from, uint64_t a) {
    const __int128 value = from.kind == SIGNED ? (__int128)(int64_t)a : (__int128)a;
    const __int128 most = low_bits(to.bits - (to.kind == SIGNED));
    const __int128 least = to.kind == SIGNED ? -most - 1 : 0;
    return (uint64_t)(value < least ? least : value > most ? most : value);
}

/* The forms of add, sub and mad that read or write the carry. */
static void run_with_carry(Lanes lanes) {
    const Instruction *now = machine.now;
    const Type type = now->type;
    const uint64_t mask = low_bits(type.bits);
    EACH_LANE(lanes) {
        uint64_t a = extend(type, operand(1)[lane]), b = extend(type, operand(2)[lane]);
        if (now->op == OP_MAD)
            a = now->how == HOW_HI ? high_product(type, a, b) : a * b, b = operand(3)[lane];
        const unsigned carry = now->flags & FLAG_CARRY ? row(REG_CARRY)[lane] & 1 : 0;
        const unsigned __int128 term = (unsigned __int128)(b & mask) + carry;
        const unsigned __int128 total = now->op == OP_SUB ? (a & mask) - term : (a & mask) + term;
        operand(0)[lane] = (uint64_t)total;
        if (now->flags & FLAG_CC) row(REG_CARRY)[lane] = (uint64_t)(total >> type.bits);
    }
}

static void run_packing(Lanes lanes) {
    const int count = machine.now->count, bits = machine.now->type.bits / count;
    EACH_LANE(lanes) {
        if (machine.now->op == OP_UNPACK) {
            const uint64_t whole = operand(count)[lane];
            for (int i = 0; i < count; i++) operand(i)[lane] = whole >> i * bits;
        } else {
            uint64_t whole = 0;
            for (int i = 0; i < count; i++) whole |= (operand(1 + i)[lane] & low_bits(bits)) << i * bits;
            operand(0)[lane] = whole;
        }
    }
}

/* A and B are the extended operands. ALL suits what is so cheap that idle lanes may as well run. */
#define A extend(type, a[lane])
#define B extend(type, b[lane])
#define ALL(value) \
    for (int lane = 0; lane < WARP_SIZE; lane++) result[lane] = (value); \
    break
#define ACTIVE(value) \
    EACH_LANE(lanes) result[lane] = (value); \
    break

void run_integer(Lanes lanes) {
    const Instruction *now = machine.now;
    if (now->flags & (FLAG_CC | FLAG_CARRY)) return run_with_carry(lanes);
    const Type type = now->type;
    const uint64_t *a = operand(1), *b = operand(2), *c = operand(3), *d = operand(4);
    const unsigned how = now->how;
    Row result;
    switch (now->op) {
    case OP_MOV: ALL(a[lane]);
    case OP_SELP: ALL(b[lane] ^ ((a[lane] ^ b[lane]) & -(c[lane] & 1)));
    case OP_ADD: ALL(a[lane] + b[lane]);
    case OP_SUB: ALL(a[lane] - b[lane]);
    case OP_MUL: ALL(how == HOW_HI ? high_product(type, A, B) : A * B);
    case OP_MAD: ALL((how == HOW_HI ? high_product(type, A, B) : A * B) + c[lane]);
    case OP_DIV: ACTIVE(quotient(type, A, B));
    case OP_REM: ACTIVE(B ? A - quotient(type, A, B) * B : quotient(type, A, B));
    case OP_NEG: ALL(-a[lane]);
    case OP_ABS: ALL((int64_t)A < 0 ? -A : A);
    case OP_MIN: ALL(is_less(type, A, B) ? A : B);
    case OP_MAX: ALL(is_less(type, A, B) ? B : A);
    case OP_AND: ALL(a[lane] & b[lane]);
    case OP_OR: ALL(a[lane] | b[lane]);
    case OP_XOR: ALL(a[lane] ^ b[lane]);
    case OP_NOT: ALL(~a[lane]);
    case OP_LOP3: ACTIVE(look_up(a[lane], b[lane], c[lane], d[lane]));
    case OP_SHL: ALL((uint32_t)b[lane] < 64 ? a[lane] << (uint32_t)b[lane] : 0);
    case OP_SHR: ALL(shift_right(type, A, (uint32_t)b[lane]));
    case OP_SHF: ACTIVE(funnel(now, (uint32_t)a[lane], (uint32_t)b[lane], (uint32_t)c[lane]));
    case OP_BFE: ACTIVE(extract(type, A, (uint8_t)b[lane], (uint8_t)c[lane]));
    case OP_BFI: ACTIVE(insert(a[lane], b[lane], (uint8_t)c[lane], (uint8_t)d[lane]));
    case OP_BFIND: ACTIVE(find_bit(now, A));
    case OP_BREV: ACTIVE(reverse(type, A));
    case OP_CLZ: ACTIVE(type.bits - bit_length(A));
    case OP_POPC: ACTIVE((uint64_t)__builtin_popcountll(A));
    case OP_PRMT: ACTIVE(permute((uint32_t)a[lane], (uint32_t)b[lane], c[lane]));
    case OP_DP4A: ACTIVE(dot_bytes(now, a[lane], b[lane], c[lane]));
    case OP_SETP: ALL(how >> ((A == B) + 2 * is_less(type, B, A)));
    case OP_CVT: /* extends, as the register may be wider than the type */
        if (now->flags & FLAG_SAT) {
            ACTIVE(saturate(type, now->source, extend(now->source, a[lane])));
        }
        ALL(extend(type, extend(now->source, a[lane])));
    default: return run_packing(lanes);
    }
    uint64_t *to = operand(0);
    if (lanes == ~0u) memcpy(to, result, sizeof result);
    else EACH_LANE(lanes) to[lane] = result[lane];
}
