// moving_names FOLDER: changes the paths of open files in many ways. Before and after each change
// it calls flock, and prints the expected start of that call's line under -y, from /proc/self/fd.
#include "fact.h"
#include <sched.h>
#include <sys/file.h>
#include <sys/mount.h>
#include <sys/stat.h>

// A descriptor for /proc/self/fd. It stays open, since there is no /proc in the chroot.
static int links;

static int show(int fd) {
    char number[16], target[4096] = "";
    sprintf(number, "%d", fd);
    flock(fd, LOCK_UN);
    must(readlinkat(links, number, target, sizeof target - 1) > 0);
    char *deleted = strstr(target, " (deleted)");
    if (deleted)
        *deleted = 0;
    dprintf(1, "y: flock(%d<%s>%s, \n", fd, target, deleted ? "(deleted)" : "");
    return fd;
}

static int made(const char *path) {
    int fd = open(path, O_RDWR | O_CREAT, 0600);
    must(fd >= 0);
    return show(fd);
}

// After a rename to a shorter name, the dentry still holds the end of the longer one.
static void take_every_length(void) {
    char old[256] = "0", new[256];
    int fd = made(old);
    for (int step = 1; step < 2 * 255; step++) {
        int length = step <= 255 ? step : 2 * 255 - step;
        for (int at = 0; at < length; at++)
            new[at] = 'a' + (at + step) % 26;
        new[length] = 0;
        must(rename(old, new) == 0);
        strcpy(old, new);
        show(fd);
    }
}

// Each new file is likely to get the memory of the one before it.
static void reuse_descriptor(void) {
    for (int round = 0; round < 20; round++) {
        char name[16];
        sprintf(name, "reused%d", round);
        int fd = made(name);
        must(unlink(name) == 0 && close(show(fd)) == 0);
    }
}

static void *replace(void *fd) {
    must(dup2(open("other", O_RDWR | O_CREAT, 0600), *(int *)fd) >= 0);
    return NULL;
}

static void change_mounts(void) {
    must(mkdir("here", 0700) == 0 && mkdir("there", 0700) == 0 && mkdir("bound", 0700) == 0);
    must(mount("none", "here", "tmpfs", 0, "size=64k") == 0 && mkdir("here/inner", 0700) == 0);
    int fd = made("here/inner/file");
    show(open("here", O_RDONLY));
    must(mount("here/inner", "bound", NULL, MS_BIND, NULL) == 0);
    int bound = made("bound/file");
    must(mount("here", "there", NULL, MS_MOVE, NULL) == 0);
    show(fd);
    must(umount2("there", MNT_DETACH) == 0);
    show(fd);
    show(bound);
}

int main(int argc, char **argv) {
    must(unshare(CLONE_NEWNS) == 0 && mount(NULL, "/", NULL, MS_REC | MS_PRIVATE, NULL) == 0);
    links = open("/proc/self/fd", O_RDONLY);
    must(argc == 2 && chdir(argv[1]) == 0);
    take_every_length();
    reuse_descriptor();
    change_mounts();

    must(mkdir("top", 0700) == 0 && mkdir("top/middle", 0700) == 0 && mkdir("jail", 0700) == 0);
    int fd = made("top/middle/file"), second = made("top/second");
    must(rename("top", "jail/moved") == 0);
    show(fd);
    must(renameat2(AT_FDCWD, "jail/moved/middle", AT_FDCWD, "jail/moved/second", RENAME_EXCHANGE) == 0);
    show(fd);
    show(second);
    pthread_t thread;
    must(pthread_create(&thread, NULL, replace, &second) == 0 && pthread_join(thread, NULL) == 0);
    show(second);
    must(chroot("jail") == 0);
    show(fd);
    show(second);
}
