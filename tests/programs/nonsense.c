// Calls every syscall number several times, with garbage arguments. A seccomp filter returns
// success without running them, so the tracer decodes their results too.
#include "fact.h"
#include "sandbox.h"

#define NUMBERS 480
#define ROUNDS 8

static long noise[4096];

static long nonsense(void) {
    long inside = (long)&noise[random() % 2048];
    long choices[] = {inside, inside, inside, random() % 64, random() % 4096, random(), -1, 1UL << 63};
    return choices[random() % 8];
}

static int is_left_out(int number) {
    // 335 and 336 (uretprobe and uprobe) bypass seccomp, and can kill the caller.
    return number == SYS_exit_group || number == 335 || number == 336;
}

int main(void) {
    srandom(1);
    for (int i = 0; i < 4096; i++)
        noise[i] = nonsense();
    fact("calls", (NUMBERS - 3) * ROUNDS);
    sandbox(SYS_exit_group, SECCOMP_RET_ALLOW, SECCOMP_RET_ERRNO);
    for (int round = 0; round < ROUNDS; round++)
        for (int number = 0; number < NUMBERS; number++)
            if (!is_left_out(number))
                syscall(number, nonsense(), nonsense(), nonsense(), nonsense(), nonsense(), nonsense());
    _exit(0);
}
