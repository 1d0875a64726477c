/* The floating-point mode. Generated code runs with rounding to nearest, subnormals kept and traps
 * off, whatever the caller has set. Writing the control register is slow, so it is read first. */
#ifndef SIMDFRAG_MODE_H
#define SIMDFRAG_MODE_H

#include <stdint.h>

#if defined(__x86_64__)
#include <xmmintrin.h>
#define SF_DEFAULT_MODE 0x1f80
static inline uint64_t sf_get_mode(void) { return _mm_getcsr() & ~0x3fu; /* less sticky flags */ }
static inline void sf_set_mode(uint64_t mode) { _mm_setcsr((unsigned)mode); }
#elif defined(__aarch64__)
#define SF_DEFAULT_MODE 0
static inline uint64_t sf_get_mode(void) {
    uint64_t mode;
    __asm__ volatile("mrs %0, fpcr" : "=r"(mode));
    return mode;
}
static inline void sf_set_mode(uint64_t mode) { __asm__ volatile("msr fpcr, %0" : : "r"(mode)); }
#else
#include <fenv.h>
#define SF_DEFAULT_MODE FE_TONEAREST
static inline uint64_t sf_get_mode(void) { return (uint64_t)fegetround(); }
static inline void sf_set_mode(uint64_t mode) { fesetround((int)mode); }
#endif

static inline uint64_t sf_enter_mode(void) {
    const uint64_t saved = sf_get_mode();
    if (saved != SF_DEFAULT_MODE) sf_set_mode(SF_DEFAULT_MODE);
    return saved;
}

static inline void sf_leave_mode(uint64_t saved) {
    if (saved != SF_DEFAULT_MODE) sf_set_mode(saved);
}

#endif
