/* Control flow. A block runs one warp at a time, each as far as it can go. Every thread has its own
 * program counter, and those with the lowest run together, which brings them back into step. */
#include <fenv.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "machine.h"

Machine machine;

static Warp warps[MAX_BLOCK / WARP_SIZE];
static unsigned warp_count;
static const Instruction *code;
static jmp_buf failure;

void fail(CUresult result, unsigned lane, const char *format, ...) {
    const Image *image = machine.launch->image;
    char cause[256];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(cause, sizeof cause, format, arguments);
    va_end(arguments);
    const char *text = TABLE(char, image, image->text);
    for (unsigned line = 1; line < machine.now->line; line++) text = strchr(text, '\n') + 1;
    text += strspn(text, " \t");
    snprintf(control.fault, sizeof control.fault, "%.64s, block %u, thread %u: %s\nPTX line %u: %.*s",
             (const char *)image + machine.launch->entry->name, machine.block,
             machine.warp->index * WARP_SIZE + lane, cause, machine.now->line,
             (int)strcspn(text, "\n"), text);
    fprintf(stderr, "%s\n", control.fault);
    longjmp(failure, (int)result);
}

void *resized(void *memory, size_t size) {
    if (!(memory = realloc(memory, size + 1))) longjmp(failure, CUDA_ERROR_LAUNCH_OUT_OF_RESOURCES);
    return memory;
}

Lanes lanes_where(const uint64_t *predicate) {
    Lanes lanes = 0;
    for (int lane = 0; lane < WARP_SIZE; lane++) lanes |= (Lanes)(predicate[lane] & 1) << lane;
    return lanes;
}

static unsigned first(Lanes lanes) { return (unsigned)__builtin_ctz(lanes); }

static void move(Lanes lanes, uint32_t pc) { EACH_LANE(lanes) machine.warp->pc[lane] = pc; }

static Lanes lanes_at(const Warp *warp, Lanes among, uint32_t pc) {
    Lanes found = 0;
    for (int lane = 0; lane < WARP_SIZE; lane++) found |= (Lanes)(warp->pc[lane] == pc) << lane;
    return found & among;
}

/* Runs a collective for each group of the threads waiting at it that is now complete. */
static void meet(uint32_t pc) {
    Warp *warp = machine.warp;
    const uint64_t *masks = row(machine.now->members);
    for (Lanes here = lanes_at(warp, warp->waiting, pc); here;) {
        const Lanes members = (Lanes)masks[first(here)];
        if (!(members & here & -here))
            fail(CUDA_ERROR_LAUNCH_FAILED, first(here), "the thread is not in its own mask");
        EACH_LANE(members & here)
            if ((Lanes)masks[lane] != members)
                fail(CUDA_ERROR_LAUNCH_FAILED, lane, "threads that meet have different masks");
        if (!(members & warp->present & ~here)) {
            run_collective(members & here);
            warp->waiting &= ~members;
            move(members & here, pc + 1);
        }
        here &= ~members;
    }
}

/* Runs threads that are in step, until they part, wait, or reach `others`, the next thread's place. */
static void run_together(Lanes together, uint32_t pc, uint32_t others) {
    Warp *warp = machine.warp;
    while (pc < others) {
        const Instruction *now = machine.now = &code[pc++];
        machine.launch->counters->instructions++;
        Lanes lanes = together;
        if (now->guard) lanes &= lanes_where(row(now->guard)) ^ (now->flags & FLAG_UNLESS ? ~0u : 0);
        if (!lanes) continue;
        if (now->op < OP_FADD) {
            run_integer(lanes);
        } else if (now->op < OP_LD) {
            run_float(lanes);
        } else if (now->op < OP_SYNCWARP) {
            run_memory(lanes);
        } else if (now->op == OP_ACTIVEMASK) {
            EACH_LANE(lanes) operand(0)[lane] = lanes;
        } else if (now->op == OP_BRA && lanes == together) {
            pc = (uint32_t)operand(0)[0];
        } else {
            move(together, pc);
            switch (now->op) {
            case OP_CALL: EACH_LANE(lanes) operand(1)[lane] = pc; /* fall through */
            case OP_BRA:
            case OP_RET: EACH_LANE(lanes) warp->pc[lane] = (uint32_t)operand(0)[lane]; break;
            case OP_EXIT: warp->live &= ~lanes; break;
            case OP_TRAP: fail(CUDA_ERROR_LAUNCH_FAILED, first(lanes), "the kernel traps");
            default:
                move(lanes, pc - 1);
                warp->waiting |= lanes;
                if (now->op != OP_BAR) meet(pc - 1);
            }
            return;
        }
    }
    move(together, pc);
}

static uint32_t lowest_pc(const Warp *warp, Lanes among) {
    uint32_t pc = UINT32_MAX;
    EACH_LANE(among) pc = warp->pc[lane] < pc ? warp->pc[lane] : pc;
    return pc;
}

static void run_warp(Warp *warp) {
    machine.warp = warp;
    for (Lanes ready; (ready = warp->live & ~warp->waiting);) {
        const uint32_t pc = lowest_pc(warp, ready);
        const Lanes together = lanes_at(warp, ready, pc);
        run_together(together, pc, lowest_pc(warp, ready & ~together));
    }
}

/* Fails unless all these threads of a warp wait at `pc`. */
static void require_at(Warp *warp, Lanes expected, uint32_t pc) {
    const Lanes missing = expected & ~lanes_at(warp, warp->waiting, pc);
    if (!missing) return;
    const unsigned lane = first(missing);
    const char *group = code[pc].op == OP_BAR ? "block" : "warp";
    machine.warp = warp, machine.now = &code[pc];
    if (warp->live >> lane & 1)
        fail(CUDA_ERROR_LAUNCH_FAILED, lane, "the %s diverges: this thread waits at line %u instead",
             group, code[warp->pc[lane]].line);
    fail(CUDA_ERROR_LAUNCH_FAILED, lane, "the %s diverges: this thread has exited", group);
}

/* Once no thread can run, either all have exited or all must be at one barrier, which they pass. */
static int pass_barrier(void) {
    const Instruction *barrier = NULL;
    for (Warp *warp = warps; warp < warps + warp_count; warp++) {
        machine.warp = warp;
        EACH_LANE(warp->waiting) {
            const Instruction *at = &code[warp->pc[lane]];
            if (at->op == OP_BAR) barrier = at;
            else require_at(warp, (Lanes)row(at->members)[lane] & warp->present, warp->pc[lane]);
        }
    }
    if (!barrier) return 0;
    const uint32_t pc = (uint32_t)(barrier - code);
    unsigned votes = 0;
    machine.now = barrier;
    for (Warp *warp = warps; warp < warps + warp_count; warp++) {
        require_at(machine.warp = warp, warp->present, pc);
        votes += (unsigned)__builtin_popcount(lanes_where(operand(2)) & warp->present);
    }
    if (barrier->how == HOW_AND) votes = votes == machine.launch->block;
    if (barrier->how == HOW_OR) votes = votes > 0;
    for (Warp *warp = warps; warp < warps + warp_count; warp++) {
        machine.warp = warp, warp->waiting = 0;
        EACH_LANE(warp->present) operand(0)[lane] = votes, warp->pc[lane] = pc + 1;
    }
    return 1;
}

static void begin_warp(Warp *warp) {
    const Launch *launch = machine.launch;
    const unsigned before = warp->index * WARP_SIZE;
    warp->live = warp->present = (Lanes)low_bits(launch->block - before), warp->waiting = 0;
    for (unsigned lane = 0; lane < WARP_SIZE; lane++) {
        warp->pc[lane] = launch->entry->start;
        warp->registers[REG_TID][lane] = before + lane;
        warp->registers[REG_NTID][lane] = launch->block;
        warp->registers[REG_CTAID][lane] = machine.block;
        warp->registers[REG_NCTAID][lane] = launch->grid;
        warp->registers[REG_LANEID][lane] = lane;
        warp->registers[REG_WARPID][lane] = warp->index;
        warp->registers[REG_DYNAMIC_SMEM_SIZE][lane] = launch->shared;
    }
}

static void run_block(void) {
    memory_begin_block();
    for (unsigned i = 0; i < warp_count; i++) begin_warp(&warps[i]);
    do {
        order_block();
        for (unsigned i = 0; i < warp_count; i++) run_warp(&warps[i]);
    } while (pass_barrier());
}

static void run_grid(const Launch *launch) {
    static Row *registers;
    static size_t room;
    const Image *image = launch->image;
    machine.launch = launch;
    code = TABLE(Instruction, image, image->code);
    machine.constants = resized(machine.constants, image->constants.size * sizeof(Row));
    for (unsigned i = 0; i < image->constants.size; i++)
        for (int lane = 0; lane < WARP_SIZE; lane++)
            machine.constants[i][lane] = TABLE(uint64_t, image, image->constants)[i];
    warp_count = (launch->block + WARP_SIZE - 1) / WARP_SIZE;
    const size_t each = launch->entry->registers;
    if (room < warp_count * each) {
        registers = resized(registers, warp_count * each * sizeof(Row));
        memset(registers, 0xb5, (room = warp_count * each) * sizeof(Row));
    }
    for (unsigned i = 0; i < warp_count; i++)
        warps[i] = (Warp){.index = i, .registers = registers + i * each};
    memory_begin_launch();
    /* Odd blocks come first, so that a kernel that counts on the order of blocks goes wrong. */
    for (int parity = 1; parity >= 0; parity--)
        for (machine.block = (unsigned)parity; machine.block < launch->grid; machine.block += 2)
            run_block();
}

int run_launch(const Launch *launch) {
    fenv_t callers;
    fegetenv(&callers);
    fesetenv(FE_DFL_ENV);
    control.fault[0] = 0;
    const int result = setjmp(failure);
    if (!result) run_grid(launch);
    fesetenv(&callers);
    return result;
}
