// Makes a syscall from 101 frames of two functions that call each other.
#include "fact.h"

static volatile int depth;
static void odd(void);

__attribute__((noipa)) static void even(void) {
    if (depth++ == 100)
        access("/absent", F_OK);
    else
        odd();
    depth--;
}

__attribute__((noipa)) static void odd(void) {
    depth++;
    even();
    depth--;
}

int main(void) {
    even();
    return depth;
}
