// Waits for input at a point where the stack is hard to unwind: in a signal handler on an alternate
// stack (`handler`), or in a call from code that was copied to anonymous pages, as is done for huge
// pages (`copy`).
// cc: -O2 -fomit-frame-pointer -fno-optimize-sibling-calls
#include "fact.h"

#define FRAME __attribute__((noipa))
#define PAGE 4096

FRAME static void waiting(void) { fact("pid", getpid()), await_test(); }
FRAME static void handler(int signal) { (void)signal, waiting(); }
FRAME static void interrupted(void) { raise(SIGUSR1); }

// This function has its page to itself: whatever the linker puts next in the section starts a new
// page.
FRAME __attribute__((aligned(PAGE), section("moved"))) static void copied(void) { waiting(); }
__asm__(".pushsection moved, 1, \"ax\"; .balign 4096; .popsection");

int main(int argc, char **argv) {
    static char room[1 << 16];
    if (argc > 1 && strcmp(argv[1], "handler") == 0) {
        struct sigaction action = {.sa_handler = handler, .sa_flags = SA_ONSTACK};
        must(!sigaltstack(&(stack_t){.ss_sp = room, .ss_size = sizeof room}, 0));
        must(!sigaction(SIGUSR1, &action, 0));
        interrupted();
        return 0;
    }
    char *code = (char *)copied;
    memcpy(room, code, PAGE);
    must(mmap(code, PAGE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0) == code);
    memcpy(code, room, PAGE);
    __builtin___clear_cache(code, code + PAGE);
    must(!mprotect(code, PAGE, PROT_READ | PROT_EXEC));
    copied();
    return 0;
}
