// Two threads make known numbers of calls, of which known numbers fail in two ways.
#include "fact.h"
#include <sys/stat.h>

static void *work(void *rounds) {
    for (long i = 0; i < (long)rounds; i++) {
        syscall(SYS_getppid);
        syscall(SYS_getppid);
        if (i % 100 == 0) {
            mkdirat(AT_FDCWD, "/", 0);
            mkdirat(AT_FDCWD, "/absent/folder", 0);
        }
    }
    fact("tid", gettid());
    fact("getppid", 2 * (long)rounds);
    fact("mkdirat", 2 * (long)rounds / 100);
    return NULL;
}

int main(void) {
    pthread_t thread;
    must(pthread_create(&thread, NULL, work, (void *)10000) == 0 && pthread_join(thread, NULL) == 0);
    work((void *)30000);
}
