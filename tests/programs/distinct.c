// distinct paths|numbers COUNT [LENGTH]: makes COUNT failing syscalls, each with a unique path or a
// unique syscall number. Paths are padded to LENGTH.
#include "fact.h"

int main(int argc, char **argv) {
    must(argc > 2);
    int count = atoi(argv[2]), length = argc > 3 ? atoi(argv[3]) : 0;
    for (int index = 0; index < count; index++) {
        char path[4000];
        // The number is too large for a pid, since `rtrace diff` treats any possible pid in a path
        // as one.
        snprintf(path, sizeof path, "/absent/f%0*dx", length, 10000000 + index);
        if (!strcmp(argv[1], "paths"))
            must(openat(AT_FDCWD, path, O_RDONLY) < 0);
        else
            must(syscall(10000 + index) < 0);
    }
    fact("calls", count);
    return 0;
}
