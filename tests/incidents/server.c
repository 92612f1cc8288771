// A server with a thread for each request and one global mutex. It does what each request's query
// string says. See docs/incidents.md.
#define _GNU_SOURCE
#include <arpa/inet.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

enum { WAITERS = 600 };

static pthread_mutex_t accounts = PTHREAD_MUTEX_INITIALIZER;
static pthread_attr_t small_stack;

static long micros(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * 1000000 + now.tv_nsec / 1000;
}

// The scorer calls this action "pause", which is the name of a function in libc.
static void pause_for(int ms) { usleep(ms * 1000); }

static void crunch(int ms) {
    for (long end = micros() + ms * 1000; micros() < end;)
        for (volatile int i = 0; i < 100000; i++) {
        }
}

static void hold_mutex(int ms) {
    pthread_mutex_lock(&accounts);
    usleep(ms * 1000);
    pthread_mutex_unlock(&accounts);
}

static void *lock_mutex(void *unused) {
    pthread_mutex_lock(&accounts);
    pthread_mutex_unlock(&accounts);
    return unused;
}

// Once the mutex is free, each waiter is woken by the waiter before it, and not by the holder.
static void crowd_mutex(void) {
    pthread_t waiters[WAITERS];
    for (int i = 0; i < WAITERS; i++)
        if (pthread_create(&waiters[i], &small_stack, lock_mutex, NULL))
            abort();
    lock_mutex(NULL);
    for (int i = 0; i < WAITERS; i++)
        pthread_join(waiters[i], NULL);
}

static void *handle(void *argument) {
    int client = (long)argument, ms;
    char request[1024] = "", action[32], body[64];
    if (read(client, request, sizeof request - 1) > 0 &&
        sscanf(request, "GET /%*[a-z]?do=%31[a-z_]&ms=%d", action, &ms) == 2) {
        long began = micros();
        if (!strcmp(action, "pause"))
            pause_for(ms);
        else if (!strcmp(action, "crunch"))
            crunch(ms);
        else if (!strcmp(action, "hold_mutex"))
            hold_mutex(ms);
        else if (!strcmp(action, "lock_mutex"))
            crowd_mutex();
        int length = sprintf(body, "%ld %d 0", micros() - began, gettid());
        dprintf(client, "HTTP/1.0 200 OK\r\nContent-Length: %d\r\n\r\n%s", length, body);
    }
    close(client);
    return NULL;
}

int main(void) {
    struct sockaddr_in address = {.sin_family = AF_INET,
                                  .sin_port = htons(atoi(getenv("PORT"))),
                                  .sin_addr.s_addr = htonl(INADDR_LOOPBACK)};
    int listener = socket(AF_INET, SOCK_STREAM, 0);
    if (bind(listener, (struct sockaddr *)&address, sizeof address) || listen(listener, 64)) {
        perror("listen");
        return 1;
    }
    pthread_attr_init(&small_stack);
    pthread_attr_setstacksize(&small_stack, 128 << 10);
    for (;;) {
        pthread_t thread;
        long client = accept(listener, NULL, NULL);
        if (client < 0 || pthread_create(&thread, NULL, handle, (void *)client))
            return 1;
        pthread_detach(thread);
    }
}
