/* Room on the stack. A thread's own may be as small as 32 KiB, which is less than a driver's buffers
 * take. So a call that finds too little moves to a stack that its thread keeps for the purpose. */
#ifndef SIMDFRAG_STACK_H
#define SIMDFRAG_STACK_H

/* The most that a driver and generated code take. The worst is a kernel that keeps all of its
 * 10,000 values alive, at 128 bytes each. A program keeps such values in its arena. */
#define SF_STACK_NEEDED (2 << 20)

/* Of a worker's stack, and of a spare one. Only the pages that are touched take memory. */
#define SF_STACK_SIZE (2 * SF_STACK_NEEDED)

/* Calls task(argument) with SF_STACK_NEEDED bytes to use. Returns 0, or -1 if memory ran out. */
int sf_with_room(void (*task)(void *), void *argument);

#endif
