// Has three io_uring timeouts in flight at once. They end in the order in which they began, so they
// do not nest.
#include "fact.h"
#include <linux/io_uring.h>

#define COUNT 3

static __attribute__((noinline)) void submit_one(int ring) {
    must(syscall(SYS_io_uring_enter, ring, 1, 0, 0, NULL, 0) == 1);
}

int main(void) {
    struct io_uring_params params = {0};
    int ring = syscall(SYS_io_uring_setup, 8, &params), both = PROT_READ | PROT_WRITE;
    char *queues = mmap(NULL, 4096, both, MAP_SHARED, ring, IORING_OFF_SQ_RING);
    struct io_uring_sqe *entries = mmap(NULL, 4096, both, MAP_SHARED, ring, IORING_OFF_SQES);
    must(queues != MAP_FAILED && entries != MAP_FAILED);
    for (unsigned index = 0; index < COUNT; index++) {
        static struct __kernel_timespec delay = {.tv_nsec = 300000000};
        entries[index] = (struct io_uring_sqe){.opcode = IORING_OP_TIMEOUT, .addr = (long)&delay, .len = 1};
        ((unsigned *)(queues + params.sq_off.array))[index] = index;
        __atomic_store_n((unsigned *)(queues + params.sq_off.tail), index + 1, __ATOMIC_RELEASE);
        submit_one(ring);
    }
    while (__atomic_load_n((unsigned *)(queues + params.cq_off.tail), __ATOMIC_ACQUIRE) < COUNT)
        syscall(SYS_io_uring_enter, ring, 0, COUNT, IORING_ENTER_GETEVENTS, NULL, 0);
    fact("operations", COUNT);
    fact("delay", 300000000);
    fact("pid", getpid());
    return 0;
}
