// Calls work() the moment a new process, program or library can, and prints how often it did.
#include <dlfcn.h>
#include <sched.h>
#include <spawn.h>
#include <sys/stat.h>

#include "fact.h"

enum { TURNS = 10, BLOCK = 1000, CROWD = 100, BALLAST = 128 << 20 };

void *volatile block;

__attribute__((noipa)) int work(int turn) {
    // The static probe offspring:turn, with no arguments.
    __asm__ volatile("1: nop\n"
                     ".pushsection .note.stapsdt,\"\",\"note\"\n"
                     ".balign 4; .4byte 8, 3f-2f, 3; .asciz \"stapsdt\"\n"
                     "2: .8byte 1b, 0, 0; .asciz \"offspring\", \"turn\", \"\"\n"
                     "3: .balign 4\n"
                     ".popsection");
    block = malloc(BLOCK);
    return turn + 1;
}

// These are never called. They only add breakpoints.
#define SPARE(number) __attribute__((noipa)) int spare_##number(void) { return number; }
SPARE(0) SPARE(1) SPARE(2) SPARE(3)

static void await_line(void) {
    fact("ready", 1);
    must(await_test());
}

// Forks, spawns and execs, one generation deep. Each turn makes three calls.
static void children(char *self) {
    char *words[] = {self, "once", NULL};
    for (int turn = 0; turn < TURNS; turn++) {
        pid_t child;
        if (fork() == 0) _exit(!work(turn));
        wait(NULL);
        if (fork() == 0) _exit(execv(self, words));
        wait(NULL);
        must(!posix_spawn(&child, self, NULL, NULL, words, environ));
        wait(NULL);
    }
    fact("calls", 3 * TURNS);
}

// On one CPU each child switches straight to its own child, and calls once that has exited.
static void grandchildren(void) {
    cpu_set_t one;
    CPU_ZERO(&one);
    CPU_SET(sched_getcpu(), &one);
    sched_setaffinity(0, sizeof one, &one);
    for (int turn = 0; turn < TURNS; turn++) {
        if (fork() == 0) {
            if (fork() != 0) wait(NULL);
            _exit(!work(turn));
        }
        wait(NULL);
    }
    fact("calls", 2 * TURNS);
}

// Forks without the C library's help.
static void raw(void) {
    if (syscall(SYS_clone, SIGCHLD, 0, 0, 0, 0) == 0) _exit(!work(0));
    wait(NULL);
    fact("calls", 1);
}

static void turns(void) {
    for (int turn = 0; turn < TURNS; turn++) must(work(turn) == turn + 1);
    fact("calls", TURNS);
}

static void *usurp(void *self) {
    _exit(execl(self, self, "once", NULL));
}

static pthread_t main_thread;

static void *outlive(void *waits) {
    pthread_join(main_thread, NULL);
    if (waits) await_line();
    turns();
    exit(0);
}

static void *idle(void *nothing) {
    pause();
    return nothing;
}

// 0 before Linux 6.2.
static long parents_descriptors(void) {
    char path[32];
    struct stat folder;
    sprintf(path, "/proc/%d/fd", getppid());
    must(!stat(path, &folder));
    return folder.st_size;
}

// The tracer opens events on each thread once the main one has ended. This thread is the last, and
// executes a program when the tracer has begun, or after about a second. The exec has memory to free,
// so the tracer is done before the new program is mapped.
static void *overtake(void *self) {
    long before = parents_descriptors();
    pthread_join(main_thread, NULL);
    for (int turn = 0; turn < 1000 && parents_descriptors() < before + CROWD; turn++) usleep(1000);
    return usurp(self);
}

static void load(void) {
    double (*root)(double) = dlsym(dlopen("libm.so.6", RTLD_NOW), "cbrt");
    for (int turn = 0; turn < TURNS; turn++) root(turn);
    fact("calls", TURNS);
}

int main(int count, char **words) {
    int waits = count > 2;
    pthread_t thread;
    fact("block", BLOCK);
    if (!strcmp(words[1], "outlive")) {
        main_thread = pthread_self();
        pthread_create(&thread, NULL, outlive, waits ? words : NULL);
        pthread_exit(NULL);
    }
    if (!strcmp(words[1], "overtake")) {
        main_thread = pthread_self();
        must(mmap(NULL, BALLAST, PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS | MAP_POPULATE, -1, 0) != MAP_FAILED);
        for (int turn = 0; turn < CROWD; turn++) must(!pthread_create(&thread, NULL, idle, NULL));
        must(!pthread_create(&thread, NULL, overtake, words[0]));
        usleep(100000);
        pthread_exit(NULL);
    }
    if (waits) await_line();
    if (!strcmp(words[1], "once")) work(0);
    if (!strcmp(words[1], "children")) children(words[0]);
    if (!strcmp(words[1], "grandchildren")) grandchildren();
    if (!strcmp(words[1], "raw")) raw();
    if (!strcmp(words[1], "turns")) turns();
    if (!strcmp(words[1], "usurp") && !pthread_create(&thread, NULL, usurp, words[0])) pause();
    if (!strcmp(words[1], "load")) load();
    if (waits) await_line();
}
