// Functions with which a traced program tells the test what it did.
#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

// Prints "name=value" in one write, so that threads do not mix their lines.
static inline void fact(const char *name, long long value) {
    char line[96];
    int length = snprintf(line, sizeof line, "%s=%lld\n", name, value);
    if (write(1, line, length) != length)
        _exit(98);
}

// Exits with a message and status 99 unless the condition holds.
#define must(condition)                                                                   \
    do {                                                                                  \
        if (!(condition)) {                                                               \
            fprintf(stderr, "%s:%d: not %s: %m\n", __FILE__, __LINE__, #condition);       \
            _exit(99);                                                                    \
        }                                                                                 \
    } while (0)

// Waits for the test to send a byte or to close the input. Returns whether it sent one.
static inline int await_test(void) {
    char byte;
    return read(0, &byte, 1) == 1;
}

static inline long long nanos(clockid_t clock) {
    struct timespec now;
    clock_gettime(clock, &now);
    return now.tv_sec * 1000000000LL + now.tv_nsec;
}

// Waits until the thread sleeps in the call with this number.
static inline void await_call(pid_t tid, long number) {
    char path[64];
    snprintf(path, sizeof path, "/proc/%d/syscall", tid);
    for (long found = -1; found != number; usleep(1000)) {
        FILE *file = fopen(path, "r");
        must(file);
        if (fscanf(file, "%ld", &found) != 1)
            found = -1;
        fclose(file);
    }
}
