// A thread sleeps in each kind of syscall that has a timeout, and gets ignored signals until the
// call returns. So if a timeout restarted at each signal, it would never expire. The program prints
// each call's result, and fails if one returned early.
#include "sleeper.h"

#include <linux/aio_abi.h>
#include <linux/io_uring.h>
#include <poll.h>
#include <sys/epoll.h>
#include <sys/random.h>
#include <sys/sem.h>
#include <sys/un.h>

#define MILLIS 300
// A socket's timeout is counted in the kernel's ticks, of which the first may be nearly over.
#define TICK 10
#define TIME (&(struct timespec){0, MILLIS * 1000000})

static char bytes[1 << 20];

static long epoll(struct sleeper *it) {
    return CALL(it, SYS_epoll_pwait, epoll_create1(0), (long)&(struct epoll_event){0}, 1, MILLIS);
}

static long epoll_nanos(struct sleeper *it) {
    long result = CALL(it, SYS_epoll_pwait2, epoll_create1(0), (long)&(struct epoll_event){0}, 1, (long)TIME);
    return result == -ENOSYS ? ABSENT : result;
}

static long plain_poll(struct sleeper *it) { return LIBC(it, poll(NULL, 0, MILLIS)); }
static long plain_sleep(struct sleeper *it) { return LIBC(it, nanosleep(TIME, NULL)); }

static long signal_wait(struct sleeper *it) {
    unsigned long long set = 1ULL << (SIGUSR2 - 1);
    return CALL(it, SYS_rt_sigtimedwait, (long)&set, 0, (long)TIME, 8);
}

static long semaphore(struct sleeper *it) {
    int id = semget(IPC_PRIVATE, 1, 0600);
    long result = LIBC(it, semtimedop(id, &(struct sembuf){.sem_op = -1}, 1, TIME));
    must(semctl(id, 0, IPC_RMID) == 0);
    return result;
}

static long events(struct sleeper *it, long number) {
    aio_context_t context = 0;
    if (syscall(SYS_io_setup, 1, &context) != 0)
        return ABSENT;
    return LIBC(it, syscall(number, context, 1L, 1L, &(struct io_event){0}, TIME, NULL));
}

static long aio(struct sleeper *it) { return events(it, SYS_io_getevents); }
static long aio_with_mask(struct sleeper *it) { return events(it, SYS_io_pgetevents); }

static long ring(struct sleeper *it) {
    struct io_uring_params layout = {0};
    struct io_uring_getevents_arg wait = {.ts = (long)TIME};
    int ring = syscall(SYS_io_uring_setup, 1, &layout);
    if (ring < 0 || !(layout.features & IORING_FEAT_EXT_ARG))
        return ABSENT;
    return LIBC(it, syscall(SYS_io_uring_enter, ring, 0, 1, IORING_ENTER_GETEVENTS | IORING_ENTER_EXT_ARG, &wait, sizeof wait));
}

static long receive(struct sleeper *it, int sent) {
    open_unix(it, SOCK_STREAM);
    set_timeout(it->near, SO_RCVTIMEO, MILLIS);
    must(write(it->far, bytes, sent) == sent);
    return CALL(it, SYS_recvfrom, it->near, (long)&(long){0}, 8, MSG_WAITALL);
}

static long receive_nothing(struct sleeper *it) { return receive(it, 0); }
static long receive_half(struct sleeper *it) { return receive(it, 4); }

static long send_part(struct sleeper *it) {
    open_unix(it, SOCK_STREAM);
    set_timeout(it->near, SO_SNDTIMEO, MILLIS);
    return CALL(it, SYS_write, it->near, (long)bytes, sizeof bytes);
}

// A listening socket, whose address the kernel picks.
static int listener(void) {
    int listener = socket(AF_UNIX, SOCK_STREAM, 0);
    must(bind(listener, &(struct sockaddr){.sa_family = AF_UNIX}, sizeof(sa_family_t)) == 0 && listen(listener, 0) == 0);
    return listener;
}

static long accept_nobody(struct sleeper *it) {
    set_timeout(it->near = listener(), SO_RCVTIMEO, MILLIS);
    return CALL(it, SYS_accept4, it->near);
}

static long connect_to_full(struct sleeper *it) {
    struct sockaddr_un address;
    socklen_t size = sizeof address;
    must(getsockname(listener(), (void *)&address, &size) == 0);
    must(connect(socket(AF_UNIX, SOCK_STREAM, 0), (void *)&address, size) == 0);
    set_timeout(it->near = socket(AF_UNIX, SOCK_STREAM, 0), SO_SNDTIMEO, MILLIS);
    return CALL(it, SYS_connect, it->near, (long)&address, size);
}

static long terminal(struct sleeper *it, int least) {
    if (!open_terminal(it, least, MILLIS / 100))
        return ABSENT;
    must(write(it->far, "ab", least / 4) == least / 4);
    return CALL(it, SYS_read, it->near, (long)&(long){0}, 8);
}

static long silent_terminal(struct sleeper *it) { return terminal(it, 0); }
static long pausing_terminal(struct sleeper *it) { return terminal(it, 8); }

// These calls never sleep, but check for signals as they go. Returns the smallest of their byte
// counts.
static long generators(struct sleeper *it) {
    static char filled[4 << 20];
    int zero = open("/dev/zero", O_RDONLY), random = open("/dev/urandom", O_RDONLY);
    long shortest = sizeof filled;
    for (it->began = nanos(CLOCK_MONOTONIC); it->ended - it->began < MILLIS * 1000000LL; it->ended = nanos(CLOCK_MONOTONIC)) {
        long counts[] = {read(zero, filled, sizeof filled), read(random, filled, sizeof filled), getrandom(filled, sizeof filled, 0)};
        for (size_t index = 0; index < COUNT(counts); index++)
            shortest = counts[index] < shortest ? counts[index] : shortest;
    }
    return shortest;
}

static struct sleeper sleepers[] = {
    SLEEPER(epoll, NULL),
    SLEEPER(epoll_nanos, NULL),
    SLEEPER(plain_poll, NULL),
    SLEEPER(plain_sleep, NULL),
    SLEEPER(signal_wait, NULL),
    SLEEPER(semaphore, NULL),
    SLEEPER(aio, NULL),
    SLEEPER(aio_with_mask, NULL),
    SLEEPER(ring, NULL),
    SLEEPER(receive_nothing, NULL),
    SLEEPER(receive_half, NULL),
    SLEEPER(send_part, NULL),
    SLEEPER(accept_nobody, NULL),
    SLEEPER(connect_to_full, NULL),
    SLEEPER(silent_terminal, NULL),
    SLEEPER(pausing_terminal, NULL),
    SLEEPER(generators, NULL),
};

int main(void) {
    start_all(sleepers, COUNT(sleepers));
    for (int round = 0, is_any_left = 1; is_any_left; round++, usleep(20000)) {
        is_any_left = 0;
        FOR_EACH(it, sleepers) {
            is_any_left |= !it->is_over;
            if (it->tid && !it->is_over)
                disturb(it, round);
        }
    }
    FOR_EACH(it, sleepers) {
        finish(it);
        must(it->result == ABSENT || it->ended - it->began >= (MILLIS - TICK) * 1000000LL);
    }
}
