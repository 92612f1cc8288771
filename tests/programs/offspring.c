// Calls work() the moment a new process, program or library can, and prints how often it did.
#include <dlfcn.h>
#include <sched.h>
#include <spawn.h>

#include "fact.h"

enum { TURNS = 10, BLOCK = 1000 };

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
