// One connection is reset during a send, and another during a recv, each after a partial transfer
// and an ignored signal. The program prints the errno of the next call on each.
#include "sleeper.h"

static char bytes[1 << 20];

static long send_twice(struct sleeper *it) {
    open_tcp(it);
    must(LIBC(it, send(it->near, bytes, sizeof bytes, 0)) > 0);
    return send(it->near, bytes, 1, 0) < 0 ? errno : 0;
}

static long receive_twice(struct sleeper *it) {
    char part[8];
    open_tcp(it);
    must(write(it->far, "abcd", 4) == 4 && LIBC(it, recv(it->near, part, 8, MSG_WAITALL)) == 4);
    return recv(it->near, part, 8, 0) < 0 ? errno : 0;
}

static struct sleeper sleepers[] = {SLEEPER(send_twice, NULL), SLEEPER(receive_twice, NULL)};

int main(void) {
    start_all(sleepers, COUNT(sleepers));
    FOR_EACH(it, sleepers) {
        for (int round = 0; round < 4; round++, usleep(20000)) {
            await_sleep(it);
            disturb(it, round);
        }
        await_sleep(it);
        must(setsockopt(it->far, SOL_SOCKET, SO_LINGER, &(struct linger){1, 0}, sizeof(struct linger)) == 0);
        must(close(it->far) == 0);
        finish(it);
    }
}
