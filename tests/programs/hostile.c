// Arguments made to exhaust or mislead a tracer. Each call has a descriptor of its own, as a label.
#include "fact.h"
#include <poll.h>
#include <sys/socket.h>
#include <sys/uio.h>

#define MILLION 1000000
#define RACES 500

static char *const nowhere = (char *)8;
static char *flicker;
static int done;

static char *pages(size_t size, int byte) {
    char *memory = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    must(memory != MAP_FAILED);
    return memset(memory, byte, size);
}

static void *change_memory(void *unused) {
    while (!__atomic_load_n(&done, __ATOMIC_RELAXED)) {
        mprotect(flicker, 1, PROT_READ | PROT_WRITE);
        flicker[0] ^= 'a' ^ 'b';
        mprotect(flicker, 1, PROT_NONE);
        usleep(20);
    }
    return unused;
}

int main(void) {
    // Control characters grow sixfold in JSON.
    char *wide = pages(1 << 20, 1);
    syscall(SYS_write, 100, wide, 1UL << 63);

    struct iovec *parts = (struct iovec *)pages(MILLION * sizeof *parts, 0);
    char **words = (char **)pages((MILLION + 1) * sizeof *words, 0);
    for (int i = 0; i < MILLION; i++) {
        parts[i] = (struct iovec){wide, 1 << 20};
        words[i] = wide + (1 << 20) - 5000;
    }
    wide[(1 << 20) - 1] = 0;
    syscall(SYS_writev, 101, parts, MILLION);
    syscall(SYS_execve, "/absent/million", words, words);
    syscall(SYS_mkdirat, 102, wide, 0);
    syscall(SYS_ppoll, wide, 0x7fffffffL, NULL, NULL, 0L);
    // Walking control messages never gets past one of length 0.
    struct msghdr message = {wide, 0x7fffffff, parts, MILLION, pages(4096, 0), 1UL << 62, 0};
    syscall(SYS_sendmsg, 103, &message, 0);

    syscall(SYS_write, 104, nowhere, 10L);
    syscall(SYS_connect, 105, nowhere, 16L);
    syscall(SYS_writev, 106, (struct iovec[]){{"fine", 4}, {nowhere, 4}}, 2L);
    syscall(SYS_execve, "/absent/nowhere", (char *[]){"fine", nowhere, NULL}, NULL);

    long page = getpagesize();
    char *edge = pages(2 * page, 'e') + page;
    mprotect(edge, page, PROT_NONE);
    syscall(SYS_write, 107, edge - 3, 3L);
    syscall(SYS_mkdirat, 108, edge - 3, 0);
    edge[-1] = 0;
    syscall(SYS_mkdirat, 109, edge - 3, 0);

    flicker = strcpy(pages(page, 0), "a-name");
    pthread_t thread;
    must(pthread_create(&thread, NULL, change_memory, NULL) == 0);
    for (int i = 0; i < RACES; i++)
        syscall(SYS_mkdirat, 110, flicker, 0);
    __atomic_store_n(&done, 1, __ATOMIC_RELAXED);
    pthread_join(thread, NULL);
    fact("races", RACES);
}
