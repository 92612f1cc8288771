// Makes one child of each kind, and prints its pid under that kind's name. With an argument, it is
// one of those children after an exec.
#include "fact.h"
#include <sys/resource.h>

static char *self;

static void *burn(void *unused) {
    while (nanos(CLOCK_THREAD_CPUTIME_ID) < 30000000) {
    }
    return unused;
}

static void *exec_from_thread(void *unused) {
    burn(unused);
    execl(self, self, "exit", "6", NULL);
    _exit(97);
}

static void *outlive_leader(void *leader) {
    pthread_join((pthread_t)leader, NULL);
    burn(NULL);
    exit(7);
}

// Waits for a child. Prints its pid, and the CPU time that wait4 reports for it.
static void reap(const char *name, pid_t child) {
    struct rusage usage;
    char key[32];
    must(wait4(child, NULL, 0, &usage) == child);
    fact(name, child);
    snprintf(key, sizeof key, "%s_cpu", name);
    fact(key, (usage.ru_utime.tv_sec + usage.ru_stime.tv_sec) * 1000000000LL +
                  (usage.ru_utime.tv_usec + usage.ru_stime.tv_usec) * 1000LL);
}

int main(int count, char **words) {
    pthread_t threads[3];
    pid_t child;
    self = words[0];
    if (count > 1 && strcmp(words[1], "again") == 0)
        execl(self, self, "exit", "5", NULL);
    if (count > 1)
        return atoi(words[2]);
    fact("root", getpid());

    if ((child = fork()) == 0)
        _exit(3);
    reap("forked", child);

    if ((child = vfork()) == 0) {
        execl(self, self, "exit", "4", NULL);
        _exit(97);
    }
    reap("vforked", child);

    if ((child = fork()) == 0)
        execl(self, self, "again", NULL);
    reap("twice", child);

    if ((child = fork()) == 0) {
        must(pthread_create(threads, NULL, exec_from_thread, NULL) == 0);
        pause();
    }
    reap("usurped", child);

    if ((child = fork()) == 0) {
        must(pthread_create(threads, NULL, outlive_leader, (void *)pthread_self()) == 0);
        pthread_exit(NULL);
    }
    reap("headless", child);

    if ((child = fork()) == 0) {
        for (int index = 0; index < 3; index++)
            must(pthread_create(threads + index, NULL, burn, NULL) == 0);
        for (int index = 0; index < 3; index++)
            pthread_join(threads[index], NULL);
        raise(SIGKILL);
    }
    reap("threaded", child);

    // The orphan exits once this process has exited.
    int ends[2];
    must(pipe(ends) == 0);
    if ((child = fork()) == 0) {
        if ((child = fork()) == 0) {
            close(ends[1]);
            _exit(read(ends[0], ends, 1) + 8);
        }
        fact("orphan", child);
        _exit(0);
    }
    reap("deserter", child);
}
