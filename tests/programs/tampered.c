// tampered FOLDER: writes a byte to the files `a` and `b` in turn, six times each. After each it prints
// the file's name with the result or minus the errno, and how long it took. It counts SIGUSR1.
#include "fact.h"

static volatile int signals;

static void note(int number __attribute__((unused))) {
    signals++;
}

int main(int argc, char **argv) {
    must(argc == 2 && chdir(argv[1]) == 0);
    signal(SIGUSR1, note);
    const char *names[] = {"a", "b"};
    int files[] = {creat("a", 0600), creat("b", 0600)};
    for (int turn = 0; turn < 12; turn++) {
        long long began = nanos(CLOCK_MONOTONIC);
        long result = pwrite(files[turn % 2], "x", 1, turn / 2);
        fact(names[turn % 2], result < 0 ? -errno : result);
        fact("nanos", nanos(CLOCK_MONOTONIC) - began);
    }
    fact("signals", signals);
}
