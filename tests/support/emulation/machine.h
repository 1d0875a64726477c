/* The state of the running block, which the parts of the interpreter share. */
#ifndef MACHINE_H
#define MACHINE_H

#include <cuda.h>

#include "runner.h"

/* One register of a warp. The bits beyond its type are junk, so a reader extends it. */
typedef uint64_t Row[WARP_SIZE];
typedef uint32_t Lanes;

typedef struct {
    unsigned index;
    Row *registers;
    Lanes present, live, waiting; /* launched; not exited; at a barrier or a collective */
    uint32_t pc[WARP_SIZE];
} Warp;

typedef struct {
    const Launch *launch;
    Row *constants;
    unsigned block;
    Warp *warp;
    const Instruction *now;
} Machine;

extern Machine machine;

#define EACH_LANE(lanes) \
    for (Lanes left = (lanes), lane; left && (lane = (Lanes)__builtin_ctz(left), 1); left &= left - 1)

static inline uint64_t *row(int32_t operand) {
    return operand < 0 ? machine.constants[~operand] : machine.warp->registers[operand];
}
static inline uint64_t *operand(int i) { return row(machine.now->operands[i]); }

static inline uint64_t low_bits(unsigned bits) { return bits < 64 ? (1ull << bits) - 1 : ~0ull; }

static inline uint64_t extend(Type type, uint64_t x) {
    const uint64_t sign = (uint64_t)(type.kind == SIGNED) << (type.bits - 1);
    return ((x & low_bits(type.bits)) ^ sign) - sign;
}

/* Of two extended integers. */
static inline int is_less(Type type, uint64_t a, uint64_t b) {
    return type.kind == SIGNED ? (int64_t)a < (int64_t)b : a < b;
}

/* runner.c */
_Noreturn void fail(CUresult code, unsigned lane, const char *format, ...)
    __attribute__((format(printf, 3, 4)));
void *resized(void *memory, size_t size);
Lanes lanes_where(const uint64_t *predicate);

/* Each runs `machine.now` in these lanes of `machine.warp`. */
void run_integer(Lanes lanes);
void run_float(Lanes lanes);
void run_memory(Lanes lanes);
void run_collective(Lanes lanes);

/* These take the whole warp. memory.c and tensor_cores.c */
void run_ldmatrix(void);
void run_mma(void);

/* floats.c */
double decode_float(Type type, uint64_t bits);
uint64_t encode_float(Type type, Rounding rounding, double x);

/* What an atomic or a reduction makes of two values. integers.c and floats.c */
uint64_t combine(How how, Type type, uint64_t a, uint64_t b);
uint64_t add_floats(Type type, unsigned count, unsigned flags, uint64_t a, uint64_t b);

/* memory.c */
void memory_begin_launch(void);
void memory_begin_block(void);

/* races.c */
typedef enum { READ, WRITE, ATOMIC, COMPARE_AND_SWAP } Access;
void note_access(Access access, Space space, uint64_t address, unsigned size, unsigned lane);
void order_lanes(Lanes lanes);
void order_block(void);

#endif
