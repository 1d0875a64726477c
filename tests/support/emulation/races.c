/* Finds conflicting accesses by two threads of a block that no barrier orders.
 *
 * It goes by which barriers lie between them, and not by the order in which they happened to run.
 * A barrier of the block orders everything, so only accesses since the last one are remembered. */
#include <string.h>

#include "machine.h"

enum { LINE = 32, KINDS = COMPARE_AND_SWAP + 1, WARPS = MAX_BLOCK / WARP_SIZE, SEVERAL = WARPS };

/* Who made one kind of access to one byte. Times are the warp's, and count its barriers. */
typedef struct {
    Lanes lanes;
    uint32_t warp : 6, time : 26;
} Touch;

typedef struct {
    uint64_t key, generation; /* a slot of an older generation is free */
    uint32_t touches[KINDS];  /* where the line's Touches are in `pool`, or 0 */
} Line;

static Line *lines;
static size_t slots, used;
static uint64_t generation;
static Touch (*pool)[LINE];
static size_t pool_size, pool_used;

static struct Clock {
    uint32_t now, whole; /* `whole` is the time of the last barrier of the whole warp */
    int partial;         /* whether `seen` is in use */
    uint32_t seen[WARP_SIZE][WARP_SIZE]; /* [a][b]: a is ordered after what b did before this time */
} clocks[WARPS];

void order_block(void) {
    generation++, used = 0, pool_used = 1;
    for (int i = 0; i < WARPS; i++) clocks[i].now = clocks[i].whole = 0, clocks[i].partial = 0;
}

void order_lanes(Lanes lanes) {
    struct Clock *clock = &clocks[machine.warp->index];
    if (++clock->now >> 26) fail(CUDA_ERROR_LAUNCH_FAILED, 0, "too many barriers to keep count of");
    if (lanes == machine.warp->present) {
        clock->whole = clock->now, clock->partial = 0;
        return;
    }
    if (!clock->partial) memset(clock->seen, 0, sizeof clock->seen), clock->partial = 1;
    for (int other = 0; other < WARP_SIZE; other++) {
        uint32_t time = lanes >> other & 1 ? clock->now : 0;
        EACH_LANE(lanes) time = clock->seen[lane][other] > time ? clock->seen[lane][other] : time;
        EACH_LANE(lanes) clock->seen[lane][other] = time;
    }
}

static inline Line *slot(uint64_t key) {
    size_t i = (key * 0x9e3779b97f4a7c15 >> 32) & (slots - 1);
    while (lines[i].generation == generation && lines[i].key != key) i = (i + 1) & (slots - 1);
    return &lines[i];
}

static void grow(void) {
    static Line *old;
    const size_t before = slots, after = slots ? 2 * slots : 1024;
    Line *fresh = memset(resized(old, after * sizeof(Line)), 0, after * sizeof(Line));
    old = lines, lines = fresh, slots = after;
    for (size_t i = 0; i < before; i++)
        if (old[i].generation == generation) *slot(old[i].key) = old[i];
}

static inline Line *find_line(uint64_t key, Access access) {
    if (2 * used >= slots) grow();
    Line *line = slot(key);
    if (line->generation != generation) *line = (Line){key, generation, {0}}, used++;
    if (!line->touches[access]) {
        if (pool_used >= pool_size) {
            pool = resized(pool, 2 * pool_used * sizeof *pool);
            pool_size = 2 * pool_used;
        }
        memset(pool[pool_used], 0, sizeof *pool);
        line->touches[access] = (uint32_t)pool_used++;
    }
    return line;
}

static inline void check(Touch before, Access kind, Space space, unsigned self) {
    static const char *const verbs[] = {"read", "wrote", "updated", "updated"};
    const char *memory = space == SHARED ? "shared" : "global";
    const struct Clock *clock = &clocks[machine.warp->index];
    if (!before.lanes) return;
    if (before.warp != machine.warp->index)
        fail(CUDA_ERROR_LAUNCH_FAILED, self, "two warps race on %s memory, which the other %s",
             memory, verbs[kind]);
    if (before.time < clock->whole) return;
    EACH_LANE(before.lanes & ~(1u << self))
        if (!clock->partial || before.time >= clock->seen[self][lane])
            fail(CUDA_ERROR_LAUNCH_FAILED, self, "two threads race on %s memory, which thread %u %s",
                 memory, before.warp * WARP_SIZE + lane, verbs[kind]);
}

void note_access(Access access, Space space, uint64_t address, unsigned size, unsigned lane) {
    /* A loop around compare-and-swap begins with a plain read, whose value it does not trust. */
    static const unsigned conflicts[KINDS] = {
        [READ] = 1 << WRITE | 1 << ATOMIC,
        [WRITE] = 1 << READ | 1 << WRITE | 1 << ATOMIC | 1 << COMPARE_AND_SWAP,
        [ATOMIC] = 1 << READ | 1 << WRITE,
        [COMPARE_AND_SWAP] = 1 << WRITE,
    };
    const unsigned warp = machine.warp->index, start = address % LINE;
    const struct Clock *clock = &clocks[warp];
    const Line *line = find_line(address / LINE * 2 + (space == SHARED), access);
    for (Access kind = READ; kind <= COMPARE_AND_SWAP; kind++)
        if (conflicts[access] >> kind & 1 && line->touches[kind])
            for (unsigned i = 0; i < size; i++)
                check(pool[line->touches[kind]][start + i], kind, space, lane);
    Touch *touch = pool[line->touches[access]] + start;
    for (unsigned i = 0; i < size; i++) {
        const Touch old = touch[i];
        const int alone = !old.lanes || access == WRITE || (old.warp == warp && old.time < clock->whole);
        touch[i] = (Touch){(alone ? 0 : old.lanes) | 1u << lane,
                           alone || old.warp == warp ? warp : SEVERAL, clock->now};
    }
}
