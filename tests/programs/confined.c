// Makes the syscalls that its arguments name. All are ones that containers' seccomp profiles
// restrict. Exits with 1 if a filter refused one.
#include <errno.h>
#include <pthread.h>
#include <string.h>
#include <sys/mount.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

static void *nothing(void *argument) {
    return argument;
}

// Makes one call, with arguments that change nothing.
static long call(const char *name) {
    if (!strcmp(name, "unix")) return socket(AF_UNIX, SOCK_STREAM, 0);
    if (!strcmp(name, "inet")) return socket(AF_INET, SOCK_STREAM, 0);
    if (!strcmp(name, "chroot")) return chroot("");
    if (!strcmp(name, "mount")) return mount("", "", "", 0, 0);
    if (!strcmp(name, "kcmp")) return syscall(SYS_kcmp, -1, -1, 0, 0, 0);
    if (!strcmp(name, "getpgid")) return getpgid(0);
    if (!strcmp(name, "getsid")) return getsid(0);
    if (!strcmp(name, "thread")) {
        pthread_t thread;
        return (errno = pthread_create(&thread, 0, nothing, 0)) ? -1 : pthread_join(thread, 0);
    }
    if (strcmp(name, "fork")) _exit(2);
    pid_t child = fork();
    if (child == 0) _exit(0);
    return child < 0 ? child : wait(0);
}

int main(int count, char **names) {
    for (int i = 1; i < count; i++)
        if (call(names[i]) < 0 && errno == EPERM) return 1;
    return 0;
}
