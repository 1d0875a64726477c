/* Questions for the CPU and the dynamic loader. */
#include <dlfcn.h>
#include <stdint.h>
#include <string.h>

#if defined(__x86_64__)
#include <cpuid.h>
#elif defined(__aarch64__) && defined(__linux__)
#include <sys/auxv.h>
#endif

#include "mode.h"
#include "runtime.h"

int sf_cpu_supports(const char *target) {
#if defined(__x86_64__)
    /* __builtin_cpu_supports also asks whether the system saves the wide registers. */
    unsigned a, b, c, d;
    const int f16c = __get_cpuid(1, &a, &b, &c, &d) && (c & bit_F16C);
    const int avx2 = f16c && __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma");
    if (!strcmp(target, "avx2")) return avx2;
    if (!strcmp(target, "avx512"))
        return avx2 && __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512bw") &&
               __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512vl");
#elif defined(__aarch64__) && defined(__linux__)
    const unsigned long half = HWCAP_FPHP | HWCAP_ASIMDHP;
    if (!strcmp(target, "neon")) return (getauxval(AT_HWCAP) & half) == half;
#elif defined(__aarch64__) && defined(__APPLE__)
    if (!strcmp(target, "neon")) return 1;
#endif
    return !strcmp(target, "scalar");
}

#if defined(__x86_64__)
typedef uint32_t four_words __attribute__((vector_size(16)));

/* Whether vdpbf16ps means what sf.mac_pairs does. The lanes try the order of the two steps, a
 * subnormal operand, a subnormal first sum, and a sum just below the least normal number. */
static int pairs_are_as_specified(void) {
    const four_words a = {0x3380bf80, 0x00400000, 0x1f802000, 0x99c00000};
    const four_words b = {0x3f803f80, 0x71800000, 0x20002000, 0x1a000000};
    four_words sums = {0x3f800000, 0, 0, 0x00800000};
    __asm__ volatile("vdpbf16ps %2, %1, %0" : "+x"(sums) : "x"(a), "x"(b));
    return sums[0] == 0 && sums[1] == 0 && sums[2] == 0x00800000 && sums[3] == 0;
}
#endif

int sf_multiplies_pairs(void) {
#if defined(__x86_64__)
    /* Intel's cores have the instruction too, but do two FMAs in less time. */
    unsigned a, b, c, d;
    const int has_it = __get_cpuid_count(7, 1, &a, &b, &c, &d) && (a & 1 << 5);
    return has_it && sf_cpu_supports("avx512") && __builtin_cpu_is("amd") && pairs_are_as_specified();
#else
    return 0;
#endif
}

int sf_cpu_features(uint64_t *words) {
    int count = 0;
#if defined(__x86_64__)
    static const unsigned leaves[][2] = {{1, 0}, {7, 0}, {7, 1}, {0x80000001, 0}};
    for (unsigned i = 0; i < sizeof leaves / sizeof *leaves; i++) {
        unsigned a = 0, b = 0, c = 0, d = 0;
        __get_cpuid_count(leaves[i][0], leaves[i][1], &a, &b, &c, &d);
        words[count++] = (uint64_t)a << 32 | (leaves[i][0] == 1 ? 0 : b); /* that b names the core */
        words[count++] = (uint64_t)c << 32 | d;
    }
#elif defined(__aarch64__) && defined(__linux__)
    words[count++] = getauxval(AT_HWCAP);
    words[count++] = getauxval(AT_HWCAP2);
#endif
    words[count++] = sf_cpu_supports("avx2") | sf_cpu_supports("avx512") << 1; /* as the system allows */
    return count;
}

uint64_t sf_enter_default_mode(void) { return sf_enter_mode(); }
void sf_leave_default_mode(uint64_t saved) { sf_leave_mode(saved); }

void *sf_load(const char *path, const char *symbol, void **library) {
    *library = dlopen(path, RTLD_NOW | RTLD_LOCAL);
    return *library ? dlsym(*library, symbol) : NULL;
}

void sf_unload(void *library) { dlclose(library); }

const char *sf_load_error(void) {
    const char *message = dlerror();
    return message ? message : "unknown error";
}
