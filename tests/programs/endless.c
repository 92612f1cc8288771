// Waits in epoll for its input, with no timeout, and fails if anything else ends the wait.
#include "fact.h"
#include <sys/epoll.h>

int main(void) {
    struct epoll_event event = {.events = EPOLLIN};
    int set = epoll_create1(0);
    must(epoll_ctl(set, EPOLL_CTL_ADD, 0, &event) == 0);
    fact("ready", 1);
    must(epoll_pwait(set, &event, 1, -1, NULL) == 1);
}
