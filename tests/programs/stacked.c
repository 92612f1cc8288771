// Does one thing at the bottom of a known chain of calls, with no frame pointers to help.
// Each mode but `sleep`, `fault` and `spin` calls getppid there.
// cc: -O2 -fomit-frame-pointer -fno-optimize-sibling-calls -Wl,-z,lazy -Wl,--build-id
#include "fact.h"

#define FRAME __attribute__((noipa))

static const char *mode;
static volatile int sink;

static int is(const char *name) { return strcmp(mode, name) == 0; }

static inline __attribute__((always_inline)) void folded(void) {
    sink = getppid(), fact("folded", __LINE__);
}

FRAME static void leaf(void) {
    if (is("sleep")) {
        fact("pid", getpid());
        await_test();
    } else if (is("fault")) {
        char *page = mmap(0, 4096, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
        *(volatile char *)page = 1;
        fact("page", (long)page);
    } else if (is("spin")) {
        for (long long end = nanos(CLOCK_THREAD_CPUTIME_ID) + 400000000; nanos(CLOCK_THREAD_CPUTIME_ID) < end;)
            for (int round = 0; round < 20000; round++)
                sink += nanos(CLOCK_MONOTONIC);
    } else if (is("crash")) {
        *(volatile int *)(long)sink = 1;
    } else if (is("exec")) {
        execl("/proc/self/exe", "stacked", "plain", NULL);
    }
    folded(), fact("leaf", __LINE__);
}

FRAME static void middle(void) { leaf(), fact("middle", __LINE__); }
FRAME static void outer(void) { middle(), sink++; }

FRAME static void *thread(void *unused) { return outer(), unused; }
FRAME static void handler(int signal) { outer(), sink += signal; }
FRAME static void interrupted(void) { raise(SIGUSR1), sink++; }

// The buffer's pages are never touched, so they are not resident and cannot be copied.
FRAME static void roomy(void) {
    volatile char buffer[40000];
    buffer[0] = 0, outer(), sink += buffer[0];
}

FRAME static void deep(int depth) {
    volatile char buffer[8000];
    for (unsigned at = 0; at < sizeof buffer; at += 1000)
        buffer[at] = 0;
    depth ? deep(depth - 1) : outer();
    sink += buffer[0];
}

int main(int argc, char **argv) {
    pthread_t other;
    mode = argc > 1 ? argv[1] : "plain";
    if (is("later"))
        fact("pid", getpid()), await_test();
    if (is("thread")) {
        must(!pthread_create(&other, 0, thread, 0) && !pthread_join(other, 0));
    } else if (is("signal")) {
        signal(SIGUSR1, handler), interrupted();
    } else if (is("fork")) {
        fork() ? (void)wait(0) : outer();
    } else if (is("roomy")) {
        roomy();
    } else if (is("deep")) {
        deep(40);
    } else {
        outer();
    }
    return 0;
}
