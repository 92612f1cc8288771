/* Frees most of its memory and leaks a little, both through malloc and through mmap. */
#include "fact.h"
#include <stdlib.h>
#include <sys/mman.h>

#define NAMED __attribute__((noipa))

static void *volatile kept;
static long churned, leaked, mapped, large, grown;

NAMED void churn(long size) {
    kept = malloc(size);
    kept = realloc(kept, 2 * size);
    free(kept);
    churned += 3 * size;
}

NAMED void leak(long size) {
    kept = calloc(1, size);
    leaked += size;
}

/* The block is so large that the allocator gets it from mmap. */
NAMED void hold_large(long size) {
    void *block;
    if (posix_memalign(&block, 64, size) == 0)
        large += size;
}

/* realloc passes this call on to malloc. */
NAMED void hold_grown(long size) {
    kept = NULL;
    kept = realloc(kept, size);
    grown += size;
}

NAMED void hold_mapped(long size) {
    munmap(mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0), size);
    kept = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    mapped += size;
}

int main(void) {
    for (long round = 0; round < 8000; round++) {
        churn(1000 + round % 500);
        leak(200 + round % 300);
    }
    hold_large(1 << 20);
    hold_grown(1 << 19);
    hold_mapped(1 << 19);
    fact("churn", churned);
    fact("leak", leaked);
    fact("hold_large", large);
    fact("hold_grown", grown);
    fact("hold_mapped", mapped);
    return 0;
}
