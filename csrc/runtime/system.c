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

uint64_t sf_enter_default_mode(void) { return sf_enter_mode(); }
void sf_leave_default_mode(uint64_t saved) { sf_leave_mode(saved); }

void *sf_load(const char *path, const char *symbol) {
    void *library = dlopen(path, RTLD_NOW | RTLD_LOCAL);
    return library ? dlsym(library, symbol) : NULL;
}

const char *sf_load_error(void) {
    const char *message = dlerror();
    return message ? message : "unknown error";
}
