// Calls getppid through code made at run time, which it names in a perf map as a JIT compiler does.
// cc: -fno-optimize-sibling-calls
#include "fact.h"

// Machine code that sets up a stack frame and calls its argument.
#ifdef __x86_64__
static const unsigned char code[] = {0x55, 0x48, 0x89, 0xe5, 0xff, 0xd7, 0x5d, 0xc3};
#else
static const unsigned code[] = {0xa9bf7bfd, 0x910003fd, 0xd63f0000, 0xa8c17bfd, 0xd65f03c0};
#endif

__attribute__((noipa)) static void called_back(void) { fact("parent", getppid()); }

int main(void) {
    char path[64];
    char *memory = mmap(0, 4096, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    memcpy(memory, code, sizeof code);
    __builtin___clear_cache(memory, memory + sizeof code);
    must(mprotect(memory, 4096, PROT_READ | PROT_EXEC) == 0);
    snprintf(path, sizeof path, "/tmp/perf-%d.map", getpid());
    FILE *map = fopen(path, "w");
    must(map);
    fprintf(map, "%lx 1000 replaced\nnot a line\n", (long)memory);
    fprintf(map, "%lx %zx JS:*hot loop.js:3\n", (long)memory, sizeof code);
    fclose(map);
    ((void (*)(void (*)(void)))memory)(called_back);
    await_test();
    return unlink(path);
}
