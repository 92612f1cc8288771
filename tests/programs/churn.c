// Eight threads hit a function, a static probe and the allocator, and check all that they get.
//
//   churn TURNS        each thread takes so many turns, and does nothing else
//   churn TURNS busy   they also fault, signal, sleep and use io_uring, while others fork, exec and exit
//   churn 0 busy       likewise, until the input ends
//   churn refused      forks are refused at the limit on processes
#include "fact.h"
#include <linux/io_uring.h>
#include <sys/resource.h>

#define NAMED __attribute__((noipa))

enum { THREADS = 8, BLOCK = 48, NOBODY = 65534, REFUSALS = 3 };

static long turns;
static int is_busy;
static _Atomic int is_ending;
static _Thread_local volatile sig_atomic_t signals;

NAMED long work(long thread, long turn) { return thread * 1000000 + turn; }

// A static probe, with the ELF note that <sys/sdt.h> would write.
NAMED void announce(long thread, long turn) {
    __asm__ volatile("990: nop\n"
                     ".pushsection .note.stapsdt,\"\",\"note\"\n"
                     ".balign 4\n"
                     ".4byte 992f-991f, 994f-993f, 3\n"
                     "991: .asciz \"stapsdt\"\n"
                     "992: .balign 4\n"
                     "993: .8byte 990b, 0, 0\n"
                     ".asciz \"churn\", \"turn\", \"8@%0 8@%1\"\n"
                     "994: .balign 4\n"
                     ".popsection" ::"r"(thread), "r"(turn));
}

NAMED void allocate(long value) {
    volatile long *block = malloc(BLOCK);
    *block = value;
    must(*block == value);
    free((void *)block);
}

static void count_signal(int signal) { signals += signal == SIGUSR1; }

// Submits one operation to a new ring. The ring's memory is all zeros, which is IORING_OP_NOP.
static void use_ring(void) {
    struct io_uring_params params = {0};
    int ring = syscall(SYS_io_uring_setup, 1, &params);
    must(ring >= 0);
    char *queue = mmap(NULL, 4096, PROT_READ | PROT_WRITE, MAP_SHARED, ring, IORING_OFF_SQ_RING);
    must(queue != MAP_FAILED);
    __atomic_store_n((unsigned *)(queue + params.sq_off.tail), 1, __ATOMIC_RELEASE);
    must(syscall(SYS_io_uring_enter, ring, 1, 1, IORING_ENTER_GETEVENTS, NULL, 0) == 1);
    must(!munmap(queue, 4096) && !close(ring));
}

static void do_other_things(long turn) {
    char *page = mmap(NULL, 4096, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    must(page != MAP_FAILED);
    *page = 1;
    must(!munmap(page, 4096));
    int before = signals;
    must(!raise(SIGUSR1) && signals == before + 1);
    must(syscall(SYS_getppid) > 0);
    if (turn % 128 == 0)
        use_ring();
    // An endless run sleeps longer, to leave CPU time for the tracers.
    usleep(turns ? 1000 : 1000000);
}

static void *take_turns(void *thread) {
    for (long turn = 0; turns ? turn < turns : !is_ending; turn++) {
        must(work((long)thread, turn) == (long)thread * 1000000 + turn);
        announce((long)thread, turn);
        allocate(turn);
        if (is_busy && turn % 16 == 0)
            do_other_things(turn);
    }
    return NULL;
}

// Pauses after each refused fork, so that the kernel frees the partly built child.
static void have_forks_refused(void) {
    must(!setrlimit(RLIMIT_NPROC, &(struct rlimit){1, 1}) && !setuid(NOBODY));
    for (int each = 0; each < REFUSALS; each++) {
        must(fork() == -1 && errno == EAGAIN);
        usleep(100000);
        syscall(SYS_getppid);
    }
}

static void *exec_again(void *unused) {
    execl("/proc/self/exe", "churn", "done", NULL);
    must(unused && !"exec");
    return NULL;
}

static void *allocate_once(void *unused) {
    free(strdup("brief"));
    return unused;
}

static void *breed(void *unused) {
    for (long round = 0; round < 3 || !is_ending; round++, usleep(turns ? 100000 : 500000)) {
        pthread_t thread;
        must(!pthread_create(&thread, NULL, allocate_once, NULL) && !pthread_join(thread, NULL));
        int status, child = fork();
        must(child >= 0);
        if (!child && round % 3 == 0)
            have_forks_refused();
        if (!child && round % 3 == 1)
            must(!pthread_create(&thread, NULL, exec_again, NULL) && !pthread_join(thread, NULL));
        if (!child)
            _exit(0);
        must(waitpid(child, &status, 0) == child && status == 0);
    }
    return unused;
}

int main(int argc, char **argv) {
    must(argc > 1);
    if (!strcmp(argv[1], "done"))
        return 0;
    if (!strcmp(argv[1], "refused")) {
        have_forks_refused();
        fact("refusals", REFUSALS);
        return 0;
    }
    turns = atol(argv[1]);
    is_busy = argc > 2;
    signal(SIGUSR1, count_signal);
    pthread_t threads[THREADS], breeder;
    for (long each = 0; each < THREADS; each++)
        must(!pthread_create(&threads[each], NULL, take_turns, (void *)each));
    must(!is_busy || !pthread_create(&breeder, NULL, breed, NULL));
    fact("pid", getpid());
    if (!turns) {
        await_test();
        is_ending = 1;
    }
    for (long each = 0; each < THREADS; each++)
        must(!pthread_join(threads[each], NULL));
    is_ending = 1;
    must(!is_busy || !pthread_join(breeder, NULL));
    fact("turns", THREADS * turns);
    fact("allocated", THREADS * turns * BLOCK);
    return 0;
}
