/* A stand-in for the CUDA driver library, with two devices. Work is done at once, whatever its
 * stream, so tests of ordering read the log of calls. assembler.py makes its images. */
#include <cuda.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

#include "runner.h"

enum { DEVICES = 2, MAX_DEPTH = 16, ALIGNMENT = 256, GARBAGE = 0xc9 };
enum { KIB = 1024, DEFAULT_SHARED = 48 * KIB, MAX_PARAMETERS = 4 * KIB };
enum { SPARSE = 1 << 30 }; /* from this size, an allocation takes only the pages that are touched */

struct CUctx_st { int device, retained; };
struct CUmod_st { int device; Image *image; struct CUfunc_st *functions; };
struct CUfunc_st { CUmodule module; const Entry *entry; unsigned dynamic_shared; /* the most */ };
struct CUevent_st { int device; };
typedef struct { size_t start, size; int device; } Allocation;

Control control;

static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static int initialised;
static struct CUctx_st primary[DEVICES] = {{0, 0}, {1, 0}};
static _Thread_local CUcontext stack[MAX_DEPTH];
static _Thread_local int depth;
static Allocation *allocations;
static size_t allocation_count;

int context_depth(void) { return depth; }
static int current(void) { return depth ? stack[depth - 1]->device : -1; }

/* ---- What every call does first ---- */

enum { NOTHING, INIT, CONTEXT, NO_CAPTURE }; /* each needs those before it too */

static CUresult begin(const char *name, int needs, CUstream stream) {
    pthread_mutex_lock(&mutex);
    if (control.call_count % 1024 == 0)
        control.calls = realloc(control.calls, (control.call_count + 1024) * sizeof(Call));
    control.calls[control.call_count++] =
        (Call){.name = name, .device = current(), .stream = (size_t)stream, .entry = ""};
    if (!strcmp(name, control.failing) && control.spared-- == 0) {
        control.failing[0] = 0;
        return control.failure;
    }
    if (needs >= INIT && !initialised) return CUDA_ERROR_NOT_INITIALIZED;
    if (needs >= NO_CAPTURE && control.capturing) return CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED;
    return needs >= CONTEXT && !depth ? CUDA_ERROR_INVALID_CONTEXT : CUDA_SUCCESS;
}

static void unlock(CUresult *unused) { (void)unused, pthread_mutex_unlock(&mutex); }
static Call *this_call(void) { return &control.calls[control.call_count - 1]; }

#define REQUIRE(condition, error) \
    if (!(condition)) return CUDA_ERROR_##error
#define BEGIN(name, needs, stream) \
    __attribute__((cleanup(unlock))) CUresult refusal = begin(#name, needs, stream); \
    if (refusal) return refusal
#define REQUIRE_DEVICE(device) REQUIRE(0 <= device && device < control.devices, INVALID_DEVICE)

/* ---- Errors ---- */

#define KNOWN(name, text) {CUDA_ERROR_##name, "CUDA_ERROR_" #name, text}
static const struct { CUresult code; const char *name, *text; } errors[] = {
    {CUDA_SUCCESS, "CUDA_SUCCESS", "no error"},
    KNOWN(INVALID_VALUE, "invalid argument"),
    KNOWN(OUT_OF_MEMORY, "out of memory"),
    KNOWN(NOT_INITIALIZED, "not initialised"),
    KNOWN(DEINITIALIZED, "shutting down"),
    KNOWN(NO_DEVICE, "no device"),
    KNOWN(INVALID_DEVICE, "no such device"),
    KNOWN(INVALID_IMAGE, "invalid image"),
    KNOWN(INVALID_CONTEXT, "invalid context"),
    KNOWN(NO_BINARY_FOR_GPU, "the image is for another architecture"),
    KNOWN(INVALID_HANDLE, "invalid handle"),
    KNOWN(NOT_FOUND, "no such symbol"),
    KNOWN(ILLEGAL_ADDRESS, "illegal address"),
    KNOWN(LAUNCH_OUT_OF_RESOURCES, "too many resources for a launch"),
    KNOWN(MISALIGNED_ADDRESS, "misaligned address"),
    KNOWN(LAUNCH_FAILED, "the launch failed"),
    KNOWN(STREAM_CAPTURE_UNSUPPORTED, "not permitted during a capture"),
    KNOWN(UNKNOWN, "unknown error"),
};

#define DESCRIBE(function, field) \
    CUresult function(CUresult code, const char **out) { \
        *out = NULL; \
        for (size_t i = 0; i < sizeof errors / sizeof *errors; i++) \
            if (errors[i].code == code) *out = errors[i].field; \
        return *out ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE; \
    }
DESCRIBE(cuGetErrorName, name)
DESCRIBE(cuGetErrorString, text)

/* ---- Devices and contexts ---- */

CUresult cuInit(unsigned flags) {
    BEGIN(cuInit, NOTHING, 0);
    REQUIRE(flags == 0, INVALID_VALUE);
    REQUIRE(control.devices, NO_DEVICE);
    initialised = 1;
    return CUDA_SUCCESS;
}

CUresult cuDriverGetVersion(int *version) {
    BEGIN(cuDriverGetVersion, NOTHING, 0);
    *version = control.version;
    return CUDA_SUCCESS;
}

CUresult cuDeviceGetCount(int *count) {
    BEGIN(cuDeviceGetCount, INIT, 0);
    *count = control.devices;
    return CUDA_SUCCESS;
}

CUresult cuDeviceGet(CUdevice *device, int ordinal) {
    BEGIN(cuDeviceGet, INIT, 0);
    REQUIRE_DEVICE(ordinal);
    *device = ordinal;
    return CUDA_SUCCESS;
}

CUresult cuDeviceGetName(char *name, int length, CUdevice device) {
    BEGIN(cuDeviceGetName, INIT, 0);
    REQUIRE_DEVICE(device);
    snprintf(name, (size_t)length, "Emulated GPU %d", device);
    return CUDA_SUCCESS;
}

/* The shared memory that a block can have by asking. */
static int most_shared(CUdevice device) {
    switch (control.arch[device]) {
    case 70: case 72: return 96 * KIB;
    case 75: return 64 * KIB;
    case 80: case 87: return 163 * KIB;
    case 90: case 100: case 103: case 110: return 227 * KIB;
    default: return control.arch[device] < 70 ? DEFAULT_SHARED : 99 * KIB;
    }
}

CUresult cuDeviceGetAttribute(int *value, CUdevice_attribute attribute, CUdevice device) {
    BEGIN(cuDeviceGetAttribute, INIT, 0);
    REQUIRE_DEVICE(device);
    switch (attribute) {
    case CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR: *value = control.arch[device] / 10; break;
    case CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR: *value = control.arch[device] % 10; break;
    case CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT: *value = control.multiprocessors; break;
    case CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_MULTIPROCESSOR: *value = 2048; break;
    case CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_BLOCK: *value = MAX_BLOCK; break;
    case CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK: *value = DEFAULT_SHARED; break;
    case CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN: *value = most_shared(device); break;
    default: return CUDA_ERROR_INVALID_VALUE;
    }
    return CUDA_SUCCESS;
}

CUresult cuDevicePrimaryCtxRetain(CUcontext *context, CUdevice device) {
    BEGIN(cuDevicePrimaryCtxRetain, INIT, 0);
    REQUIRE_DEVICE(device);
    *context = &primary[device];
    primary[device].retained = 1;
    return CUDA_SUCCESS;
}

CUresult cuCtxGetCurrent(CUcontext *context) {
    BEGIN(cuCtxGetCurrent, INIT, 0);
    *context = depth ? stack[depth - 1] : NULL;
    return CUDA_SUCCESS;
}

CUresult cuCtxGetDevice(CUdevice *device) {
    BEGIN(cuCtxGetDevice, CONTEXT, 0);
    *device = current();
    return CUDA_SUCCESS;
}

CUresult cuCtxPushCurrent(CUcontext context) {
    BEGIN(cuCtxPushCurrent, INIT, 0);
    REQUIRE(context == &primary[0] || context == &primary[1], INVALID_CONTEXT);
    REQUIRE(context->retained && depth < MAX_DEPTH, INVALID_CONTEXT);
    stack[depth++] = context;
    return CUDA_SUCCESS;
}

CUresult cuCtxPopCurrent(CUcontext *context) {
    BEGIN(cuCtxPopCurrent, CONTEXT, 0);
    depth--;
    if (context) *context = stack[depth];
    return CUDA_SUCCESS;
}

CUresult cuCtxSynchronize(void) {
    BEGIN(cuCtxSynchronize, NO_CAPTURE, 0);
    return CUDA_SUCCESS;
}

/* ---- Memory ---- */

static Allocation *find(size_t address, size_t size) {
    static size_t recent[64]; /* a kernel asks at every access */
    size_t *hint = &recent[address / 1024 % 64];
    for (size_t i = *hint, left = allocation_count; left--; i--) {
        if (i >= allocation_count) i = allocation_count - 1;
        Allocation *a = &allocations[i];
        if (size <= a->size && address - a->start <= a->size - size) return *hint = i, a;
    }
    return NULL;
}

static int on_device(size_t address, size_t size, int device) {
    const Allocation *a = find(address, size);
    return a && a->device == device;
}

static size_t free_bytes(void) {
    const size_t used = control.used[current()];
    return control.memory > used ? control.memory - used : 0;
}

CUresult cuMemAlloc(CUdeviceptr *address, size_t size) {
    BEGIN(cuMemAlloc, NO_CAPTURE, 0);
    REQUIRE(size, INVALID_VALUE);
    REQUIRE(size <= free_bytes(), OUT_OF_MEMORY);
    void *memory;
    if (size >= SPARSE) {
        const int flags = MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE;
        memory = mmap(NULL, size, PROT_READ | PROT_WRITE, flags, -1, 0);
        REQUIRE(memory != MAP_FAILED, OUT_OF_MEMORY);
    } else {
        REQUIRE(!posix_memalign(&memory, ALIGNMENT, size), OUT_OF_MEMORY);
        memset(memory, GARBAGE, size);
    }
    allocations = realloc(allocations, (allocation_count + 1) * sizeof *allocations);
    allocations[allocation_count++] = (Allocation){(size_t)memory, size, current()};
    control.used[current()] += this_call()->size = size;
    *address = (size_t)memory;
    return CUDA_SUCCESS;
}

CUresult cuMemFree(CUdeviceptr address) {
    BEGIN(cuMemFree, NO_CAPTURE, 0);
    Allocation *a = find(address, 1);
    REQUIRE(a && a->start == address, INVALID_VALUE);
    control.used[a->device] -= this_call()->size = a->size;
    if (a->size >= SPARSE)
        munmap((void *)a->start, a->size);
    else
        free((void *)a->start);
    *a = allocations[--allocation_count];
    return CUDA_SUCCESS;
}

CUresult cuMemGetInfo(size_t *available, size_t *total) {
    BEGIN(cuMemGetInfo, CONTEXT, 0);
    *available = free_bytes();
    *total = control.memory;
    return CUDA_SUCCESS;
}

static CUresult copy(size_t to, int to_device, size_t from, int from_device, size_t size) {
    this_call()->size = size;
    if (!size) return CUDA_SUCCESS;
    REQUIRE(to_device ? find(to, size) != NULL : !find(to, 1), INVALID_VALUE);
    REQUIRE(from_device ? find(from, size) != NULL : !find(from, 1), INVALID_VALUE);
    memmove((void *)to, (void *)from, size);
    return CUDA_SUCCESS;
}

CUresult cuMemcpyHtoDAsync(CUdeviceptr to, const void *from, size_t size, CUstream stream) {
    BEGIN(cuMemcpyHtoDAsync, NO_CAPTURE, stream);
    return copy(to, 1, (size_t)from, 0, size);
}

CUresult cuMemcpyDtoHAsync(void *to, CUdeviceptr from, size_t size, CUstream stream) {
    BEGIN(cuMemcpyDtoHAsync, NO_CAPTURE, stream);
    return copy((size_t)to, 0, from, 1, size);
}

CUresult cuMemcpyDtoDAsync(CUdeviceptr to, CUdeviceptr from, size_t size, CUstream stream) {
    BEGIN(cuMemcpyDtoDAsync, NO_CAPTURE, stream);
    return copy(to, 1, from, 1, size);
}

CUresult cuMemsetD8Async(CUdeviceptr to, unsigned char byte, size_t size, CUstream stream) {
    BEGIN(cuMemsetD8Async, NO_CAPTURE, stream);
    REQUIRE(!size || on_device(to, size, current()), INVALID_VALUE);
    memset((void *)(size_t)to, byte, this_call()->size = size);
    return CUDA_SUCCESS;
}

CUresult cuPointerGetAttribute(void *out, CUpointer_attribute attribute, CUdeviceptr address) {
    BEGIN(cuPointerGetAttribute, INIT, 0);
    const Allocation *a = find(address, 1);
    REQUIRE(a, INVALID_VALUE);
    switch (attribute) {
    case CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL: *(int *)out = a->device; break;
    case CU_POINTER_ATTRIBUTE_CONTEXT: *(CUcontext *)out = &primary[a->device]; break;
    case CU_POINTER_ATTRIBUTE_MEMORY_TYPE: *(unsigned *)out = CU_MEMORYTYPE_DEVICE; break;
    default: return CUDA_ERROR_INVALID_VALUE;
    }
    return CUDA_SUCCESS;
}

/* ---- Kernels ---- */

CUresult cuModuleLoadData(CUmodule *module, const void *bytes) {
    BEGIN(cuModuleLoadData, NO_CAPTURE, 0);
    Image header;
    REQUIRE(!strncmp(bytes, "\177ELF-ptx", sizeof header.magic), INVALID_IMAGE);
    memcpy(&header, bytes, sizeof header);
    const unsigned own = (unsigned)control.arch[current()];
    REQUIRE(header.arch / 10 == own / 10 && header.arch <= own, NO_BINARY_FOR_GPU);
    Image *image = memcpy(malloc(header.size), bytes, header.size);
    *module = malloc(sizeof **module);
    **module = (struct CUmod_st){current(), image, calloc(header.entries.size, sizeof(struct CUfunc_st))};
    for (unsigned i = 0; i < header.entries.size; i++) {
        const Entry *entry = &TABLE(Entry, image, header.entries)[i];
        REQUIRE(entry->shared <= DEFAULT_SHARED, INVALID_IMAGE);
        size_t parameters = 0;
        for (unsigned k = 0; k < entry->variables[PARAM].size; k++)
            parameters += TABLE(Extent, image, entry->variables[PARAM])[k].size;
        REQUIRE(parameters <= MAX_PARAMETERS, INVALID_IMAGE);
        (*module)->functions[i] = (struct CUfunc_st){*module, entry, DEFAULT_SHARED - entry->shared};
    }
    return CUDA_SUCCESS;
}

static const char *name_of(CUfunction function) {
    return (const char *)function->module->image + function->entry->name;
}

CUresult cuModuleGetFunction(CUfunction *function, CUmodule module, const char *name) {
    BEGIN(cuModuleGetFunction, CONTEXT, 0);
    REQUIRE(module && module->device == current(), INVALID_HANDLE);
    for (unsigned i = 0; i < module->image->entries.size; i++)
        if (!strcmp(name_of(*function = &module->functions[i]), name)) return CUDA_SUCCESS;
    return CUDA_ERROR_NOT_FOUND;
}

CUresult cuFuncSetAttribute(CUfunction function, CUfunction_attribute attribute, int value) {
    BEGIN(cuFuncSetAttribute, CONTEXT, 0);
    REQUIRE(function && function->module->device == current(), INVALID_HANDLE);
    REQUIRE(attribute == CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES, INVALID_VALUE);
    REQUIRE(0 <= value && value <= most_shared(current()) - (int)function->entry->shared, INVALID_VALUE);
    this_call()->entry = name_of(function);
    this_call()->size = function->dynamic_shared = (unsigned)value;
    return CUDA_SUCCESS;
}

static size_t allocation_at(size_t address, size_t *start) {
    const Allocation *a = find(address, 1);
    return a && a->device == current() ? (*start = a->start, a->size) : 0;
}

/* The launches of the last capture, each with a copy of its one parameter. */
static struct node { Launch launch; int device; void *parameter; } *graph;

static CUresult capture(Launch launch) {
    const size_t size = TABLE(Extent, launch.image, launch.entry->variables[PARAM])[0].size;
    graph = realloc(graph, (control.captured + 1) * sizeof *graph);
    graph[control.captured++] = (struct node){launch, current(), memcpy(malloc(size), launch.parameters[0], size)};
    return CUDA_SUCCESS;
}

int run_graph(void) {
    CUresult result = CUDA_SUCCESS;
    for (size_t i = 0; i < control.captured && !result; i++) {
        Counters counters = {0};
        graph[i].launch.parameters = &graph[i].parameter, graph[i].launch.counters = &counters;
        stack[depth++] = &primary[graph[i].device];
        result = run_launch(&graph[i].launch);
        depth--;
    }
    return result;
}

CUresult cuLaunchKernel(CUfunction function, unsigned grid, unsigned grid_y, unsigned grid_z,
                        unsigned block, unsigned block_y, unsigned block_z, unsigned shared,
                        CUstream stream, void **parameters, void **extra) {
    BEGIN(cuLaunchKernel, CONTEXT, stream);
    REQUIRE(function && function->module->device == current(), INVALID_HANDLE);
    const Entry *entry = function->entry;
    Call *call = this_call();
    call->entry = name_of(function), call->grid = grid, call->block = block;
    call->size = shared;
    REQUIRE(grid_y == 1 && grid_z == 1 && block_y == 1 && block_z == 1, INVALID_VALUE);
    REQUIRE(grid && grid <= 0x7fffffff && parameters && !extra, INVALID_VALUE);
    REQUIRE(block && block % WARP_SIZE == 0 && block <= MAX_BLOCK, INVALID_VALUE);
    REQUIRE(!entry->most_threads || block <= entry->most_threads, INVALID_VALUE);
    REQUIRE(!entry->exact_threads || block == entry->exact_threads, INVALID_VALUE);
    REQUIRE(shared <= function->dynamic_shared, INVALID_VALUE);
    const Launch launch = {function->module->image, entry, parameters, grid, block, shared,
                           allocation_at, &call->counters,
                           control.rounds_as ? control.rounds_as : control.arch[current()]};
    if (stream && (size_t)stream == control.capturing) return capture(launch);
    return run_launch(&launch);
}

/* ---- Streams and events. Any number is a stream. ---- */

CUresult cuStreamSynchronize(CUstream stream) {
    BEGIN(cuStreamSynchronize, NO_CAPTURE, stream);
    return CUDA_SUCCESS;
}

CUresult cuStreamIsCapturing(CUstream stream, CUstreamCaptureStatus *status) {
    BEGIN(cuStreamIsCapturing, CONTEXT, stream);
    const int active = stream && (size_t)stream == control.capturing;
    *status = active ? CU_STREAM_CAPTURE_STATUS_ACTIVE : CU_STREAM_CAPTURE_STATUS_NONE;
    return CUDA_SUCCESS;
}

CUresult cuEventCreate(CUevent *event, unsigned flags) {
    BEGIN(cuEventCreate, CONTEXT, 0);
    REQUIRE(flags < 8, INVALID_VALUE);
    *event = malloc(sizeof **event);
    (*event)->device = current();
    control.events++;
    return CUDA_SUCCESS;
}

CUresult cuEventRecord(CUevent event, CUstream stream) {
    BEGIN(cuEventRecord, CONTEXT, stream);
    REQUIRE(event && event->device == current(), INVALID_HANDLE);
    return CUDA_SUCCESS;
}

CUresult cuStreamWaitEvent(CUstream stream, CUevent event, unsigned flags) {
    BEGIN(cuStreamWaitEvent, NO_CAPTURE, stream);
    REQUIRE(event, INVALID_HANDLE);
    REQUIRE(flags == 0, INVALID_VALUE);
    return CUDA_SUCCESS;
}

CUresult cuEventDestroy(CUevent event) {
    BEGIN(cuEventDestroy, CONTEXT, 0);
    REQUIRE(event, INVALID_HANDLE);
    free(event);
    control.events--;
    return CUDA_SUCCESS;
}
