// Makes syscalls whose result or output is easy to misread, and prints the expected line for each.
#include "expect.h"

#include <grp.h>
#include <linux/capability.h>
#include <linux/filter.h>
#include <linux/futex.h>
#include <linux/openat2.h>
#include <linux/sched.h>
#include <sys/socket.h>

static void sizes(void) {
    unsigned *policy = edge(unsigned, 8);
    expect(syscall(SYS_sched_setattr, 0, policy, 0), "sched_setattr(0, {size=8} => {size=%u}, 0)", *policy);
}

static void versions(void) {
    struct __user_cap_header_struct *header = edge(struct __user_cap_header_struct, 0, 0);
    expect(syscall(SYS_capget, header, NULL),
           "capget({version=0 /* _LINUX_CAPABILITY_VERSION_??? */, pid=0} => {version=_LINUX_CAPABILITY_VERSION_3}, NULL)");
    must(header->version == _LINUX_CAPABILITY_VERSION_3);
}

static void options(void) {
    int pair[2];
    must(setgroups(2, (gid_t[]){7, 8}) == 0 && socketpair(AF_UNIX, SOCK_DGRAM, 0, pair) == 0);
    socklen_t *length = edge(socklen_t, 1);
    gid_t groups[2];
    expect(getsockopt(pair[0], SOL_SOCKET, SO_PEERGROUPS, groups, length), "getsockopt(%d, SOL_SOCKET, SO_PEERGROUPS, %p, [1 => %u])",
           pair[0], groups, *length);

    struct sock_filter steps[] = {BPF_STMT(BPF_LD | BPF_W | BPF_ABS, 4), BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, 9, 0, 1),
                                  BPF_STMT(BPF_RET | BPF_K, 0x77), BPF_STMT(BPF_RET | BPF_K, 0)};
    must(setsockopt(pair[0], SOL_SOCKET, SO_ATTACH_FILTER, &(struct sock_fprog){4, steps}, sizeof(struct sock_fprog)) == 0);
    void *got = at_edge((char[sizeof steps]){0}, sizeof steps);
    *length = 0;
    expect(getsockopt(pair[0], SOL_SOCKET, SO_GET_FILTER, got, length), "getsockopt(%d, SOL_SOCKET, SO_GET_FILTER, %p, [0 => 4])", pair[0], got);
    expect(getsockopt(pair[0], SOL_SOCKET, SO_GET_FILTER, got, length),
           "getsockopt(%d, SOL_SOCKET, SO_GET_FILTER, [BPF_STMT(BPF_LD|BPF_W|BPF_ABS, 0x4), BPF_JUMP(BPF_JMP|BPF_K|BPF_JEQ, 0x9, 0, 0x1), "
           "BPF_STMT(BPF_RET|BPF_K, 0x77), BPF_STMT(BPF_RET|BPF_K, 0)], [4])", pair[0]);
}

// Each call fails on every kernel, whether or not it knows the flags.
static void new_flags(void) {
    expect(syscall(SYS_clone3, edge(struct clone_args, .flags = CLONE_SIGHAND | 0xfULL << 34), sizeof(struct clone_args)),
           "clone3({flags=CLONE_SIGHAND|CLONE_AUTOREAP|CLONE_NNP|CLONE_PIDFD_AUTOKILL|CLONE_EMPTY_MNTNS, exit_signal=0, stack=NULL, stack_size=0}, %zu)",
           sizeof(struct clone_args));
    expect(syscall(SYS_openat2, -1, edge_string("x"), edge(struct open_how, .flags = 1ULL << 32), 24L),
           "openat2(-1, \"x\", {flags=O_RDONLY|OPENAT2_REGULAR, resolve=0}, 24)");
    expect(syscall(SYS_futex, 1L, FUTEX_WAKE_PRIVATE | 0x200, 1, 0L, 16L), "futex(0x1, FUTEX_WAKE_PRIVATE|FUTEX_ROBUST_UNLOCK, 1, 0x10)");
}

static void results(void) {
#ifdef __x86_64__
    // The C library does not see this error, since the kernel leaves the high half of the result zero.
    int result = syscall(SYS_modify_ldt, 99, NULL, 0L);
    errno = result == -1 ? errno : -result;
    expect(-1, "modify_ldt(99, NULL, 0)");
    // To the x32 ABI, this is getpid.
    syscall(0x40000000 | SYS_getpid);
#endif
}

int main(void) {
    sizes();
    versions();
    options();
    new_flags();
    results();
}
