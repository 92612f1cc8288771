// assorted FOLDER: a few calls of many kinds, for filters and formats to choose from.
#include "fact.h"
#include <sys/socket.h>
#include <sys/stat.h>

static void handle(int signal) {
    (void)signal;
}

static int open_in(const char *folder, const char *name, int flags) {
    char path[4096];
    snprintf(path, sizeof path, "%s/%s", folder, name);
    return openat(AT_FDCWD, path, flags, 0600);
}

int main(int argc, char **argv) {
    must(argc == 2);
    fact("pid", getpid());
    char data[64] = "0123456789abcdefghijklmnopqrstuvwxyzABCD";
    must(dup2(open_in(argv[1], "text", O_RDWR | O_CREAT), 20) == 20);
    must(pwrite(20, data, 40, 0) == 40 && pread(20, data, 64, 0) == 40);
    must(dup2(open_in(argv[1], "binary", O_RDWR | O_CREAT), 21) == 21);
    must(write(21, "a\1\377", 3) == 3);
    must(open_in(argv[1], "absent", O_RDONLY) == -1 && errno == ENOENT);
    must(mkdirat(AT_FDCWD, argv[1], 0700) == -1 && errno == EEXIST);
    struct stat status;
    must(syscall(SYS_fstat, 20, &status) == 0);
    fact("inode", status.st_ino);
    must(socket(AF_UNIX, SOCK_DGRAM, 0) >= 0);

    signal(SIGUSR1, handle);
    signal(SIGUSR2, handle);
    kill(getpid(), SIGUSR1);
    kill(getpid(), SIGUSR2);

    long long start = nanos(CLOCK_MONOTONIC);
    usleep(100000);
    fact("slept", nanos(CLOCK_MONOTONIC) - start);
    if (fork() == 0) {
        fact("child", getpid());
        _exit(7);
    }
    wait(NULL);
}
