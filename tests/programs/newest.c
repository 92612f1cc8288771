// Makes the newest syscalls, with arguments that change nothing. A kernel that is too old for one
// returns ENOSYS.
#include "fact.h"

static void told(const char *name, long result) {
    fact(name, result < 0 ? -1 : result);
}

int main(void) {
    unsigned long long attributes[3] = {0}, ids[2];
    // The path is on the stack, since a kernel that lacks the call would not fault its page in.
    char path[] = "/no/such/file";
    told("file_setattr", syscall(469, AT_FDCWD, path, attributes, sizeof attributes, 0));
    struct {
        unsigned size, spare;
        unsigned long long after;
        unsigned type, spare2;
        unsigned long long owner;
    } request = {sizeof request, .type = CLONE_NEWNET};
    long listed = syscall(470, &request, ids, 2, 0);
    told("listns", listed);
    for (long each = 0; each < listed; each++)
        fact("id", ids[each]);
    told("rseq_slice_yield", syscall(471));
    told("fchroot", syscall(472, 99, 0));
}
