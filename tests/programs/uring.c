// Makes io_uring operations with known results, and leaves one in flight.
#include "fact.h"
#include <linux/io_uring.h>
#include <poll.h>

static int ring;
static struct io_uring_params params;
static char *queues;
static struct io_uring_sqe *entries;

#define FIELD(offset) ((unsigned *)(queues + (offset)))

static void submit(struct io_uring_sqe entry) {
    unsigned tail = *FIELD(params.sq_off.tail), slot = tail % params.sq_entries;
    entries[slot] = entry;
    FIELD(params.sq_off.array)[slot] = slot;
    __atomic_store_n(FIELD(params.sq_off.tail), tail + 1, __ATOMIC_RELEASE);
    must(syscall(SYS_io_uring_enter, ring, 1, 0, 0, NULL, 0) == 1);
}

static int reap(void) {
    must(syscall(SYS_io_uring_enter, ring, 0, 1, IORING_ENTER_GETEVENTS, NULL, 0) >= 0);
    unsigned head = *FIELD(params.cq_off.head);
    int result = ((struct io_uring_cqe *)(queues + params.cq_off.cqes))[head % params.cq_entries].res;
    __atomic_store_n(FIELD(params.cq_off.head), head + 1, __ATOMIC_RELEASE);
    return result;
}

static int perform(struct io_uring_sqe entry) {
    submit(entry);
    return reap();
}

int main(void) {
    must((ring = syscall(SYS_io_uring_setup, 8, &params)) >= 0);
    int both = PROT_READ | PROT_WRITE, ends[2];
    queues = mmap(NULL, 4096, both, MAP_SHARED, ring, IORING_OFF_SQ_RING);
    entries = mmap(NULL, 8 * sizeof *entries, both, MAP_SHARED, ring, IORING_OFF_SQES);
    must(queues != MAP_FAILED && entries != MAP_FAILED && !pipe(ends));
    fact("pid", getpid());
    fact("reader", ends[0]);
    fact("writer", ends[1]);
    char text[16] = "hello";
    typedef struct io_uring_sqe entry;
    entry send = {.opcode = IORING_OP_WRITE, .fd = ends[1], .addr = (long)text, .len = 5, .user_data = 1};
    entry receive = {.opcode = IORING_OP_READ, .fd = ends[0], .addr = (long)text, .len = 16, .user_data = 2};
    fact("written", perform(send));
    fact("read", perform(receive));
    fact("closed", perform((entry){.opcode = IORING_OP_FSYNC, .fd = 999, .user_data = 3}));
    fact("refused", perform((entry){.opcode = IORING_OP_NOP, .ioprio = 1, .user_data = 4}));

    struct __kernel_timespec delay = {.tv_nsec = 50000000};
    long long began = nanos(CLOCK_MONOTONIC);
    fact("timed_out", perform((entry){.opcode = IORING_OP_TIMEOUT, .addr = (long)&delay, .len = 1, .user_data = 5}));
    fact("delay", nanos(CLOCK_MONOTONIC) - began);

    // One submission with two completions. It is still armed when the test ends the trace.
    submit((entry){.opcode = IORING_OP_POLL_ADD, .fd = ends[0], .poll32_events = POLLIN, .len = IORING_POLL_ADD_MULTI, .user_data = 6});
    for (int round = 0; round < 2; round++)
        must(write(ends[1], text, 1) == 1 && reap() & POLLIN && read(ends[0], text, 1) == 1);
    fact("done", 1);
    await_test();
    return 0;
}
