// descriptors FOLDER: obtains file descriptors in many ways. For each it calls flock, and prints
// the expected start of that call's line under -y ("y: ") and -yy ("yy: "), from what the kernel
// reports.
#include "fact.h"
#include <arpa/inet.h>
#include <sys/file.h>
#include <sys/socket.h>
#include <sys/stat.h>

static void show_as(int fd, const char *detail) {
    char link[64], target[4096] = "";
    snprintf(link, sizeof link, "/proc/self/fd/%d", fd);
    flock(fd, LOCK_UN);
    if (readlink(link, target, sizeof target - 1) < 0)
        dprintf(1, "y: flock(%d, \nyy: flock(%d, \n", fd, fd);
    else
        dprintf(1, "y: flock(%d<%s>, \nyy: flock(%d<%s>, \n", fd, target, fd, detail ?: target);
}

static void show(int fd) {
    show_as(fd, NULL);
}

static long inode(int fd) {
    struct stat status;
    must(fstat(fd, &status) == 0);
    return status.st_ino;
}

static int port(int fd) {
    struct sockaddr_in address;
    must(getsockname(fd, &address, &(socklen_t){sizeof address}) == 0);
    return ntohs(address.sin_port);
}

static int pass(int fd, int pair[2]) {
    union {
        struct cmsghdr header;
        char room[CMSG_SPACE(sizeof fd)];
    } control = {{CMSG_LEN(sizeof fd), SOL_SOCKET, SCM_RIGHTS}};
    char byte = 0;
    struct msghdr message = {NULL, 0, &(struct iovec){&byte, 1}, 1, &control, sizeof control, 0};
    memcpy(CMSG_DATA(&control.header), &fd, sizeof fd);
    must(sendmsg(pair[0], &message, 0) == 1 && recvmsg(pair[1], &message, 0) == 1);
    memcpy(&fd, CMSG_DATA(&control.header), sizeof fd);
    return fd;
}

static void show_sockets(int file) {
    char detail[128];
    int pair[2];
    must(socketpair(AF_UNIX, SOCK_STREAM, 0, pair) == 0);
    sprintf(detail, "UNIX-STREAM:[%ld->%ld]", inode(pair[0]), inode(pair[1]));
    show_as(pair[0], detail);
    show(pass(file, pair));

    struct sockaddr_in address = {.sin_family = AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
    int server = socket(AF_INET, SOCK_STREAM, 0), client = socket(AF_INET, SOCK_STREAM, 0);
    must(bind(server, &address, sizeof address) == 0 && listen(server, 1) == 0);
    address.sin_port = htons(port(server));
    must(connect(client, &address, sizeof address) == 0);
    sprintf(detail, "TCP:[127.0.0.1:%d]", port(server));
    show_as(server, detail);
    sprintf(detail, "TCP:[127.0.0.1:%d->127.0.0.1:%d]", port(client), port(server));
    show_as(client, detail);
}

int main(int argc, char **argv) {
    if (argc == 1) {
        show(40);
        show(41);
        return 0;
    }
    must(chdir(argv[1]) == 0);
    int file = open("first", O_RDWR | O_CREAT, 0600), ends[2];
    show(file);
    show(dup2(file, 40));
    show(dup3(open("second", O_RDWR | O_CREAT, 0600), 41, O_CLOEXEC));
    show(dup2(file, 42));
    show(dup2(41, 42));
    must(close_range(42, 50, 0) == 0);
    show(42);
    must(rename("first", "renamed") == 0);
    show(file);
    must(pipe(ends) == 0);
    show(ends[0]);
    show_as(open("/dev/null", O_RDONLY), "/dev/null<char 1:3>");
    show_sockets(file);
    if (fork() == 0) {
        show(41);
        execl(argv[0], argv[0], NULL);
    }
    wait(NULL);
}
