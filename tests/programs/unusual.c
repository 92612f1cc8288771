// Makes calls with structures that everyday programs seldom pass, for comparison with strace.
// It touches only its own files, sockets and terminal, in the working directory.
#include <arpa/inet.h>
#include <fcntl.h>
#include <linux/capability.h>
#include <linux/filter.h>
#include <linux/fs.h>
#include <linux/futex.h>
#include <linux/io_uring.h>
#include <linux/openat2.h>
#include <linux/rtnetlink.h>
#include <linux/sched.h>
#include <linux/seccomp.h>
#include <net/if.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <sched.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/msg.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/sem.h>
#include <sys/sendfile.h>
#include <sys/shm.h>
#include <sys/signalfd.h>
#include <sys/stat.h>
#include <sys/statfs.h>
#include <sys/syscall.h>
#include <sys/time.h>
#include <sys/timerfd.h>
#include <sys/times.h>
#include <sys/timex.h>
#include <sys/uio.h>
#include <sys/un.h>
#include <sys/utsname.h>
#include <sys/wait.h>
#include <sys/xattr.h>
#include <termios.h>
#include <time.h>
#include <unistd.h>

#pragma GCC diagnostic ignored "-Wunused-result"

static char buffer[8192];
static int number;

static void files(void) {
    struct open_how how = {.flags = O_RDWR | O_CREAT, .mode = 0600, .resolve = RESOLVE_BENEATH};
    int fd = syscall(SYS_openat2, AT_FDCWD, "assorted.tmp", &how, sizeof how);
    struct iovec out[] = {{"one\0001\0018", 7}, {"\x7f\xff<>", 4}}, in[] = {{buffer, 3}, {buffer + 3, 99}};
    writev(fd, out, 2);
    preadv(fd, in, 2, 0);
    struct flock lock = {.l_type = F_WRLCK, .l_len = 5};
    fcntl(fd, F_SETLK, &lock);
    fcntl(fd, F_GETLK, &lock);
    fcntl(fd, F_GETLEASE);
    fcntl(fd, F_SETSIG, SIGUSR1);
    fcntl(fd, F_GETSIG);
    futimens(fd, (struct timespec[]){{1700000000, 5}, {0, UTIME_OMIT}});
    futimens(fd, (struct timespec[]){{0, UTIME_NOW}, {1700000000, 0}});
    fsetxattr(fd, "user.a", "text", 5, 0);
    fgetxattr(fd, "user.a", buffer, 99);
    flistxattr(fd, buffer, 99);
    statx(fd, "", AT_EMPTY_PATH, STATX_ALL, (void *)buffer);
    stat("/dev/null", (void *)buffer);
    fstatfs(fd, (void *)buffer);
    ioctl(fd, FS_IOC_GETFLAGS, &number);
    ioctl(fd, FS_IOC_FSGETXATTR, buffer);
    ioctl(fd, FIGETBSZ, &number);
    ioctl(fd, FICLONE, fd);
    ioctl(fd, FIOCLEX);
    int ends[2];
    off_t offset = 1;
    pipe(ends);
    sendfile(ends[1], fd, &offset, 4);
    offset = 0;
    copy_file_range(fd, &offset, fd, &(off_t){64}, 4, 0);
    ioctl(ends[0], FIONREAD, &number);
    fcntl(ends[0], F_GETPIPE_SZ);
    fd_set set = {0}, other = {0};
    FD_SET(ends[0], &set);
    FD_SET(fd, &set);
    FD_SET(ends[1], &other);
    sigset_t mask;
    sigemptyset(&mask);
    pselect(ends[1] + 1, &set, &other, NULL, &(struct timespec){1, 0}, &mask);
    ppoll((struct pollfd[]){{ends[0], POLLIN, 0}, {-1, 0, 0}}, 2, &(struct timespec){1, 0}, &mask);
    int epoll = epoll_create1(0);
    epoll_ctl(epoll, EPOLL_CTL_ADD, ends[0], &(struct epoll_event){EPOLLIN, {.u64 = 77}});
    epoll_wait(epoll, (void *)buffer, 4, 0);
    epoll_ctl(epoll, EPOLL_CTL_DEL, ends[0], NULL);
    void *map = mmap(NULL, 8192, PROT_READ, MAP_SHARED, fd, 0);
    mincore(map, 8192, (void *)buffer);
    syscall(SYS_getdents64, open(".", O_DIRECTORY), buffer, 64);
    unlink("assorted.tmp");
    close(fd);
    close(memfd_create("scratch", MFD_CLOEXEC));
}

static void local_sockets(void) {
    int pair[2];
    socketpair(AF_UNIX, SOCK_DGRAM, 0, pair);
    setsockopt(pair[1], SOL_SOCKET, SO_PASSCRED, &(int){1}, 4);
    setsockopt(pair[1], SOL_SOCKET, SO_TIMESTAMP, &(int){1}, 4);
    bind(pair[0], &(struct sockaddr){.sa_family = AF_UNIX}, 2);
    char control[256] = {0};
    struct iovec data = {"hello", 5}, room = {buffer, 99};
    struct msghdr sent = {.msg_iov = &data, .msg_iovlen = 1, .msg_control = control, .msg_controllen = CMSG_SPACE(8)};
    *CMSG_FIRSTHDR(&sent) = (struct cmsghdr){CMSG_LEN(8), SOL_SOCKET, SCM_RIGHTS};
    memcpy(CMSG_DATA(CMSG_FIRSTHDR(&sent)), pair, 8);
    sendmsg(pair[0], &sent, 0);
    struct msghdr got = {buffer + 100, 110, &room, 1, control, sizeof control, 0};
    recvmsg(pair[1], &got, 0);
    recvmsg(pair[1], &got, MSG_DONTWAIT);
    struct mmsghdr two[2] = {{.msg_hdr = {.msg_iov = &data, .msg_iovlen = 1}}};
    two[1] = two[0];
    sendmmsg(pair[0], two, 2, 0);
    two[0].msg_hdr.msg_iov = two[1].msg_hdr.msg_iov = &room;
    recvmmsg(pair[1], two, 2, 0, &(struct timespec){1, 0});
    recvmmsg(pair[1], two, 2, MSG_DONTWAIT, NULL);
    getsockopt(pair[0], SOL_SOCKET, SO_PEERCRED, buffer, &(socklen_t){12});
    getsockname(pair[1], (void *)buffer, &(socklen_t){110});
}

static void internet_sockets(void) {
    int tcp = socket(AF_INET, SOCK_STREAM, IPPROTO_TCP), udp = socket(AF_INET, SOCK_DGRAM, 0);
    setsockopt(tcp, SOL_SOCKET, SO_LINGER, &(struct linger){1, 5}, 8);
    setsockopt(tcp, SOL_SOCKET, SO_RCVTIMEO, &(struct timeval){1, 5}, sizeof(struct timeval));
    getsockopt(tcp, SOL_SOCKET, SO_TYPE, &number, &(socklen_t){4});
    getsockopt(tcp, SOL_SOCKET, SO_PROTOCOL, &number, &(socklen_t){4});
    getsockopt(tcp, SOL_SOCKET, SO_DOMAIN, &number, &(socklen_t){4});
    getsockopt(tcp, SOL_SOCKET, SO_SNDBUF, buffer, &(socklen_t){8});
    getsockopt(tcp, SOL_TCP, TCP_CONGESTION, buffer, &(socklen_t){16});
    getsockopt(tcp, SOL_TCP, TCP_INFO, buffer, &(socklen_t){104});
    setsockopt(tcp, SOL_SOCKET, SO_BINDTODEVICE, "lo", 3);
    setsockopt(udp, SOL_IP, IP_TOS, &(int){16}, 4);
    setsockopt(udp, SOL_IP, IP_MULTICAST_TTL, "\1", 1);
    setsockopt(udp, SOL_IP, IP_DROP_MEMBERSHIP, &(struct ip_mreq){{inet_addr("224.0.0.9")}, {inet_addr("127.0.0.1")}}, 8);
    setsockopt(udp, SOL_IP, IP_PKTINFO, &(int){1}, 4);
    setsockopt(udp, SOL_IP, IP_RECVTTL, &(int){1}, 4);
    setsockopt(udp, SOL_IP, IP_RECVTOS, &(int){1}, 4);
    struct sockaddr_in self = {.sin_family = AF_INET, .sin_addr = {inet_addr("127.0.0.1")}};
    bind(udp, (void *)&self, sizeof self);
    getsockname(udp, (void *)&self, &(socklen_t){sizeof self});
    sendto(udp, "ping", 4, 0, (void *)&self, sizeof self);
    struct msghdr got = {buffer, 128, &(struct iovec){buffer + 200, 99}, 1, buffer + 512, 256, 0};
    recvmsg(udp, &got, MSG_DONTWAIT);
    connect(udp, &(struct sockaddr){.sa_family = AF_UNSPEC}, 16);
    struct sockaddr_in6 six = {.sin6_family = AF_INET6, .sin6_addr = IN6ADDR_LOOPBACK_INIT};
    bind(socket(AF_INET6, SOCK_DGRAM, 0), (void *)&six, sizeof six);
    struct ifreq request = {.ifr_name = "lo"};
    int requests[] = {SIOCGIFINDEX, SIOCGIFNAME, SIOCGIFFLAGS, SIOCGIFMTU, SIOCGIFADDR, SIOCGIFNETMASK, SIOCGIFHWADDR, SIOCGIFTXQLEN};
    for (int each = 0; each < 8; each++) ioctl(udp, requests[each], &request);
    ioctl(udp, SIOCGIFINDEX, &(struct ifreq){.ifr_name = "absent"});
    ioctl(udp, SIOCGIFCONF, &(struct ifconf){sizeof request, {buffer}});
    ioctl(udp, FIONBIO, &(int){1});

    int netlink = socket(AF_NETLINK, SOCK_RAW, NETLINK_ROUTE);
    struct { struct nlmsghdr header; struct ifaddrmsg body; } dump = {{24, RTM_GETADDR, NLM_F_REQUEST | NLM_F_DUMP, 1, 0}, {0}};
    bind(netlink, (void *)&(struct sockaddr_nl){.nl_family = AF_NETLINK}, 12);
    send(netlink, &dump, sizeof dump, 0);
    while (recv(netlink, buffer, sizeof buffer, MSG_DONTWAIT) > 0) {}
    dump.header.nlmsg_type = NLMSG_NOOP;
    dump.header.nlmsg_flags = NLM_F_REQUEST | NLM_F_ACK;
    send(netlink, &dump, sizeof dump, 0);
    recv(netlink, buffer, sizeof buffer, MSG_DONTWAIT);
}

static void terminal(void) {
    int master = posix_openpt(O_RDWR | O_NOCTTY);
    unlockpt(master);
    ptsname(master);
    int slave = ioctl(master, TIOCGPTPEER, O_RDWR | O_NOCTTY);
    struct termios mode;
    tcgetattr(slave, &mode);
    cfmakeraw(&mode);
    tcsetattr(slave, TCSADRAIN, &mode);
    ioctl(slave, TIOCSWINSZ, &(struct winsize){24, 80, 0, 0});
    ioctl(slave, TIOCGWINSZ, buffer);
    ioctl(slave, TIOCOUTQ, &number);
    ioctl(slave, _IOR('T', 0x2a, char[44]), buffer);
    tcflush(slave, TCIFLUSH);
    tcflow(slave, TCOON);
    tcdrain(slave);
}

static void handle(int signal) { (void)signal; }

static void signals(void) {
    sigaltstack(&(stack_t){malloc(65536), 0, 65536}, NULL);
    sigaltstack(&(stack_t){NULL, SS_DISABLE, 0}, (void *)buffer);
    sigaction(SIGALRM, &(struct sigaction){.sa_handler = handle}, NULL);
    setitimer(ITIMER_REAL, &(struct itimerval){{0, 0}, {0, 50000}}, (void *)buffer);
    nanosleep(&(struct timespec){2, 0}, (void *)buffer);
    sigset_t set;
    sigemptyset(&set);
    sigaddset(&set, SIGRTMIN);
    sigprocmask(SIG_BLOCK, &set, NULL);
    sigqueue(getpid(), SIGRTMIN, (union sigval){7});
    sigpending((void *)buffer);
    sigwaitinfo(&set, (void *)buffer);
    close(signalfd(-1, &set, SFD_CLOEXEC));
    timer_t timer;
    timer_create(CLOCK_MONOTONIC, &(struct sigevent){.sigev_signo = SIGRTMIN, .sigev_notify = SIGEV_SIGNAL}, &timer);
    timer_settime(timer, 0, &(struct itimerspec){{0, 0}, {0, 1}}, NULL);
    sigwaitinfo(&set, (void *)buffer);
    timerfd_settime(timerfd_create(CLOCK_BOOTTIME, 0), 0, &(struct itimerspec){{1, 0}, {2, 0}}, (void *)buffer);
}

static void processes(void) {
    int pidfd;
    struct clone_args args = {.flags = CLONE_PIDFD, .pidfd = (long)&pidfd, .exit_signal = SIGCHLD};
    if (syscall(SYS_clone3, &args, sizeof args) == 0) _exit(3);
    waitid(P_PIDFD, pidfd, (void *)buffer, WEXITED);
    if (fork() == 0) raise(SIGTERM);
    wait4(-1, &number, 0, (void *)buffer);
    times((void *)buffer);
    uname((void *)buffer);
    syscall(SYS_capget, &(struct __user_cap_header_struct){_LINUX_CAPABILITY_VERSION_3, 0}, buffer);
    sched_getaffinity(0, 128, (void *)buffer);
    sched_setaffinity(0, 128, (void *)buffer);
    sched_getscheduler(0);
    syscall(SYS_sched_getattr, 0, buffer, 56, 0);
    syscall(SYS_ioprio_get, 1, 0);
    syscall(SYS_personality, 0xffffffff);
    syscall(SYS_membarrier, 0, 0, 0);
    syscall(SYS_get_mempolicy, &number, buffer, 128, 0, 0);
    syscall(SYS_futex, &number, FUTEX_WAKE_OP_PRIVATE, 1, 1, &number, FUTEX_OP(FUTEX_OP_SET, 0, FUTEX_OP_CMP_GT, 1));
    adjtimex(&(struct timex){0});
    prctl(PR_SET_NAME, "assorted");
    prctl(PR_GET_NAME, buffer);
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    prctl(PR_GET_PDEATHSIG, &number);
    prctl(PR_GET_DUMPABLE);
    prctl(PR_SET_DUMPABLE, 1);
    prctl(PR_CAPBSET_READ, CAP_KILL);
    prctl(PR_GET_SECUREBITS);
    prctl(PR_CAP_AMBIENT, PR_CAP_AMBIENT_IS_SET, CAP_KILL, 0, 0);
    prctl(PR_SET_VMA, PR_SET_VMA_ANON_NAME, 0, 0, "name");
    prctl(PR_GET_SPECULATION_CTRL, PR_SPEC_STORE_BYPASS, 0, 0, 0);
    prctl(PR_SET_THP_DISABLE, 1, 0, 0, 0);
    prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0);
    syscall(SYS_seccomp, SECCOMP_SET_MODE_FILTER, 0, &(struct sock_fprog){1, &(struct sock_filter)BPF_STMT(BPF_RET, SECCOMP_RET_ALLOW)});
    close(syscall(SYS_io_uring_setup, 4, &(struct io_uring_params){0}));
}

static void system_v(void) {
    int queue = msgget(IPC_PRIVATE, 0600), set = semget(IPC_PRIVATE, 1, 0600), memory = shmget(IPC_PRIVATE, 4096, 0600);
    struct { long type; char text[4]; } message = {5, "hi"};
    msgsnd(queue, &message, 3, 0);
    msgrcv(queue, &message, 4, 0, IPC_NOWAIT);
    msgctl(queue, IPC_STAT, (void *)buffer);
    msgctl(queue, IPC_RMID, NULL);
    semctl(set, 0, SETVAL, 1);
    semop(set, &(struct sembuf){0, -1, SEM_UNDO}, 1);
    semctl(set, 0, IPC_STAT, buffer);
    semctl(set, 0, IPC_RMID);
    shmdt(shmat(memory, NULL, 0));
    shmctl(memory, IPC_STAT, (void *)buffer);
    shmctl(memory, IPC_RMID, NULL);
}

int main(void) {
    files();
    local_sockets();
    internet_sockets();
    terminal();
    signals();
    processes();
    system_v();
}
