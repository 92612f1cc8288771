// edges FILE: calls that tracers get wrong. FILE holds a path, ended by NUL, of a program to exec.
#include "fact.h"

static void handle(int signal) {
    (void)signal;
}

// A fresh mapping has no page table entries, so the kernel cannot read it without a fault.
static char *cold(const char *file) {
    char *mapping = mmap(NULL, 4096, PROT_READ, MAP_PRIVATE, open(file, O_RDONLY), 0);
    must(mapping != MAP_FAILED);
    return mapping;
}

int main(int argc, char **argv) {
    must(argc == 2);
    fact("pid", getpid());
    fact("cold_fd", syscall(SYS_openat, AT_FDCWD, cold(argv[1]), O_RDONLY | O_NOCTTY));
    must(syscall(SYS_openat, AT_FDCWD, 1L, O_RDONLY) == -1 && errno == EFAULT);
    must(syscall(SYS_unlinkat, AT_FDCWD, "", 0L) == -1 && errno == ENOENT);

    // The upper halves of these registers are zero, as a compiler leaves them for an int.
    must(syscall(SYS_mkdirat, (unsigned long)(unsigned)AT_FDCWD, "/", 0700L) == -1);
    int flags = MAP_PRIVATE | MAP_ANONYMOUS;
    fact("mapped", syscall(SYS_mmap, 0L, 12345L, (long)PROT_READ, (long)flags, 0xffffffffUL, 0L));
    must(syscall(SYS_wait4, 0xffffffffUL, 0L, 0L, 0L) == -1 && errno == ECHILD);

    must(syscall(9999) == -1 && errno == ENOSYS);
    must(syscall(-1) == -1 && errno == ENOSYS);
    signal(SIGUSR1, handle);
    kill(getpid(), SIGUSR1);

    char *words[] = {"true", "cold", NULL};
    execve(cold(argv[1]), words, words + 2);
    must(0);
}
