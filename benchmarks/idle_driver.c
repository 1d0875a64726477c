/* A CUDA driver with one H100 that does nothing, so that a call's time is all the caller's. */
#include <stddef.h>
#include <stdint.h>

static _Thread_local uintptr_t context;
static uintptr_t next_address = (uintptr_t)1 << 46;

long launches;

#define GIVES(function, type, value) \
    int function(type *result) { return *result = (value), 0; }

GIVES(cuDeviceGetCount, int, 1)
GIVES(cuDeviceGet, int, 0)
GIVES(cuDeviceGetName, char, 0)
GIVES(cuDevicePrimaryCtxRetain, uintptr_t, 1)
GIVES(cuCtxGetCurrent, uintptr_t, context)
GIVES(cuCtxGetDevice, int, 0)
GIVES(cuModuleLoadData, uintptr_t, 1)
GIVES(cuModuleGetFunction, uintptr_t, 1)

int cuInit(void) { return 0; }
int cuFuncSetAttribute(void) { return 0; }
int cuMemFree_v2(void) { return 0; }
int cuMemcpyHtoDAsync_v2(void) { return 0; }
int cuStreamSynchronize(void) { return 0; }
int cuLaunchKernel(void) { return launches++, 0; }
int cuCtxPushCurrent_v2(uintptr_t pushed) { return context = pushed, 0; }
int cuCtxPopCurrent_v2(uintptr_t *popped) { return *popped = context, context = 0, 0; }
int cuMemGetInfo_v2(size_t *available, size_t *total) { return *available = *total = (size_t)80 << 30, 0; }

int cuDeviceGetAttribute(int *value, int attribute) {
    enum { MULTIPROCESSORS = 16, MAJOR = 75 };
    return *value = attribute == MULTIPROCESSORS ? 132 : attribute == MAJOR ? 9 : 0, 0;
}

int cuMemAlloc_v2(uintptr_t *address, size_t size) {
    *address = next_address;
    next_address += (size + 255) / 256 * 256;
    return 0;
}
