// Spins in a call from generated code, and names that code in a perf map only just before it exits.
// Prints its pid, so that the test can remove the map.
// cc: -fno-optimize-sibling-calls
#include "fact.h"

// Machine code that sets up a stack frame and calls its argument.
#ifdef __x86_64__
static const unsigned char code[] = {0x55, 0x48, 0x89, 0xe5, 0xff, 0xd7, 0x5d, 0xc3};
#else
static const unsigned code[] = {0xa9bf7bfd, 0x910003fd, 0xd63f0000, 0xa8c17bfd, 0xd65f03c0};
#endif

__attribute__((noipa)) static void called_back(void) {
    while (nanos(CLOCK_THREAD_CPUTIME_ID) < 300000000)
        ;
}

int main(void) {
    char path[64];
    int access = PROT_READ | PROT_WRITE | PROT_EXEC;
    char *memory = mmap(0, 4096, access, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    memcpy(memory, code, sizeof code);
    __builtin___clear_cache(memory, memory + sizeof code);
    ((void (*)(void (*)(void)))memory)(called_back);
    snprintf(path, sizeof path, "/tmp/perf-%d.map", getpid());
    FILE *map = fopen(path, "w");
    must(map);
    fprintf(map, "%lx %zx named_at_exit\n", (long)memory, sizeof code);
    fact("pid", getpid());
    return fclose(map);
}
