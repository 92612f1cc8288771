// Each of four threads signals itself until the input ends, and checks that its handler ran every time.
#include "fact.h"

enum { THREADS = 4 };

static _Atomic int is_ending;
static __thread volatile long handled;

static void handle(int signal) { handled += signal == SIGUSR1; }

static void *go_on_raising(void *unused) {
    for (long raised = 1; !is_ending; raised++)
        must(!raise(SIGUSR1) && handled == raised);
    return unused;
}

int main(void) {
    must(signal(SIGUSR1, handle) != SIG_ERR);
    pthread_t threads[THREADS];
    for (int each = 0; each < THREADS; each++)
        must(!pthread_create(&threads[each], NULL, go_on_raising, NULL));
    fact("pid", getpid());
    while (await_test())
        fact("answer", 1);
    is_ending = 1;
    for (int each = 0; each < THREADS; each++)
        must(!pthread_join(threads[each], NULL));
}
