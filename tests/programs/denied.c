// denied PATH: installs a seccomp filter that makes mkdirat fail with EPERM, and calls it on PATH.
#include "fact.h"
#include "sandbox.h"

int main(int argc, char **argv) {
    must(argc == 2);
    sandbox(SYS_mkdirat, SECCOMP_RET_ERRNO | EPERM, SECCOMP_RET_ALLOW);
    must(syscall(SYS_mkdirat, AT_FDCWD, argv[1], 0700) == -1 && errno == EPERM);
}
