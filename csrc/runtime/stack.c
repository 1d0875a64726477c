#define _GNU_SOURCE
#include "stack.h"

#include <pthread.h>
#include <stdint.h>
#include <sys/mman.h>

#include "runtime.h"

#define GUARD_BYTES (64 << 10) /* at least a page */

/* Calls task(argument) on the stack that ends at `top`. */
#if defined(__x86_64__) || defined(__aarch64__)
void sf_call_on(void *argument, void (*task)(void *), char *top) __asm__("sf_call_on");
__asm__(".text\n.p2align 4\n.globl sf_call_on\n"
#ifdef __ELF__
        ".hidden sf_call_on\n.type sf_call_on, %function\n"
#endif
        "sf_call_on:\n.cfi_startproc\n"
#if defined(__x86_64__)
        "push %rbp\n.cfi_def_cfa_offset 16\n.cfi_offset %rbp, -16\n"
        "mov %rsp, %rbp\n.cfi_def_cfa_register %rbp\n"
        "mov %rdx, %rsp\ncall *%rsi\n"
        "leave\n.cfi_def_cfa %rsp, 8\n"
#else
        "stp x29, x30, [sp, #-16]!\nmov x29, sp\n"
        ".cfi_def_cfa w29, 16\n.cfi_offset w29, -16\n.cfi_offset w30, -8\n"
        "mov sp, x2\nblr x1\n"
        "mov sp, x29\nldp x29, x30, [sp], #16\n.cfi_def_cfa wsp, 0\n"
#endif
        "ret\n.cfi_endproc\n");
#else
#include <ucontext.h>

/* Portable, at the price of three system calls. glibc hands a pointer on whole. */
static void sf_call_on(void *argument, void (*task)(void *), char *top) {
    ucontext_t here, there;
    getcontext(&there);
    there.uc_link = &here;
    there.uc_stack = (stack_t){.ss_sp = top - SF_STACK_SIZE, .ss_size = SF_STACK_SIZE};
    makecontext(&there, (void (*)(void))task, 1, argument);
    swapcontext(&here, &there);
}
#endif

/* The frames that have room below them are those from `lowest` up to `lowest + span`. */
typedef struct {
    uintptr_t lowest, span;
} room;

static _Thread_local room current; /* `lowest` is 0 until the thread has asked */

static room room_in(const void *bottom, uintptr_t size) {
    return (room){(uintptr_t)bottom + SF_STACK_NEEDED, size > SF_STACK_NEEDED ? size - SF_STACK_NEEDED : 0};
}

/* A stack that the system cannot describe has no room. */
static __attribute__((noinline)) room own_room(void) {
    void *bottom = NULL;
    size_t size = 0;
#if defined(__APPLE__)
    size = pthread_get_stacksize_np(pthread_self());
    bottom = (char *)pthread_get_stackaddr_np(pthread_self()) - size;
#elif defined(__linux__)
    pthread_attr_t attributes;
    if (!pthread_getattr_np(pthread_self(), &attributes)) {
        pthread_attr_getstack(&attributes, &bottom, &size);
        pthread_attr_destroy(&attributes);
    }
#endif
    return room_in(bottom, size);
}

static pthread_key_t spare_key;

static void unmap(void *spare) { munmap(spare, GUARD_BYTES + SF_STACK_SIZE); }

__attribute__((constructor)) static void make_spare_key(void) {
    pthread_key_create(&spare_key, unmap);
}

/* The thread has none until it is given back, so a call within this one cannot take the same. */
static char *take_spare(void) {
    char *spare = pthread_getspecific(spare_key);
    if (spare) return pthread_setspecific(spare_key, NULL), spare;
    spare = mmap(NULL, GUARD_BYTES + SF_STACK_SIZE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANON, -1, 0);
    if (spare == MAP_FAILED) return NULL;
    mprotect(spare, GUARD_BYTES, PROT_NONE);
    return spare;
}

static __attribute__((noinline)) int on_a_spare_stack(void (*task)(void *), void *argument) {
    char *const spare = take_spare();
    if (!spare) return -1;
    const room outer = current;
    current = room_in(spare + GUARD_BYTES, SF_STACK_SIZE);
    sf_call_on(argument, task, spare + GUARD_BYTES + SF_STACK_SIZE);
    current = outer;
    if (pthread_getspecific(spare_key) || pthread_setspecific(spare_key, spare)) unmap(spare);
    return 0;
}

int sf_with_room(void (*task)(void *), void *argument) {
    room here = current;
    if (!here.lowest) here = current = own_room();
    if ((uintptr_t)__builtin_frame_address(0) - here.lowest >= here.span)
        return on_a_spare_stack(task, argument);
    task(argument);
    return 0;
}

typedef struct {
    int (*compile)(uintptr_t, int, const char *const *);
    uintptr_t program;
    int count;
    const char *const *options;
    int result;
} compilation;

static void compile_now(void *argument) {
    compilation *c = argument;
    c->result = c->compile(c->program, c->count, c->options);
}

int sf_compile_with_room(void *compile, uintptr_t program, int count, const char *const *options) {
    compilation c = {compile, program, count, options, 0};
    return sf_with_room(compile_now, &c) ? -1 : c.result;
}
