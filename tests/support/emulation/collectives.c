/* Instructions that threads of a warp run together. runner.c has brought all of them here. */
#include "machine.h"

/* Operands: the result, whether the source was in range, the value, the source and its limits. */
static void shuffle(Lanes lanes) {
    Row taken;
    EACH_LANE(lanes) {
        const int b = operand(3)[lane] & 31, clamp = operand(4)[lane] & 31;
        const int segment = operand(4)[lane] >> 8 & 31, self = (int)lane;
        const int base = self & segment, limit = base | (clamp & ~segment);
        const How how = machine.now->how;
        int source = how == HOW_UP     ? self - b
                     : how == HOW_DOWN ? self + b
                     : how == HOW_BFLY ? self ^ b
                                       : base | (b & ~segment);
        const int in_range = how == HOW_UP ? source >= limit : source <= limit;
        if (!in_range) source = self;
        if (!(lanes >> source & 1))
            fail(CUDA_ERROR_LAUNCH_FAILED, lane, "a shuffle reads lane %d, which takes no part", source);
        taken[lane] = operand(2)[source];
        operand(1)[lane] = (uint64_t)in_range;
    }
    EACH_LANE(lanes) operand(0)[lane] = taken[lane];
}

static uint64_t vote(Lanes lanes) {
    const Lanes ayes = lanes_where(operand(1)) & lanes;
    switch (machine.now->how) {
    case HOW_ALL: return ayes == lanes;
    case HOW_ANY: return ayes != 0;
    case HOW_UNI: return ayes == lanes || !ayes;
    default: return ayes;
    }
}

static uint64_t reduce(Lanes lanes) {
    uint64_t total = operand(1)[__builtin_ctz(lanes)];
    EACH_LANE(lanes & (lanes - 1))
        total = combine(machine.now->how, machine.now->type, total, operand(1)[lane]);
    return total;
}

static void broadcast(Lanes lanes, uint64_t value) { EACH_LANE(lanes) operand(0)[lane] = value; }

void run_collective(Lanes lanes) {
    switch (machine.now->op) {
    case OP_SYNCWARP: order_lanes(lanes); break; /* the others do not order memory */
    case OP_SHFL: shuffle(lanes); break;
    case OP_VOTE: broadcast(lanes, vote(lanes)); break;
    case OP_REDUX: broadcast(lanes, reduce(lanes)); break;
    case OP_LDMATRIX: run_ldmatrix(); break;
    case OP_MMA: run_mma(); break;
    }
}
