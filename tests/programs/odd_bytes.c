// Uses names and data that must be escaped for a terminal or for JSON.
#include "fact.h"
#include <sys/prctl.h>

int main(void) {
    // The kernel keeps 15 bytes, which ends inside the last é.
    prctl(PR_SET_NAME, "\033[1méééééé");
    must(syscall(SYS_unlinkat, AT_FDCWD, "/absent/q\"b\\n\ne\033[31m\xff\xfe", 0) == -1);
    must(syscall(SYS_unlinkat, AT_FDCWD, "/absent/é\"\\\n\033\xc2\x9b", 0) == -1);
    must(write(-1, "\033]0;title\a\r\0\xff", 13) == -1);
}
