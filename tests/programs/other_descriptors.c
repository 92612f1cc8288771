// Passes numbers that look like its own descriptors but are not, and prints the line that `-y`
// should show for each call. Descriptor 0 is /dev/null here, and /dev/zero in a child.
#include "expect.h"

#include <linux/io_uring.h>
#include <linux/kcmp.h>

static void reopen_input(const char *path) {
    close(0);
    must(open(path, O_RDONLY) == 0);
}

int main(void) {
    reopen_input("/dev/zero");
    int ends[2];
    must(pipe(ends) == 0);
    pid_t parent = getpid(), child = fork();
    if (child == 0) {
        close(ends[1]);
        _exit(read(ends[0], ends, 1));
    }
    reopen_input("/dev/null");

    expect(syscall(SYS_kcmp, parent, child, KCMP_FILE, 0, 0), "kcmp(%d, %d, KCMP_FILE, 0</dev/null>, 0</dev/zero>)", parent, child);
    expect(syscall(SYS_kcmp, child, 0, KCMP_FILE, 0, 0), "kcmp(%d, 0, KCMP_FILE, 0</dev/zero>, 0)", child);
    expect(syscall(SYS_kcmp, child, -1, KCMP_FILE, 99, 0), "kcmp(%d, -1, KCMP_FILE, 99, 0)", child);
    int process = syscall(SYS_pidfd_open, child, 0);
    expect_remark(syscall(SYS_pidfd_getfd, process, 0, 0), "</dev/zero>", "pidfd_getfd(%d<anon_inode:[pidfd]>, 0</dev/zero>, 0)", process);

    expect(syscall(SYS_io_uring_enter, 0, 0, 0, IORING_ENTER_REGISTERED_RING, NULL, 0L), "io_uring_enter(0, 0, 0, IORING_ENTER_REGISTERED_RING, NULL, 0)");
    expect(syscall(SYS_io_uring_enter, 0, 0, 0, 0, NULL, 0L), "io_uring_enter(0</dev/null>, 0, 0, 0, NULL, 0)");
    expect(syscall(SYS_io_uring_register, 0, 1U << 31 | IORING_UNREGISTER_FILES, NULL, 0),
           "io_uring_register(0, IORING_UNREGISTER_FILES|IORING_REGISTER_USE_REGISTERED_RING, NULL, 0)");
    expect(syscall(SYS_mmap, NULL, 0L, 0L, MAP_PRIVATE | MAP_ANONYMOUS, 0, 0L), "mmap(NULL, 0, PROT_NONE, MAP_PRIVATE|MAP_ANONYMOUS, 0, 0)");

    close(ends[1]);
    must(wait(NULL) == child);
}
