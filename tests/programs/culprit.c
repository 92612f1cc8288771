// culprit WHAT: waits that are another thread's or process's doing.
//   ring N   N threads each hold one lock and want the next; ends with its input
//   hold     a thread sleeps with a lock that the first wants; ends with its input
//   relay    asks a middle process over TCP, which asks one that computes; again for each byte of input
//   loop     an event loop with three pipes, whose handler sleeps; again for each byte of input
//   unread   waits for a child that fills a pipe which nobody reads
// cc: -g -pthread
#include "fact.h"
#include <netinet/in.h>
#include <sys/epoll.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/stat.h>

#define NAMED __attribute__((noipa))

static pthread_mutex_t forks[16], ledger;
static pthread_barrier_t seated;
static long diners;

NAMED void *dine(void *seat) {
    pthread_mutex_lock(&forks[(long)seat]);
    char name[16];
    snprintf(name, sizeof name, "diner%ld", (long)seat);
    fact(name, gettid());
    pthread_barrier_wait(&seated);
    must(pthread_mutex_lock(&forks[((long)seat + 1) % diners]) == 0);
    return NULL;
}

NAMED void *audit(void *unused) {
    pthread_mutex_lock(&ledger);
    fact("holder", gettid());
    pthread_barrier_wait(&seated);
    usleep(600000);
    pthread_mutex_unlock(&ledger);
    return unused;
}

NAMED void post(void) { must(pthread_mutex_lock(&ledger) == 0); }

NAMED void crunch(void) {
    for (long long end = nanos(CLOCK_MONOTONIC) + 500000000; nanos(CLOCK_MONOTONIC) < end;)
        for (volatile int step = 0; step < 100000; step++)
            ;
}

NAMED void ask(int fd) {
    char byte = 0;
    must(write(fd, &byte, 1) == 1 && read(fd, &byte, 1) == 1);
}

// Replies to each byte on `fd`, after asking the process on `next`, or computing if there is none.
static void answer(const char *name, int fd, int next) {
    prctl(PR_SET_NAME, name);
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    fact(name, getpid());
    for (char byte; read(fd, &byte, 1) == 1;) {
        next < 0 ? crunch() : ask(next);
        must(write(fd, &byte, 1) == 1);
    }
    _exit(0);
}

static void relay(void) {
    struct sockaddr_in address = {.sin_family = AF_INET, .sin_addr.s_addr = htonl(INADDR_LOOPBACK)};
    socklen_t size = sizeof address;
    int listener = socket(AF_INET, SOCK_STREAM, 0), pair[2];
    must(bind(listener, (void *)&address, size) == 0 && listen(listener, 1) == 0);
    must(getsockname(listener, (void *)&address, &size) == 0);
    if (!fork()) {
        must(socketpair(AF_UNIX, SOCK_STREAM, 0, pair) == 0);
        if (!fork())
            close(pair[0]), answer("back", pair[1], -1);
        close(pair[1]);
        answer("middle", accept(listener, NULL, NULL), pair[0]);
    }
    close(listener);
    int fd = socket(AF_INET, SOCK_STREAM, 0);
    must(connect(fd, (void *)&address, size) == 0);
    while (await_test())
        ask(fd);
}

NAMED void handle(void) { must(usleep(200000) == 0); }

static void loop(void) {
    int epoll = epoll_create1(0), pipes[3][2];
    struct epoll_event event = {.events = EPOLLIN};
    for (int index = 0; index < 3; index++) {
        event.data.u64 = 1000 + index;
        must(pipe(pipes[index]) == 0 && epoll_ctl(epoll, EPOLL_CTL_ADD, pipes[index][0], &event) == 0);
    }
    struct stat file;
    fstat(pipes[1][0], &file);
    fact("pipe", file.st_ino);
    pid_t feeder = fork();
    if (!feeder) {
        while (await_test())
            must(usleep(400000) == 0 && write(pipes[1][1], "x", 1) == 1);
        _exit(usleep(300000) || write(pipes[2][1], "x", 1) != 1);
    }
    fact("feeder", feeder);
    for (char byte; epoll_wait(epoll, &event, 1, -1) == 1 && event.data.u64 == 1001; handle())
        must(read(pipes[1][0], &byte, 1) == 1);
}

static void unread(void) {
    static char much[1 << 20];
    int ends[2];
    must(pipe(ends) == 0);
    pid_t child = fork();
    if (!child)
        close(ends[0]), _exit(write(ends[1], much, sizeof much) < 0);
    close(ends[1]);
    fact("child", child);
    waitpid(child, NULL, 0);
}

int main(int argc, char **argv) {
    must(argc > 1);
    pthread_t thread;
    fact("pid", getpid());
    if (!strcmp(argv[1], "ring")) {
        diners = atol(argv[2]);
        pthread_barrier_init(&seated, NULL, diners + 1);
        for (long seat = 0; seat < diners; seat++)
            pthread_create(&thread, NULL, dine, (void *)seat);
        pthread_barrier_wait(&seated);
        fact("seated", 1);
        await_test();
    } else if (!strcmp(argv[1], "hold")) {
        pthread_barrier_init(&seated, NULL, 2);
        pthread_create(&thread, NULL, audit, NULL);
        pthread_barrier_wait(&seated);
        post();
        await_test();
    } else if (!strcmp(argv[1], "relay")) {
        relay();
    } else if (!strcmp(argv[1], "loop")) {
        loop();
    } else {
        unread();
    }
}
