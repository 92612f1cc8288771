// Opens descriptors that are not files, such as pidfds and eventfds. For each it calls flock, and
// prints the expected start of that call's line under -y ("y: ") and -yy ("yy: "), from /proc.
#include "fact.h"
#include <limits.h>
#include <sys/eventfd.h>
#include <sys/file.h>
#include <sys/signalfd.h>

static void show_as(int fd, const char *detail) {
    char link[64], target[256] = "";
    sprintf(link, "/proc/self/fd/%d", fd);
    must(readlink(link, target, sizeof target - 1) > 0);
    flock(fd, LOCK_UN);
    dprintf(1, "y: flock(%d<%s>, \nyy: flock(%d<%s>, \n", fd, target, fd, detail ?: target);
}

static void show_counter(int fd, int is_semaphore) {
    char text[512] = "", detail[128];
    unsigned long long count;
    int id;
    sprintf(detail, "/proc/self/fdinfo/%d", fd);
    must(read(open(detail, O_RDONLY), text, sizeof text - 1) > 0);
    must(sscanf(strstr(text, "eventfd-"), "eventfd-count: %llx eventfd-id: %d", &count, &id) == 2);
    sprintf(detail, "{eventfd-count=%#llx, eventfd-id=%d, eventfd-semaphore=%d}", count, id,
            is_semaphore);
    show_as(fd, detail);
}

int main(void) {
    char detail[PATH_MAX + 64];
    const char *kinds[] = {"net", "mnt", "uts", "pid_for_children", "user"};
    for (unsigned each = 0; each < sizeof kinds / sizeof *kinds; each++) {
        sprintf(detail, "/proc/self/ns/%s", kinds[each]);
        show_as(open(detail, O_RDONLY), NULL);
    }

    pid_t child = fork();
    if (child == 0)
        _exit(0);
    int process = syscall(SYS_pidfd_open, child, 0);
    sprintf(detail, "pid:%d", child);
    show_as(process, detail);
    must(wait(NULL) == child);
    show_as(process, NULL);

    int counter = eventfd(0, 0);
    show_counter(counter, 0);
    must(eventfd_write(counter, 0x123456789a) == 0);
    show_counter(counter, 0);
    show_counter(eventfd(5, EFD_SEMAPHORE), 1);

    sigset_t set;
    sigemptyset(&set);
    sigaddset(&set, SIGUSR1);
    sigaddset(&set, SIGCHLD);
    show_as(signalfd(-1, &set, 0), "signalfd:[USR1 CHLD]");

    // Open two ptys, so that one has a number other than 0. A bare guest may have no /dev/pts.
    for (int each = 0, master; each < 2 && (master = open("/dev/ptmx", O_RDWR)) >= 0; each++) {
        char path[PATH_MAX];
        must(realpath("/dev/ptmx", path));
        sprintf(detail, "%s<char 5:2 @%s>", path, ptsname(master));
        show_as(master, detail);
    }
}
