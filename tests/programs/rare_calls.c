// Makes the rarely used syscalls of the family that its argument names, and prints the expected
// line for each. With no argument it makes them all. It changes nothing outside its own process and
// namespaces.
#include "expect.h"

#include <linux/bpf.h>
#include <linux/fiemap.h>
#include <linux/filter.h>
#include <linux/fs.h>
#include <linux/io_uring.h>
#include <linux/keyctl.h>
#include <linux/loop.h>
#include <linux/perf_event.h>
#include <sched.h>
#include <sys/ioctl.h>
#include <sys/msg.h>
#include <sys/prctl.h>
#include <sys/ptrace.h>
#include <sys/sem.h>
#include <sys/uio.h>
#include <sys/xattr.h>

static void edges(void) {
    struct iovec *last = edge(struct iovec, at_edge("ab", 2), 2);
    expect(writev(-1, last, 1), "writev(-1, [{iov_base=\"ab\", iov_len=2}], 1)");
    expect(syscall(SYS_writev, -1, last, 2L), "writev(-1, [{iov_base=\"ab\", iov_len=2}, ... /* %p */], 2)", last + 1);
    expect(syscall(SYS_writev, -1, last + 1, 1L), "writev(-1, %p, 1)", last + 1);
    expect(syscall(SYS_readv, -1, last, 1L), "readv(-1, [{iov_base=%p, iov_len=2}], 1)", last->iov_base);
    struct sembuf *operation = edge(struct sembuf, 1, -2, SEM_UNDO);
    expect(syscall(SYS_semop, -1, operation, 3L), "semop(-1, [{sem_num=1, sem_op=-2, sem_flg=SEM_UNDO}, ... /* %p */], 3)", operation + 1);

    expect(syscall(SYS_flock, dirty(-1), dirty(LOCK_EX)), "flock(-1, LOCK_EX)");
    expect(syscall(SYS_sched_get_priority_max, dirty(SCHED_FIFO)), "sched_get_priority_max(SCHED_FIFO)");
    expect(syscall(SYS_mprotect, 1L, 0L, 1L << 40 | PROT_READ), "mprotect(0x1, 0, PROT_READ|0x10000000000)");
    // CLONE_VFORK is a flag of clone only, so it must not be named here.
    expect(syscall(SYS_unshare, (long)CLONE_VFORK), "unshare(%#x /* CLONE_??? */)", CLONE_VFORK);
    expect(syscall(SYS_setns, -1, CLONE_NEWNET | CLONE_VM), "setns(-1, CLONE_NEWNET|%#x)", CLONE_VM);
    expect(syscall(SYS_mount_setattr, -1, edge_string(""), AT_REMOVEDIR, NULL, 0L), "mount_setattr(-1, \"\", %#x /* AT_??? */, NULL, 0)", AT_REMOVEDIR);
}

static void processes(void) {
    expect(prctl(PR_SET_NAME, edge_string("a name that is too long")), "prctl(PR_SET_NAME, \"a name that is \"...)");
    int *signal = edge(int, 0);
    expect(prctl(PR_SET_PDEATHSIG, SIGUSR2), "prctl(PR_SET_PDEATHSIG, SIGUSR2)");
    expect(prctl(PR_GET_PDEATHSIG, signal), "prctl(PR_GET_PDEATHSIG, [SIGUSR2])");
    expect_remark(prctl(PR_GET_DUMPABLE), " (SUID_DUMP_USER)", "prctl(PR_GET_DUMPABLE)");
    expect(prctl(PR_MCE_KILL, PR_MCE_KILL_SET, PR_MCE_KILL_EARLY, 0L, 0L), "prctl(PR_MCE_KILL, PR_MCE_KILL_SET, PR_MCE_KILL_EARLY, 0, 0)");
    expect(prctl(0xbad, 1L, 2L, 3L, 4L), "prctl(0xbad /* PR_??? */, 0x1, 0x2, 0x3, 0x4)");
#ifdef __x86_64__
    unsigned long *base = edge(unsigned long, 0);
    expect(syscall(SYS_arch_prctl, 0x1003, base), "arch_prctl(ARCH_GET_FS, [%#lx])", *base);
#endif

    struct first_attr { unsigned size, policy; long flags; int nice, priority; long runtime, deadline, period; };
    expect(syscall(SYS_sched_setattr, 0, edge(struct first_attr, .size = 48, .policy = SCHED_BATCH, .flags = 1, .nice = 3), 0),
           "sched_setattr(0, {size=48, sched_policy=SCHED_BATCH, sched_flags=SCHED_FLAG_RESET_ON_FORK, sched_nice=3, sched_priority=0, "
           "sched_runtime=0, sched_deadline=0, sched_period=0}, 0)");
    expect(sched_setscheduler(-1, SCHED_RR, edge(struct sched_param, 7)), "sched_setscheduler(-1, SCHED_RR, {sched_priority=7})");

    expect(syscall(SYS_ptrace, PTRACE_SEIZE, -1L, 0L, (long)(PTRACE_O_TRACEFORK | PTRACE_O_EXITKILL)),
           "ptrace(PTRACE_SEIZE, -1, NULL, PTRACE_O_TRACEFORK|PTRACE_O_EXITKILL)");
    expect(syscall(SYS_ptrace, PTRACE_SETSIGMASK, -1L, 8L, edge(long, 1 << (SIGINT - 1))), "ptrace(PTRACE_SETSIGMASK, -1, 8, [INT])");

    must(unshare(CLONE_NEWIPC) == 0);
    int queue = expect(msgget(0x1234, IPC_CREAT | 0640), "msgget(0x1234, IPC_CREAT|0640)");
    expect(msgctl(queue, IPC_SET, edge(struct msqid_ds, .msg_perm = {.uid = 5, .gid = 6, .mode = 0600}, .msg_qbytes = 99)),
           "msgctl(%d, IPC_SET, {msg_perm={uid=5, gid=6, mode=0600}, msg_qbytes=99})", queue);

    expect(syscall(SYS_keyctl, KEYCTL_SETPERM, 0, 0x01000002), "keyctl(KEYCTL_SETPERM, 0, KEY_POS_VIEW|KEY_OTH_READ)");
    expect(syscall(SYS_keyctl, KEYCTL_SEARCH, 0, edge_string("user"), edge_string("none"), KEY_SPEC_THREAD_KEYRING),
           "keyctl(KEYCTL_SEARCH, 0, \"user\", \"none\", KEY_SPEC_THREAD_KEYRING)");
}

static void objects(void) {
    expect(syscall(SYS_bpf, BPF_MAP_CREATE, at_edge((int[]){BPF_MAP_TYPE_ARRAY, 4, 8, 2}, 16), 16),
           "bpf(BPF_MAP_CREATE, {map_type=BPF_MAP_TYPE_ARRAY, key_size=4, value_size=8, max_entries=2}, 16)");
    expect(syscall(SYS_bpf, BPF_MAP_FREEZE, edge(int, -1), 4), "bpf(BPF_MAP_FREEZE, {map_fd=-1}, 4)");

    struct perf_event_attr event = {.type = PERF_TYPE_SOFTWARE, .size = PERF_ATTR_SIZE_VER0, .config = PERF_COUNT_SW_DUMMY, .sample_period = 9,
                                    .sample_type = PERF_SAMPLE_IP | PERF_SAMPLE_TID, .disabled = 1};
    int counter = expect(syscall(SYS_perf_event_open, at_edge(&event, PERF_ATTR_SIZE_VER0), 0, -1, -1, (long)PERF_FLAG_FD_CLOEXEC),
        "perf_event_open({type=PERF_TYPE_SOFTWARE, size=PERF_ATTR_SIZE_VER0, config=PERF_COUNT_SW_DUMMY, sample_period=9, "
        "sample_type=PERF_SAMPLE_IP|PERF_SAMPLE_TID, read_format=0, disabled=1, precise_ip=0 /* arbitrary skid */, ...}, 0, -1, -1, "
        "PERF_FLAG_FD_CLOEXEC)");
    expect(ioctl(counter, PERF_EVENT_IOC_RESET, PERF_IOC_FLAG_GROUP), "ioctl(%d, PERF_EVENT_IOC_RESET, PERF_IOC_FLAG_GROUP)", counter);

    expect(syscall(SYS_io_uring_register, 99, IORING_REGISTER_FILES, at_edge((int[]){1, -1}, 8), 2),
           "io_uring_register(99, IORING_REGISTER_FILES, [1, -1], 2)");
    expect(syscall(SYS_io_uring_register, 99, IORING_REGISTER_BUFFERS, edge(struct iovec, (void *)0x1000, 3), 1),
           "io_uring_register(99, IORING_REGISTER_BUFFERS, [{iov_base=0x1000, iov_len=3}], 1)");
    expect(syscall(SYS_io_uring_setup, 0, edge(struct io_uring_params, .flags = IORING_SETUP_CLAMP, .sq_thread_idle = 4)),
           "io_uring_setup(0, {flags=IORING_SETUP_CLAMP, sq_thread_cpu=0, sq_thread_idle=4})");
}

static void files(void) {
    int file = memfd_create("file", MFD_ALLOW_SEALING);
    expect(fcntl(file, F_ADD_SEALS, F_SEAL_GROW), "fcntl(%d, F_ADD_SEALS, F_SEAL_GROW)", file);
    expect(fcntl(file, F_OFD_SETLK, edge(struct flock, F_WRLCK, SEEK_END, 1, 2, 0)),
           "fcntl(%d, F_OFD_SETLK, {l_type=F_WRLCK, l_whence=SEEK_END, l_start=1, l_len=2})", file);
    expect(fcntl(-1, F_SET_RW_HINT, edge(long, RWH_WRITE_LIFE_SHORT)), "fcntl(-1, F_SET_RW_HINT, [RWH_WRITE_LIFE_SHORT])");

    char *room = edge(char, 0);
    expect(fsetxattr(file, "trusted.a", edge_string("value"), 6, XATTR_CREATE), "fsetxattr(%d, \"trusted.a\", \"value\", 6, XATTR_CREATE)", file);
    // With a size of 0 the call fills in nothing, which differs from returning an empty list.
    expect(flistxattr(file, room, 0), "flistxattr(%d, %p, 0)", file, room);
    expect(open_by_handle_at(-1, at_edge((int[]){4, 7, 0x64636261}, 12), O_RDONLY),
           "open_by_handle_at(-1, {handle_bytes=4, handle_type=7, f_handle=\"\\x61\\x62\\x63\\x64\"}, O_RDONLY)");

    expect(syscall(SYS_fsconfig, -1, 1, edge_string("size"), edge_string("1m"), 0), "fsconfig(-1, FSCONFIG_SET_STRING, \"size\", \"1m\", 0)");
    expect(syscall(SYS_mount_setattr, -1, edge_string(""), 0, at_edge((long[]){1, 2, 1 << 18, 0, 0x41}, 40), 40L),
           "mount_setattr(-1, \"\", 0, {attr_set=MOUNT_ATTR_RDONLY, attr_clr=MOUNT_ATTR_NOSUID, propagation=MS_PRIVATE, userns_fd=0, "
           "/* bytes 32..39 */ \"\\x41\\x00\\x00\\x00\\x00\\x00\\x00\\x00\"}, 40)");
}

static void devices(void) {
    int terminal = open("/dev/ptmx", O_RDWR | O_NOCTTY);
    unsigned *device = edge(unsigned, 0);
    must(terminal >= 0);
    expect(ioctl(terminal, TIOCGDEV, device), "ioctl(%d, TIOCGDEV, [%u])", terminal, *device);
    expect(ioctl(-1, TCSETA, at_edge((short[9]){1, 0, 0x3d, 8}, 18)),
           "ioctl(-1, TCSETA, {c_iflag=IGNBRK, c_oflag=NL0|CR0|TAB0|BS0|VT0|FF0|, c_cflag=B9600|CS8|, c_lflag=ECHO, ...})");

    expect(ioctl(-1, FICLONE, 7), "ioctl(-1, BTRFS_IOC_CLONE or FICLONE, 7)");
    expect(ioctl(-1, FS_IOC_SETFSLABEL, at_edge((char[FSLABEL_MAX]){"label"}, FSLABEL_MAX)), "ioctl(-1, FS_IOC_SETFSLABEL, \"label\")");
    expect(ioctl(-1, FS_IOC_FIEMAP, edge(struct fiemap, .fm_length = 5, .fm_flags = FIEMAP_FLAG_SYNC)),
           "ioctl(-1, FS_IOC_FIEMAP, {fm_start=0, fm_length=5, fm_flags=FIEMAP_FLAG_SYNC, fm_extent_count=0})");

    expect(ioctl(-1, BLKDISCARD, at_edge((long[]){512, 1024}, 16)), "ioctl(-1, BLKDISCARD, [512, 1024])");
    expect(ioctl(-1, BLKROTATIONAL, device), "ioctl(-1, BLKROTATIONAL, %p)", device);
    expect(ioctl(-1, LOOP_CONFIGURE, edge(struct loop_config, .fd = 9, .info = {.lo_flags = LO_FLAGS_AUTOCLEAR, .lo_file_name = "image"})),
           "ioctl(-1, LOOP_CONFIGURE, {fd=9, block_size=0, info={lo_offset=0, lo_number=0, lo_flags=LO_FLAGS_AUTOCLEAR, "
           "lo_file_name=\"image\", ...}})");
}

int main(int argc, char **argv) {
    static const struct { const char *name; void (*make)(void); } families[] = {
        {"edges", edges}, {"processes", processes}, {"objects", objects}, {"files", files}, {"devices", devices},
    };
    for (size_t index = 0; index < sizeof families / sizeof *families; index++)
        if (argc == 1 || strcmp(argv[1], families[index].name) == 0)
            families[index].make();
}
