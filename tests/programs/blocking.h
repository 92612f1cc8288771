// blocking MODE: a thread sleeps in each kind of call that a needless wake-up can spoil. The program
// prints each call's result, and fails if a register, the signal mask or the data is wrong.
//
//   ignored   Each thread gets signals that it ignores, and then what it waits for.
//   handled   Each gets signals that it ignores, and then one that it handles.
//   quiet     No signals. The program prints ready=1, and waits for the test before it ends the waits.
#include "sleeper.h"

#include <linux/aio_abi.h>
#include <linux/io_uring.h>
#include <sys/epoll.h>
#include <sys/ioctl.h>
#include <sys/sem.h>
#include <sys/sendfile.h>
#include <sys/uio.h>

#define SIZE (512 * 1024)
#define NEVER 900

static char pattern[SIZE];

// The size of a short transfer differs from run to run, so every short count is reported as 1.
static long whole(long count, long asked) { return count > 0 && count < asked ? 1 : count; }

static void drain(struct sleeper *it) {
    static char got[SIZE];
    long total = 0;
    for (long count; total < SIZE && (count = read(it->far, got + total, SIZE - total)) > 0;)
        total += count;
    must(memcmp(got, pattern, total) == 0);
}

// Closes the stream, so that drain() does not wait for data that a short call never sent.
static long sent(struct sleeper *it, long count) {
    must(close(it->near) == 0);
    return whole(count, SIZE);
}

static long pipe_write(struct sleeper *it) {
    open_pipe(&it->far, &it->near);
    return sent(it, CALL(it, SYS_write, it->near, (long)pattern, SIZE));
}

static long pipe_writev(struct sleeper *it) {
    struct iovec parts[] = {{pattern, 100}, {pattern + 100, 99900}, {NULL, 0}, {pattern + 100000, SIZE - 100000}}, before[4];
    memcpy(before, parts, sizeof parts);
    open_pipe(&it->far, &it->near);
    long count = CALL(it, SYS_writev, it->near, (long)parts, 4);
    must(memcmp(before, parts, sizeof parts) == 0);
    return sent(it, count);
}

static long long_writev(struct sleeper *it) {
    struct iovec parts[SIZE / 5000 + 1];
    for (long at = 0; at < SIZE; at += 5000)
        parts[at / 5000] = (struct iovec){pattern + at, SIZE - at < 5000 ? SIZE - at : 5000};
    open_pipe(&it->far, &it->near);
    return sent(it, CALL(it, SYS_writev, it->near, (long)parts, SIZE / 5000 + 1));
}

// The C library makes these three through socketcall on 32-bit x86.
static long tcp_send(struct sleeper *it) {
    open_tcp(it);
    return sent(it, LIBC(it, send(it->near, pattern, SIZE, 0)));
}

static long unix_sendmsg(struct sleeper *it) {
    struct iovec parts[] = {{pattern, 7}, {pattern + 7, SIZE - 7}};
    open_unix(it, SOCK_STREAM);
    small_buffers(it);
    return sent(it, LIBC(it, sendmsg(it->near, &(struct msghdr){.msg_iov = parts, .msg_iovlen = 2}, 0)));
}

static void send_half(struct sleeper *it) { must(write(it->far, "efgh", 4) == 4); }

static long received(long count, const char *bytes) {
    must(count < 0 || memcmp(bytes, "abcdefgh", count) == 0);
    return count;
}

static void open_half_full(struct sleeper *it) {
    open_unix(it, SOCK_STREAM);
    must(write(it->far, "abcd", 4) == 4);
}

static long recv_all(struct sleeper *it) {
    char bytes[8];
    open_half_full(it);
    return received(LIBC(it, recv(it->near, bytes, 8, MSG_WAITALL)), bytes);
}

static long recvmsg_all(struct sleeper *it) {
    char bytes[8];
    struct iovec parts[] = {{bytes, 6}, {bytes + 6, 2}};
    struct msghdr message = {.msg_iov = parts, .msg_iovlen = 2};
    open_half_full(it);
    return received(CALL(it, SYS_recvmsg, it->near, (long)&message, MSG_WAITALL), bytes);
}

static long tcp_peek_all(struct sleeper *it) {
    char bytes[8];
    open_tcp(it);
    must(write(it->far, "abcd", 4) == 4);
    return received(LIBC(it, recv(it->near, bytes, 8, MSG_WAITALL | MSG_PEEK)), bytes);
}

static long low_water(struct sleeper *it) {
    char bytes[64];
    open_half_full(it);
    must(setsockopt(it->near, SOL_SOCKET, SO_RCVLOWAT, &(int){6}, sizeof(int)) == 0);
    return received(CALL(it, SYS_read, it->near, (long)bytes, sizeof bytes), bytes);
}

static long terminal_minimum(struct sleeper *it) {
    char bytes[64];
    if (!open_terminal(it, 6, 0))
        return ABSENT;
    must(write(it->far, "abcd", 4) == 4);
    for (int ready = 0; ready < 4; usleep(1000))
        must(ioctl(it->near, FIONREAD, &ready) == 0);
    return received(CALL(it, SYS_read, it->near, (long)bytes, sizeof bytes), bytes);
}

static long file_to_socket(struct sleeper *it) {
    int file = memfd_create("pattern", 0);
    must(write(file, pattern, SIZE) == SIZE && lseek(file, 0, SEEK_SET) == 0);
    open_unix(it, SOCK_STREAM);
    small_buffers(it);
    return sent(it, CALL(it, SYS_sendfile, it->near, file, 0, SIZE));
}

static long pipe_to_socket(struct sleeper *it) {
    int from, to;
    open_pipe(&from, &to);
    must(fcntl(to, F_SETPIPE_SZ, SIZE) >= SIZE && write(to, pattern, SIZE) == SIZE);
    open_unix(it, SOCK_STREAM);
    small_buffers(it);
    return sent(it, LIBC(it, splice(from, NULL, it->near, NULL, 2 * SIZE, 0)));
}

#define BATCH 40

static long batch(struct sleeper *it, long number, int count) {
    static __thread char bytes[4000];
    struct iovec part = {bytes, sizeof bytes};
    struct mmsghdr messages[BATCH];
    for (int index = 0; index < count; index++)
        messages[index] = (struct mmsghdr){.msg_hdr = {.msg_iov = &part, .msg_iovlen = 1}};
    return CALL(it, number, it->near, (long)messages, count);
}

static long send_batch(struct sleeper *it) {
    open_unix(it, SOCK_SEQPACKET);
    small_buffers(it);
    long count = batch(it, SYS_sendmmsg, BATCH);
    must(close(it->near) == 0);
    return whole(count, BATCH);
}

static void take_batch(struct sleeper *it) {
    for (char byte; read(it->far, &byte, 1) == 1;) {}
}

static long receive_batch(struct sleeper *it) {
    open_unix(it, SOCK_DGRAM);
    send_half(it);
    return batch(it, SYS_recvmmsg, 2);
}

static long socket_with_timeout(struct sleeper *it) {
    char bytes[8];
    open_unix(it, SOCK_STREAM);
    set_timeout(it->near, SO_RCVTIMEO, NEVER * 1000);
    return CALL(it, SYS_read, it->near, (long)bytes, sizeof bytes);
}

static long epoll(struct sleeper *it, int millis) {
    struct epoll_event event = {.events = EPOLLIN};
    int set = epoll_create1(0);
    open_pipe(&it->near, &it->far);
    must(epoll_ctl(set, EPOLL_CTL_ADD, it->near, &event) == 0);
    return CALL(it, SYS_epoll_pwait, set, (long)&event, 1, millis);
}

static long endless_epoll(struct sleeper *it) { return epoll(it, -1); }
static long timed_epoll(struct sleeper *it) { return epoll(it, NEVER * 1000); }

static long signal_wait(struct sleeper *it) {
    unsigned long long set = 1ULL << (SIGUSR2 - 1);
    return CALL(it, SYS_rt_sigtimedwait, (long)&set, 0, (long)&(struct timespec){NEVER, 0}, 8);
}

static void send_signal(struct sleeper *it) { syscall(SYS_tgkill, getpid(), it->tid, SIGUSR2); }

static long semaphore(struct sleeper *it) {
    must((it->far = semget(IPC_PRIVATE, 1, 0600)) >= 0);
    long result = LIBC(it, semop(it->far, &(struct sembuf){.sem_op = -1}, 1));
    must(semctl(it->far, 0, IPC_RMID) == 0);
    return result;
}

static void raise_semaphore(struct sleeper *it) { semop(it->far, &(struct sembuf){.sem_op = 1}, 1); }

static long two_events(struct sleeper *it) {
    aio_context_t context = 0;
    struct io_event events[2] = {0};
    if (syscall(SYS_io_setup, 2, &context) != 0)
        return ABSENT;
    open_pipe(&it->near, &it->far);
    struct iocb ready = {.aio_data = 1, .aio_lio_opcode = IOCB_CMD_POLL, .aio_fildes = it->far, .aio_buf = EPOLLOUT};
    struct iocb later = {.aio_data = 2, .aio_lio_opcode = IOCB_CMD_POLL, .aio_fildes = it->near, .aio_buf = EPOLLIN};
    must(syscall(SYS_io_submit, context, 2, (struct iocb *[]){&ready, &later}) == 2);
    long count = CALL(it, SYS_io_getevents, context, 2, 2, (long)events);
    must(events[0].data == 1 && events[1].data == (count == 2 ? 2 : 0));
    return count;
}

// Returns the number of completions, which io_uring_enter's own result does not show.
static long ring(struct sleeper *it) {
    struct io_uring_params layout = {0};
    int ring = syscall(SYS_io_uring_setup, 1, &layout);
    if (ring < 0)
        return ABSENT;
    char *queues = mmap(NULL, 4096, PROT_READ | PROT_WRITE, MAP_SHARED, ring, IORING_OFF_SQ_RING);
    struct io_uring_sqe *entry = mmap(NULL, sizeof *entry, PROT_READ | PROT_WRITE, MAP_SHARED, ring, IORING_OFF_SQES);
    must(queues != MAP_FAILED && entry != MAP_FAILED);
    open_pipe(&it->near, &it->far);
    *entry = (struct io_uring_sqe){.opcode = IORING_OP_POLL_ADD, .fd = it->near, .poll_events = EPOLLIN};
    *(volatile unsigned *)(queues + layout.sq_off.tail) = 1;
    must(CALL(it, SYS_io_uring_enter, ring, 1, 1, IORING_ENTER_GETEVENTS) == 1);
    return *(volatile unsigned *)(queues + layout.cq_off.tail);
}

static struct sleeper sleepers[] = {
    SLEEPER(pipe_write, drain),
    SLEEPER(pipe_writev, drain),
    SLEEPER(long_writev, drain),
    SLEEPER(tcp_send, drain),
    SLEEPER(unix_sendmsg, drain),
    SLEEPER(file_to_socket, drain),
    SLEEPER(pipe_to_socket, drain),
    SLEEPER(recv_all, send_half),
    SLEEPER(recvmsg_all, send_half),
    SLEEPER(tcp_peek_all, send_half),
    SLEEPER(low_water, send_half),
    SLEEPER(terminal_minimum, send_half),
    SLEEPER(send_batch, take_batch),
    SLEEPER(receive_batch, send_half),
    SLEEPER(socket_with_timeout, send_half),
    SLEEPER(endless_epoll, send_half),
    SLEEPER(timed_epoll, send_half),
    SLEEPER(signal_wait, send_signal),
    SLEEPER(semaphore, raise_semaphore),
    SLEEPER(two_events, send_half),
    SLEEPER(ring, send_half),
};

static void handle(int signal) { (void)signal; }

int main(int count, char **arguments) {
    must(count == 2);
    const char *mode = arguments[1];
    int is_handled = !strcmp(mode, "handled"), is_quiet = !strcmp(mode, "quiet");
    for (long at = 0; at < SIZE; at++)
        pattern[at] = at % 251;
    sigaction(SIGUSR1, &(struct sigaction){.sa_handler = handle}, NULL);
    start_all(sleepers, COUNT(sleepers));
    for (int round = 0; round < 5 && !is_quiet; round++)
        FOR_EACH(it, sleepers) {
            await_sleep(it);
            disturb(it, round);
        }
    FOR_EACH(it, sleepers) await_sleep(it);
    if (is_quiet) {
        fact("ready", 1);
        await_test();
    }
    FOR_EACH(it, sleepers) {
        await_sleep(it);
        if (is_handled)
            syscall(SYS_tgkill, getpid(), it->tid, SIGUSR1);
        else if (it->result != ABSENT)
            it->wake(it);
        finish(it);
    }
}
