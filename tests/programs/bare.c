// Makes no call but its exit, so that a profile learnt from it allows next to nothing.
// cc: -static -nostartfiles
#include <unistd.h>

void _start(void) {
    _exit(7);
}
