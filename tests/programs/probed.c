/* Functions that return in each way that C has, and a static probe. */
#include "fact.h"
#include <setjmp.h>
#include <stdbool.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#define PROBED __attribute__((noipa, optimize("O2")))

enum colour { RED, GREEN };
static jmp_buf out;
static volatile long sink;

PROBED long typed(int count, const char *name, enum colour colour, bool is_set) {
    fchmod(-1, 0644);
    return count * 2 + name[0] + colour + is_set;
}

PROBED long recurse(long depth) {
    if (depth)
        sink = recurse(depth - 1);
    return depth;
}

PROBED void escape(void) { longjmp(out, 1); }

PROBED long tail_callee(long value) { return sink = value + 1; }

PROBED long tail_caller(long value) { return tail_callee(value * 2); }

PROBED int nap(int ms) { return usleep(ms * 1000) + ms; }

/* A static probe as <sys/sdt.h> makes it. The tracer raises the semaphore, and the ELF note says
   where the arguments are. */
__attribute__((section(".probes"))) volatile unsigned short sale_semaphore;

PROBED void sell(long price, int change) {
    __asm__ volatile("990: nop\n"
                     ".pushsection .note.stapsdt,\"\",\"note\"\n"
                     ".balign 4\n"
                     ".4byte 992f-991f, 994f-993f, 3\n"
                     "991: .asciz \"stapsdt\"\n"
                     "992: .balign 4\n"
                     "993: .8byte 990b, 0, sale_semaphore\n"
                     ".asciz \"shop\"\n"
                     ".asciz \"sale\"\n"
                     ".asciz \"8@%0 -4@%1\"\n"
                     "994: .balign 4\n"
                     ".popsection" ::"r"(price), "r"(change));
}

int main(int argc, char **argv) {
    fact("pid", getpid());
    fact("typed", typed(-21, "pear", GREEN, true));
    fact("depth", recurse(300));
    if (!setjmp(out))
        escape();
    fact("tail", tail_caller(20));
    nap(0);
    nap(200);
    fact("unset", getenv("NO_SUCH_VARIABLE") == NULL);
    if (sale_semaphore)
        sell(1250, -3);
    /* With an argument, it goes on until its input ends. */
    for (char key; argc > 1 && argv[1] && read(0, &key, 1) == 1;)
        fact("again", tail_caller(key));
    return 0;
}
