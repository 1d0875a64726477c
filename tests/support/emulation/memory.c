/* Loads, stores, copies and atomics: state spaces, bounds, alignment and counters. */
#include <string.h>

#include "machine.h"

enum { SPACES = PARAM + 1, JUNK = 0xa7, BANKS = 32 };
enum { LINE = 16 }; /* the bytes of an asynchronous copy, and of a row for ldmatrix */

static uint64_t window(Space space) { return (uint64_t)space << WINDOW_SHIFT; }

static const char *const names[] = {"generic", "global", "shared", "local", "constant", "parameter"};

static struct {
    uint8_t *bytes, *valid; /* `valid` is false in the gaps that the assembler leaves */
    size_t size;
} spaces[SPACES];
static struct { size_t start, size; } recent; /* allocation */

/* Asynchronous copies that no thread has waited for yet, for each thread of the block. */
typedef struct {
    uint32_t to;
    uint8_t bytes[LINE];
} Copy;
static struct Pending { Copy *copies; size_t count; } pending[MAX_BLOCK];

static void declare(Space space, Extent variable) {
    const size_t old = spaces[space].size, end = (size_t)variable.start + variable.size;
    if (end > old) {
        spaces[space].valid = resized(spaces[space].valid, spaces[space].size = end);
        memset(spaces[space].valid + old, 0, end - old);
    }
    memset(spaces[space].valid + variable.start, 1, variable.size);
}

static void allocate(Space space, size_t size) {
    spaces[space].bytes = memset(resized(spaces[space].bytes, size), JUNK, size);
}

void memory_begin_launch(void) {
    const Launch *launch = machine.launch;
    const Image *image = launch->image;
    const Entry *entry = launch->entry;
    recent.size = 0;
    for (Space space = GLOBAL; space <= PARAM; space++) {
        spaces[space].size = 0;
        for (unsigned i = 0; i < entry->variables[space].size; i++)
            declare(space, TABLE(Extent, image, entry->variables[space])[i]);
    }
    declare(SHARED, (Extent){image->dynamic_shared, launch->shared});
    spaces[GLOBAL].bytes = spaces[CONST].bytes = TABLE(uint8_t, image, image->data);
    allocate(SHARED, spaces[SHARED].size);
    allocate(LOCAL, spaces[LOCAL].size * launch->block);
    allocate(PARAM, spaces[PARAM].size);
    for (unsigned i = 0; i < entry->variables[PARAM].size; i++) {
        const Extent parameter = TABLE(Extent, image, entry->variables[PARAM])[i];
        memcpy(spaces[PARAM].bytes + parameter.start, launch->parameters[i], parameter.size);
    }
}

void memory_begin_block(void) {
    memset(spaces[SHARED].bytes, JUNK, spaces[SHARED].size);
    for (unsigned i = 0; i < machine.launch->block; i++) pending[i].count = 0;
}

static uint8_t *local(unsigned lane) {
    return spaces[LOCAL].bytes + (machine.warp->index * WARP_SIZE + lane) * spaces[LOCAL].size;
}

static inline int is_allocated(uint64_t address, unsigned size) {
    if (address - recent.start >= recent.size)
        recent.size = machine.launch->allocation(address, &recent.start);
    return recent.size && address - recent.start + size <= recent.size;
}

/* What one instruction touched, by lane. */
typedef struct {
    Lanes global, shared;
    Row address;
} Footprint;

static inline uint8_t *locate(Access access, Space space, uint64_t address, unsigned size,
                              unsigned lane, Footprint *footprint) {
    const uint64_t own = address >> WINDOW_SHIFT;
    int allocated = 0;
    if (space > GLOBAL) address = (uint32_t)address;
    else if (own == GLOBAL || (space == GENERIC && own && own < SPACES)) address -= window(space = own);
    else allocated = 1, space = GLOBAL;
    if (address & (size - 1))
        fail(CUDA_ERROR_MISALIGNED_ADDRESS, lane, "an access of %u bytes to %s memory is misaligned",
             size, names[space]);
    const uint8_t *valid = spaces[space].valid;
    if (allocated ? !is_allocated(address, size)
                  : address + size > spaces[space].size || !valid[address] || !valid[address + size - 1])
        fail(CUDA_ERROR_ILLEGAL_ADDRESS, lane, "an access is out of bounds of %s memory, at %#llx",
             names[space], (unsigned long long)address);
    if (space > SHARED && access != READ && (space != LOCAL || machine.now->op == OP_ATOM))
        fail(CUDA_ERROR_ILLEGAL_ADDRESS, lane, "this cannot write to %s memory", names[space]);
    if (space == LOCAL) return local(lane) + address;
    if (space <= SHARED && !(machine.now->flags & FLAG_VOLATILE))
        note_access(access, space, address, size, lane);
    footprint->address[lane] = address;
    footprint->global |= (Lanes)allocated << lane;
    footprint->shared |= (Lanes)(space == SHARED) << lane;
    return allocated ? (uint8_t *)address : spaces[space].bytes + address;
}

/* The lanes whose address, in units of 2**shift bytes, no lower lane has. */
static Lanes distinct(Lanes lanes, const Row address, int shift) {
    Lanes found = 0;
    uint64_t highest = 0;
    EACH_LANE(lanes) {
        const uint64_t unit = address[lane] >> shift;
        Lanes earlier = unit > highest ? 0 : found;
        while (earlier && address[__builtin_ctz(earlier)] >> shift != unit) earlier &= earlier - 1;
        if (!earlier) found |= 1u << lane;
        if (unit > highest) highest = unit;
    }
    return found;
}

/* A pass serves one word from each bank. Wide accesses go by half or quarter warps. */
static unsigned extra_passes(Lanes lanes, const Row address, unsigned size) {
    const unsigned group = size > 4 ? WARP_SIZE * 4 / size : WARP_SIZE;
    unsigned extra = 0;
    for (unsigned start = 0; start < WARP_SIZE; start += group) {
        uint8_t words[BANKS] = {0}, most = 1;
        EACH_LANE(distinct(lanes & (Lanes)(low_bits(group) << start), address, 2))
            most += ++words[address[lane] / 4 % BANKS] > most;
        extra += most - 1u;
    }
    return extra;
}

static void count(Access access, const Footprint *footprint, unsigned size) {
    Counters *counters = machine.launch->counters;
    const size_t bytes =
        size * (size_t)__builtin_popcount(distinct(footprint->global, footprint->address, 0));
    if (access != WRITE) counters->loaded += bytes;
    if (access != READ) counters->stored += bytes;
    if (footprint->shared)
        counters->bank_conflicts += extra_passes(footprint->shared, footprint->address, size);
}

static inline uint64_t get(const uint8_t *at, unsigned size) {
    return size == 1 ? *at : size == 2 ? *(uint16_t *)at : size == 4 ? *(uint32_t *)at : *(uint64_t *)at;
}

static inline void put(uint8_t *at, unsigned size, uint64_t value) {
    if (size == 1) *at = (uint8_t)value;
    else if (size == 2) *(uint16_t *)at = (uint16_t)value;
    else if (size == 4) *(uint32_t *)at = (uint32_t)value;
    else *(uint64_t *)at = value;
}

/* Operands, after the address: the old value, and one or two arguments. */
static void update(uint8_t *at, unsigned size, unsigned lane, int is_global) {
    const Instruction *now = machine.now;
    const uint64_t old = get(at, size), b = operand(3)[lane];
    const unsigned flags = now->type.kind == F32 && is_global ? FLAG_FTZ : 0;
    put(at, size,
        now->how == HOW_CAS     ? (old == extend(now->type, b) ? operand(4)[lane] : old)
        : now->type.kind >= F16 ? add_floats(now->type, now->count, flags, old, b)
                                : combine(now->how, now->type, old, b));
    operand(2)[lane] = old;
}

static void run_access(Lanes lanes) {
    const Instruction *now = machine.now;
    const unsigned each = now->type.bits / 8u, size = each * now->count;
    const Access access = now->op == OP_LD      ? READ
                          : now->op == OP_ST    ? WRITE
                          : now->how == HOW_CAS ? COMPARE_AND_SWAP
                                                : ATOMIC;
    const uint64_t *base = operand(0), offset = operand(1)[0];
    Footprint footprint;
    footprint.global = footprint.shared = 0;
    EACH_LANE(lanes) {
        uint8_t *at = locate(access, now->space, base[lane] + offset, size, lane, &footprint);
        if (now->op == OP_ATOM) update(at, size, lane, !(footprint.shared >> lane & 1));
        else for (int i = 0; i < now->count; i++, at += each) {
            if (access == READ) operand(2 + i)[lane] = extend(now->type, get(at, each));
            else put(at, each, operand(2 + i)[lane]);
        }
    }
    count(access, &footprint, size);
}

/* Operands, after the address: a register for each matrix. */
void run_ldmatrix(void) {
    const Instruction *now = machine.now;
    const uint16_t *rows[WARP_SIZE];
    Footprint footprint = {0};
    /* Before sm_80, even the addresses that name no row must be valid. */
    const Lanes naming = (Lanes)low_bits(8u * now->count);
    EACH_LANE(machine.launch->image->arch < 80 ? ~0u : naming)
        rows[lane] = (uint16_t *)locate(READ, SHARED, operand(0)[lane] + operand(1)[0], LINE, lane, &footprint);
    footprint.shared = naming;
    machine.launch->counters->ldmatrices++;
    count(READ, &footprint, LINE);
    for (unsigned i = 0; i < now->count; i++) EACH_LANE(~0u) {
        uint64_t word = 0;
        for (unsigned half = 0; half < 2; half++) {
            const unsigned line = lane / 4, place = lane % 4 * 2 + half, turned = now->flags & FLAG_TRANS;
            const unsigned row = 8 * i + (turned ? place : line), column = turned ? line : place;
            note_access(READ, SHARED, footprint.address[row] + 2 * column, 2, lane);
            word |= (uint64_t)rows[row][column] << 16 * half;
        }
        operand(2 + (int)i)[lane] = word;
    }
}

/* Operands: two addresses, the size, and the bytes to read. Until the wait the target holds junk. */
static void begin_copies(Lanes lanes) {
    Footprint source = {0}, target = {0}, ragged = {0};
    EACH_LANE(lanes) {
        const uint64_t to = operand(0)[lane] + operand(1)[0], from = operand(2)[lane] + operand(3)[0];
        const uint32_t size = (uint32_t)operand(5)[lane];
        if (operand(4)[lane] != LINE || size > LINE)
            fail(CUDA_ERROR_LAUNCH_FAILED, lane, "a copy must write 16 bytes, and read no more");
        if (size && from % LINE) fail(CUDA_ERROR_MISALIGNED_ADDRESS, lane, "a copy's source is misaligned");
        Copy copy = {(uint32_t)to, {0}};
        if (size == LINE) memcpy(copy.bytes, locate(READ, GLOBAL, from, LINE, lane, &source), LINE);
        else for (unsigned i = 0; i < size; i++, machine.launch->counters->loaded++)
            copy.bytes[i] = *locate(READ, GLOBAL, from + i, 1, lane, &ragged);
        memset(locate(WRITE, SHARED, to, LINE, lane, &target), JUNK, LINE);
        struct Pending *own = &pending[machine.warp->index * WARP_SIZE + lane];
        if (own->count % 64 == 0) own->copies = resized(own->copies, (own->count + 64) * sizeof copy);
        own->copies[own->count++] = copy;
    }
    machine.launch->counters->async_copies++;
    count(READ, &source, LINE);
    count(WRITE, &target, LINE);
}

/* The last lands first, since nothing orders them. */
static void finish_copies(Lanes lanes) {
    EACH_LANE(lanes)
        for (struct Pending *own = &pending[machine.warp->index * WARP_SIZE + lane]; own->count;) {
            const Copy *copy = &own->copies[--own->count];
            note_access(WRITE, SHARED, copy->to, LINE, lane);
            memcpy(spaces[SHARED].bytes + copy->to, copy->bytes, LINE);
        }
}

void run_memory(Lanes lanes) {
    const Instruction *now = machine.now;
    const Space space = now->space;
    uint64_t *to = operand(0);
    const uint64_t *from = operand(1), base = space == GLOBAL ? 0 : window(space);
    switch (now->op) {
    case OP_COPY: /* an argument or a result, from one frame to another */
        EACH_LANE(lanes) memcpy(local(lane) + to[0], local(lane) + from[0], operand(2)[0]);
        break;
    case OP_CVTA:
        EACH_LANE(lanes) to[lane] = now->how == HOW_TO ? from[lane] - base : from[lane] + base;
        break;
    case OP_ISSPACEP:
        EACH_LANE(lanes) {
            const uint64_t own = from[lane] >> WINDOW_SHIFT;
            to[lane] = (own ? own : GLOBAL) == space;
        }
        break;
    case OP_CP_ASYNC: begin_copies(lanes); break;
    case OP_CP_WAIT: finish_copies(lanes); break;
    default: run_access(lanes);
    }
}
