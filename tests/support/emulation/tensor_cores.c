/* mma.sync: the PTX manual's fragment layouts, and the rounding of each generation of card, as
 * Khattak and Mikaitis give it (arXiv:2512.07004). A double holds every term and sum exactly. */
#include <limits.h>
#include <math.h>

#include "machine.h"

enum { MOST = 16, ZERO = INT_MIN / 4 }; /* the longest side; the exponent of a zero */

typedef struct {
    int products;      /* of 16 bits in a step, or half as many of tf32 */
    int fraction;      /* the bits that a term keeps below the greatest exponent */
    int wide, narrow;  /* that exponent's floor, for float32 and for half sums */
} Rule;

static Rule rule_of(int arch) {
    return arch < 75   ? (Rule){4, 23, -131, -19}
           : arch < 90 ? (Rule){8, 24, -132, -20}
                       : (Rule){16, 25, -133, -21};
}

typedef struct {
    double value;
    int exponent;
} Number;

static Number number(Type type, uint64_t bits) {
    const double value = decode_float(type, bits);
    if (value == 0 || !isfinite(value)) return (Number){value, ZERO};
    const int least = type.kind == F16 ? -14 : -126, exponent = ilogb(value);
    return (Number){value, exponent < least ? least : exponent};
}

static uint64_t step(Rule rule, int count, const Number *a, const Number *b, Number c) {
    const Type type = machine.now->type;
    int top = type.kind == F16 ? rule.narrow : rule.wide;
    if (c.exponent > top) top = c.exponent;
    for (int k = 0; k < count; k++)
        if (a[k].exponent + b[k].exponent > top) top = a[k].exponent + b[k].exponent;
    const double scale = ldexp(1, rule.fraction - top);
    double sum = trunc(c.value * scale); /* infinities and NaN go through all this as they should */
    for (int k = 0; k < count; k++) sum += trunc(a[k].value * b[k].value * scale);
    sum /= scale;
    const Rounding rounding = type.kind == F16 || fabs(sum) >= 0x1p128 ? NEAREST : TO_ZERO;
    const uint64_t bits = encode_float(type, rounding, sum);
    return bits & low_bits(type.bits - 1u) ? bits : 0;
}

/* Where element i of a thread's fragment lies in its matrix. B's is given as (column, k). */
typedef struct {
    int row, column;
} Cell;

typedef enum { A, B, C } Matrix;

static Cell cell_of_m8n8k4(Matrix matrix, int lane, int i) {
    const int high = lane < 16 ? 0 : 4;
    if (matrix == C && machine.now->type.kind == F32)
        return (Cell){(lane & 1) + (i & 2) + high, (i & 4) + (lane & 2) + (i & 1)};
    if (matrix != C && machine.now->flags & (matrix == A ? FLAG_A_BY_COLUMNS : FLAG_B_BY_ROWS))
        return (Cell){i + high, lane % 4};
    return (Cell){lane % 4 + high, i};
}

static Cell cell_of_m16n8(Matrix matrix, int lane, int i) {
    const int group = lane >> 2, thread = lane % 4;
    if (matrix != C && machine.now->source.kind == F32)
        return matrix == A ? (Cell){group + i % 2 * 8, thread + i / 2 * 4} : (Cell){group, thread + i * 4};
    if (matrix == B) return (Cell){group, thread * 2 + i % 2 + i / 2 * 8};
    return (Cell){group + i / 2 % 2 * 8, thread * 2 + i % 2 + i / 4 * 8};
}

/* One product, among these lanes. Operands: the registers of D, A, B and C. */
static void multiply(Lanes lanes, int rows, Cell (*cell)(Matrix, int, int)) {
    const Instruction *now = machine.now;
    const int depth = now->count, threads = __builtin_popcount(lanes), is_tf32 = now->source.kind == F32;
    const int sizes[] = {[A] = rows * depth / threads, [B] = 8 * depth / threads, [C] = rows * 8 / threads};
    Number numbers[C + 1][MOST][MOST];
    int first = sizes[C] * now->type.bits / 32;
    for (Matrix matrix = A; matrix <= C; matrix++) {
        const Type type = matrix == C ? now->type : now->source;
        const uint64_t kept = low_bits(type.bits) & ~low_bits(is_tf32 && matrix != C ? 13 : 0);
        for (int i = 0; i < sizes[matrix]; i++) {
            const uint64_t *words = operand(first + i * type.bits / 32);
            EACH_LANE(lanes) {
                const Cell at = cell(matrix, (int)lane, i);
                numbers[matrix][at.row][at.column] = number(type, words[lane] >> i * type.bits % 32 & kept);
            }
        }
        first += sizes[matrix] * type.bits / 32;
    }
    const Rule rule = rule_of(machine.launch->rounds_as);
    const int most = rule.products >> is_tf32, count = most < depth ? most : depth;
    for (int i = 0; i < sizes[C]; i++) EACH_LANE(lanes) {
        const Cell at = cell(C, (int)lane, i);
        Number sum = numbers[C][at.row][at.column];
        uint64_t bits = 0, *word = &operand(i * now->type.bits / 32)[lane];
        for (int k = 0; k < depth; k += count) {
            bits = step(rule, count, numbers[A][at.row] + k, numbers[B][at.column] + k, sum);
            sum = number(now->type, bits);
        }
        *word = i * now->type.bits % 32 ? *word | bits << 16 : bits;
    }
}

void run_mma(void) {
    machine.launch->counters->mmas++;
    if (machine.now->count != 4) multiply(~0u, 16, cell_of_m16n8);
    else for (int pair = 0; pair < 4; pair++) multiply(0x000f000fu << 4 * pair, 8, cell_of_m8n8k4);
}
