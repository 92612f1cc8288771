// signal_count SIGNAL [apart]: counts deliveries of that signal, from the first until none has come
// for half a second. With "apart" it first leaves its process group.
#include "fact.h"

int main(int count, char **arguments) {
    must(count >= 2 && (count == 2 || setpgid(0, 0) == 0));
    sigset_t set;
    sigemptyset(&set);
    sigaddset(&set, atoi(arguments[1]));
    sigprocmask(SIG_BLOCK, &set, NULL);
    fact("ready", 1);
    int signals = 0;
    for (int seconds = 100; sigtimedwait(&set, NULL, &(struct timespec){seconds, 500000000}) > 0; seconds = 0)
        signals++;
    fact("signals", signals);
}
