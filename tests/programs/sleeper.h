// Threads that each sleep in one call, while the main thread sends them signals that they ignore.
#include "fact.h"

#include <netinet/in.h>
#include <sys/socket.h>
#include <termios.h>

// The result of a call that this kernel lacks.
#define ABSENT (-9999)
#define COUNT(array) (sizeof array / sizeof *array)
#define FOR_EACH(it, array) for (struct sleeper *it = array; it < array + COUNT(array); it++)
#define SLEEPER(function, waker) {.name = #function, .sleep = function, .wake = waker}

struct sleeper {
    const char *name;
    // Makes the call, and returns its result or minus its errno.
    long (*sleep)(struct sleeper *);
    // Makes the event happen that the call is waiting for.
    void (*wake)(struct sleeper *);
    pthread_t thread;
    // The descriptor that the thread sleeps on, and its other end.
    int near, far;
    _Atomic int tid, is_in_call, is_over;
    _Atomic long result;
    long long began, ended;
};

// Makes a syscall with up to four arguments, and checks that all six argument registers are
// preserved.
static inline long checked_call(long number, const long args[4]) {
#if defined(__x86_64__)
    register long a __asm__("rdi") = args[0], b __asm__("rsi") = args[1], c __asm__("rdx") = args[2];
    register long d __asm__("r10") = args[3], e __asm__("r8") = 0, f __asm__("r9") = 0;
    long result = number;
    __asm__ volatile("syscall" : "+a"(result), "+r"(a), "+r"(b), "+r"(c), "+r"(d), "+r"(e), "+r"(f) : : "rcx", "r11", "memory");
#elif defined(__i386__)
    long result = number, a = args[0], b = args[1], c = args[2], d = args[3], e = 0, f = 0;
    __asm__ volatile("push %%ebp; xor %%ebp, %%ebp; int $0x80; pop %%ebp"
                     : "+a"(result), "+b"(a), "+c"(b), "+d"(c), "+S"(d), "+D"(e) : : "memory");
#else
    register long first __asm__("x0") = args[0], b __asm__("x1") = args[1], c __asm__("x2") = args[2];
    register long d __asm__("x3") = args[3], e __asm__("x4") = 0, f __asm__("x5") = 0, call __asm__("x8") = number;
    __asm__ volatile("svc 0" : "+r"(first), "+r"(b), "+r"(c), "+r"(d), "+r"(e), "+r"(f), "+r"(call) : : "memory");
    long result = first, a = args[0];
#endif
    must(a == args[0] && b == args[1] && c == args[2] && d == args[3] && e == 0 && f == 0);
    return result;
}

#define TIMED(it, call)                         \
    ({                                          \
        (it)->began = nanos(CLOCK_MONOTONIC);   \
        (it)->is_in_call = 1;                   \
        long result_ = (call);                  \
        (it)->ended = nanos(CLOCK_MONOTONIC);   \
        result_;                                \
    })
#define CALL(it, number, ...) TIMED(it, checked_call(number, (long[4]){__VA_ARGS__}))
#define LIBC(it, call) TIMED(it, ({ long raw_ = (call); raw_ < 0 ? -errno : raw_; }))

static inline void open_pipe(int *from, int *to) {
    int ends[2];
    must(pipe(ends) == 0 && fcntl(ends[0], F_SETPIPE_SZ, 65536) > 0);
    *from = ends[0], *to = ends[1];
}

static inline void open_unix(struct sleeper *it, int type) {
    int ends[2];
    must(socketpair(AF_UNIX, type, 0, ends) == 0);
    it->near = ends[0], it->far = ends[1];
}

static inline void small_buffers(struct sleeper *it) {
    must(setsockopt(it->near, SOL_SOCKET, SO_SNDBUF, &(int){32768}, sizeof(int)) == 0);
}

static inline void open_tcp(struct sleeper *it) {
    struct sockaddr_in address = {.sin_family = AF_INET, .sin_addr.s_addr = htonl(INADDR_LOOPBACK)};
    int listener = socket(AF_INET, SOCK_STREAM, 0);
    must(setsockopt(listener, SOL_SOCKET, SO_RCVBUF, &(int){65536}, sizeof(int)) == 0);
    must(bind(listener, (void *)&address, sizeof address) == 0 && listen(listener, 1) == 0);
    must(getsockname(listener, (void *)&address, &(socklen_t){sizeof address}) == 0);
    it->near = socket(AF_INET, SOCK_STREAM, 0);
    small_buffers(it);
    must(connect(it->near, (void *)&address, sizeof address) == 0);
    must((it->far = accept(listener, NULL, NULL)) >= 0);
}

static inline void set_timeout(int socket, int which, long millis) {
    struct timeval time = {millis / 1000, millis % 1000 * 1000};
    must(setsockopt(socket, SOL_SOCKET, which, &time, sizeof time) == 0);
}

// Opens a raw terminal with these VMIN and VTIME. Returns whether the machine has ptys.
static inline int open_terminal(struct sleeper *it, int least, int tenths) {
    char path[64];
    struct termios settings;
    if ((it->far = posix_openpt(O_RDWR | O_NOCTTY)) < 0)
        return 0;
    must(unlockpt(it->far) == 0 && ptsname_r(it->far, path, sizeof path) == 0);
    must((it->near = open(path, O_RDWR | O_NOCTTY)) >= 0 && tcgetattr(it->near, &settings) == 0);
    cfmakeraw(&settings);
    settings.c_cc[VMIN] = least, settings.c_cc[VTIME] = tenths;
    must(tcsetattr(it->near, TCSANOW, &settings) == 0);
    return 1;
}

static inline void *run_sleeper(void *argument) {
    struct sleeper *it = argument;
    sigset_t before = {0}, after = {0};
    pthread_sigmask(SIG_BLOCK, NULL, &before);
    it->tid = gettid();
    it->result = it->sleep(it);
    pthread_sigmask(SIG_BLOCK, NULL, &after);
    must(memcmp(&before, &after, sizeof before) == 0);
    it->is_over = 1;
    return NULL;
}

// Starts the threads with SIGUSR2 blocked, so that one of them can wait for it.
static inline void start_all(struct sleeper *all, int count) {
    sigset_t blocked;
    sigemptyset(&blocked);
    sigaddset(&blocked, SIGUSR2);
    pthread_sigmask(SIG_BLOCK, &blocked, NULL);
    signal(SIGALRM, SIG_IGN);
    for (int index = 0; index < count; index++)
        must(pthread_create(&all[index].thread, NULL, run_sleeper, &all[index]) == 0);
}

// Waits until the thread sleeps in its call, or has returned from it.
static inline void await_sleep(struct sleeper *it) {
    for (char path[64], text[256]; !it->is_over; usleep(1000)) {
        if (!it->is_in_call)
            continue;
        snprintf(path, sizeof path, "/proc/self/task/%d/stat", it->tid);
        int file = open(path, O_RDONLY);
        memset(text, 0, sizeof text);
        int is_asleep = read(file, text, sizeof text - 1) > 0 && strstr(text, ") S ");
        close(file);
        if (is_asleep)
            return;
    }
}

// Sends the thread a signal that it ignores, either by default or through SIG_IGN.
static inline void disturb(struct sleeper *it, int round) {
    static const int ignored[] = {SIGCHLD, SIGWINCH, SIGURG, SIGALRM, SIGCONT};
    int signal = ignored[round % COUNT(ignored)];
    // SIGCONT wakes every thread of a traced process, so few are needed.
    if (signal != SIGCONT || it->tid % 8 == 0)
        syscall(SYS_tgkill, getpid(), it->tid, signal);
}

static inline void finish(struct sleeper *it) {
    must(pthread_join(it->thread, NULL) == 0);
    fact(it->name, it->result);
}
