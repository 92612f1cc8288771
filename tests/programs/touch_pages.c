// touch_pages PAGES: takes that many minor faults.
#include "fact.h"

int main(int argc, char **argv) {
    must(argc == 2);
    long pages = atol(argv[1]), page = getpagesize(), size = 1024 * page;
    volatile char *memory = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    madvise((char *)memory, size, MADV_NOHUGEPAGE);
    long long start = nanos(CLOCK_MONOTONIC);
    for (long i = 0; i < pages; i++) {
        if (i % 1024 == 0)
            madvise((char *)memory, size, MADV_DONTNEED);
        memory[i % 1024 * page] = 1;
    }
    fact("nanos", nanos(CLOCK_MONOTONIC) - start);
}
