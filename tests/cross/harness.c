/* Runs one compiled function through the runtime, where there is no Python. See foreign.py.
 *
 *     harness supports TARGET
 *     harness map|launch LIBRARY SYMBOL JOB
 *
 * JOB is a file that is changed in place. It starts with a count and that many places of words
 * that hold an offset into the file, to be made addresses. The arguments follow. */
#include <fcntl.h>
#include <stdint.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "runtime/runtime.h"

enum { THREADS = 2, GRAIN = 1024 };

/* The counts of operands, results and axes, then the sizes, the addresses and the layout. */
static void map(void *kernel, int64_t *words) {
    sf_mapping plan = {kernel, (int)words[0], (int)words[1], GRAIN, {0}};
    int64_t *sizes = words + 3, *addresses = sizes + plan.operands;
    for (int i = 0; i < plan.operands; i++) plan.sizes[i] = (int)sizes[i];
    sf_map(&plan, (char **)addresses, (int)words[2], addresses + plan.operands, THREADS, NULL);
}

/* Room for the status and the fault, the size of the arena, then the program's own words. */
static void launch(void *program, int64_t *words) {
    words[0] = sf_launch(program, (char *)(words + 5), words[4], THREADS, 1, words + 1, NULL);
}

int main(int argc, char **argv) {
    if (argc == 3) return printf("%d", sf_cpu_supports(argv[2])) < 0;
    if (argc != 5) return 2;
    void *library, *code = sf_load(argv[2], argv[3], &library);
    if (!code) return fputs(sf_load_error(), stderr), 1;
    const int file = open(argv[4], O_RDWR);
    const off_t size = lseek(file, 0, SEEK_END);
    int64_t *job = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
    if (job == MAP_FAILED) return perror(argv[4]), 1;
    int64_t *words = job + 1 + job[0];
    for (int64_t i = 1; i <= job[0]; i++) words[job[i]] += (intptr_t)job;
    (strcmp(argv[1], "map") ? launch : map)(code, words);
    return 0;
}
