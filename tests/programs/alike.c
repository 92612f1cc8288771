// Calls close through the same inner frames, from callers that differ only far up the stack. The
// descriptor identifies the caller: 1000 is `left`, 1001 is `right`, and 1002 is `left` called by
// `wide`.
// cc: -O2 -fomit-frame-pointer -fno-optimize-sibling-calls
#include "fact.h"

#define FRAME __attribute__((noipa))

static volatile int sink;

FRAME static void inner(int fd) {
    volatile char buffer[20000];
    buffer[0] = buffer[10000] = 0, close(fd), sink += buffer[0];
}

FRAME static void left(int fd) { inner(fd), sink += 1; }

FRAME static void right(int fd) { inner(fd), sink += 2; }

FRAME static void wide(int fd) {
    volatile char buffer[9000];
    buffer[0] = 0, left(fd), sink += buffer[0];
}

int main(void) {
    for (int round = 0; round < 20; round++) {
        left(1000), right(1001), right(1001), wide(1002), getppid();
        // Sleep long enough for rtrace to discard its copy of this thread's stack.
        if (round == 10)
            usleep(1200000);
    }
    fact("marks", 80);
}
