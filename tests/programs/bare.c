// Makes no syscall but exit, so that a seccomp profile learnt from it allows almost nothing.
// cc: -static -nostartfiles
#include <unistd.h>

void _start(void) {
    _exit(7);
}
