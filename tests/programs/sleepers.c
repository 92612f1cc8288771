// Three threads sleep: in clock_nanosleep, on a futex, and reading the input until it ends.
#include "fact.h"
#include <linux/futex.h>

static int word = 7;

static void *doze(void *unused) {
    fact("dozer", gettid());
    syscall(SYS_clock_nanosleep, CLOCK_MONOTONIC, 0, &(struct timespec){4321, 0}, NULL);
    must(!"woken from clock_nanosleep");
    return unused;
}

static void *await_word(void *unused) {
    fact("waiter", gettid());
    syscall(SYS_futex, &word, FUTEX_WAIT_PRIVATE, 7, NULL);
    must(!"woken from futex");
    return unused;
}

int main(void) {
    pthread_t thread;
    fact("word", (long)&word);
    must(pthread_create(&thread, NULL, doze, NULL) == 0);
    must(pthread_create(&thread, NULL, await_word, NULL) == 0);
    char input[77];
    while (read(0, input, sizeof input) > 0)
        ;
}
