// Does what each byte of its input says, until that ends. A "mark" is a close of the descriptor
// 1000, then 1001 and so on, and is followed by the line "markN=TID".
//   c: mark    t: mark in a new thread    f: mark in a new child
#include "fact.h"

static int marks;

static void *mark(void *unused) {
    close(1000 + marks);
    char name[32];
    snprintf(name, sizeof name, "mark%d", marks);
    fact(name, gettid());
    return unused;
}

int main(void) {
    // The pid in the namespace that /proc was mounted for, which is the one that ps shows there.
    char link[16] = "";
    if (readlink("/proc/self", link, sizeof link - 1) > 0)
        fact("ps_pid", atoi(link));
    fact("pid", getpid());
    for (char order; read(0, &order, 1) == 1; marks++) {
        pthread_t thread;
        if (order == 'c') {
            mark(NULL);
        } else if (order == 't') {
            must(pthread_create(&thread, NULL, mark, NULL) == 0 && pthread_join(thread, NULL) == 0);
        } else if (fork() == 0) {
            mark(NULL);
            _exit(0);
        } else {
            wait(NULL);
        }
    }
    fact("marks", marks);
}
