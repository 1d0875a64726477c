/* An array on the heap, freed at the end of its scope, in place of one in the arena. */
#include <stdlib.h>

static inline __attribute__((unused)) void *new_block(volatile char *place, size_t size,
                                                      size_t alignment) {
    void *block;
    place[0] = place[size - 1] = 0; /* the runtime must still have made room for it */
    if ((uintptr_t)place % alignment || posix_memalign(&block, alignment, size)) abort();
    return block;
}

static inline __attribute__((unused)) void free_block(void *const *block) { free(*block); }

#define OWN_BLOCK(T, name, place, size, alignment) \
    __attribute__((cleanup(free_block))) void *const name##_block = \
        new_block(place, size, alignment); \
    T *const name = name##_block
