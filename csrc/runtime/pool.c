#include "pool.h"

#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stdatomic.h>
#include <time.h>

#include "stack.h"

/* Waking a sleeping thread costs about this much, so a worker stays awake as long between jobs. */
#define SPIN_NANOSECONDS 100000
/* The shortest job that gains from a worker that is awake. */
#define HANDOVER_NANOSECONDS 8000

static struct {
    pthread_mutex_t owner; /* held by the thread whose job is running */
    pthread_mutex_t lock;
    pthread_cond_t wake;
    int workers;
    unsigned forks; /* that this process descends from */
    void (*work)(void *, int);
    void *job;
    atomic_int seats;    /* workers that may still join the job */
    atomic_int finished; /* workers that joined it and are done */
    atomic_int sleepers;
} pool = {.owner = PTHREAD_MUTEX_INITIALIZER,
          .lock = PTHREAD_MUTEX_INITIALIZER,
          .wake = PTHREAD_COND_INITIALIZER};

int64_t sf_nanoseconds(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (int64_t)now.tv_sec * 1000000000 + now.tv_nsec;
}

/* A job too short to pay for waking a worker is shared only in a run of such jobs, close enough
 * together to keep the worker awake. */
int sf_worth_sharing(int64_t nanoseconds, int64_t now) {
    static _Thread_local int64_t run, end;
    if (nanoseconds < HANDOVER_NANOSECONDS) return 0;
    if (now - end > SPIN_NANOSECONDS / 2) run = 0;
    end = now + nanoseconds;
    run += nanoseconds;
    return run >= SPIN_NANOSECONDS;
}

/* One turn of a wait. It yields now and then, in case the awaited thread needs this core. */
static void relax(unsigned turn) {
    if (turn % 64 == 63) sched_yield();
#if defined(__x86_64__)
    __builtin_ia32_pause();
#elif defined(__aarch64__)
    __asm__ volatile("yield");
#endif
}

static void wait_for_a_seat(void) {
    const int64_t deadline = sf_nanoseconds() + SPIN_NANOSECONDS;
    for (unsigned turn = 0; sf_nanoseconds() < deadline; turn++) {
        if (pool.seats > 0) return;
        relax(turn);
    }
    pthread_mutex_lock(&pool.lock);
    pool.sleepers++;
    while (pool.seats <= 0) pthread_cond_wait(&pool.wake, &pool.lock);
    pool.sleepers--;
    pthread_mutex_unlock(&pool.lock);
}

static void *serve(void *unused) {
    for (;;) {
        wait_for_a_seat();
        int seat = pool.seats;
        if (seat > 0 && atomic_compare_exchange_strong(&pool.seats, &seat, seat - 1)) {
            pool.work(pool.job, seat);
            pool.finished++;
        }
    }
    return unused;
}

/* The child of a fork has no workers, and its locks may be held by threads that it lacks. */
static void forget_workers(void) {
    pthread_mutex_init(&pool.owner, NULL);
    pthread_mutex_init(&pool.lock, NULL);
    pthread_cond_init(&pool.wake, NULL);
    pool.forks++;
    pool.workers = 0;
    pool.seats = 0;
    pool.sleepers = 0;
}

__attribute__((constructor)) static void watch_for_fork(void) {
    pthread_atfork(NULL, NULL, forget_workers);
}

/* Workers block every signal, so that Ctrl-C reaches a thread of Python's. */
static void hire(int wanted) {
    sigset_t all, before;
    pthread_attr_t attributes;
    pthread_t thread;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    pthread_attr_init(&attributes);
    pthread_attr_setstacksize(&attributes, SF_STACK_SIZE);
    pthread_attr_setdetachstate(&attributes, PTHREAD_CREATE_DETACHED);
    while (pool.workers < wanted && !pthread_create(&thread, &attributes, serve, NULL))
        pool.workers++;
    pthread_attr_destroy(&attributes);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
}

void sf_parallel(void (*work)(void *, int), void *job, int threads, sf_watch *watch) {
    /* If another thread has the pool then the cores are busy, and queueing would gain nothing. */
    if (threads < 2 || pthread_mutex_trylock(&pool.owner)) {
        work(job, 0);
        return;
    }
    if (pool.workers < threads - 1) hire(threads - 1);
    const unsigned forks = pool.forks;
    pool.work = work;
    pool.job = job;
    pool.finished = 0;
    pool.seats = threads - 1;
    if (pool.sleepers) {
        pthread_mutex_lock(&pool.lock);
        pthread_cond_broadcast(&pool.wake);
        pthread_mutex_unlock(&pool.lock);
    }
    work(job, 0);
    if (pool.forks != forks) return; /* a poll forked, and the workers stayed with the parent */
    /* Withdraw the empty seats: the caller never waits for a worker to wake. */
    const int joined = threads - 1 - atomic_exchange(&pool.seats, 0);
    sf_poll_timer timer = {0};
    for (unsigned turn = 0; pool.finished < joined; turn++) {
        relax(turn);
        if (!sf_stopped(watch) && sf_poll_is_due(watch, &timer)) sf_poll(watch, sf_get_mode());
        if (pool.forks != forks) return;
    }
    pthread_mutex_unlock(&pool.owner);
}
