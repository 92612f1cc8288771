/* Unmaps, replaces and resizes parts of its memory. Each function prints how much it still holds. */
#include "fact.h"

#define NAMED __attribute__((noipa))
#define MIB (1L << 20)
#define HOLDS(size) fact(__func__, size)

static void *volatile kept;

static inline __attribute__((always_inline)) char *map(void *at, long size, int access, int flags) {
    char *pages = mmap(at, size, access, MAP_PRIVATE | MAP_ANONYMOUS | flags, -1, 0);
    must(pages != MAP_FAILED);
    return pages;
}
#define NEW(size) map(NULL, size, PROT_READ | PROT_WRITE, 0)

NAMED void cut_both_ends_and_a_hole(void) {
    char *pages = NEW(16 * MIB);
    munmap(pages, MIB);
    munmap(pages + 14 * MIB, 2 * MIB);
    /* The kernel rounds the length up to whole pages. */
    munmap(pages + 4 * MIB, 4 * MIB - 1);
    HOLDS(9 * MIB);
}

NAMED void one_munmap_over_several(void) {
    char *reserved = map(NULL, 6 * MIB, PROT_NONE, 0);
    for (int part = 0; part < 3; part++)
        map(reserved + 2 * part * MIB, 2 * MIB, PROT_READ | PROT_WRITE, MAP_FIXED);
    munmap(reserved + MIB, 4 * MIB);
    HOLDS(2 * MIB);
}

NAMED void replacer(char *pages) {
    map(pages, MIB, PROT_READ | PROT_WRITE, MAP_FIXED);
    map(pages + 2 * MIB, 2 * MIB, PROT_NONE, MAP_FIXED);
    HOLDS(MIB);
}

NAMED char *replaced(void) {
    HOLDS(5 * MIB);
    return kept = NEW(8 * MIB);
}

NAMED void mover(char *pages) {
    must(mremap(pages + 2 * MIB, MIB, 7 * MIB, MREMAP_MAYMOVE) != MAP_FAILED);
    HOLDS(7 * MIB);
}

NAMED char *partly_moved(void) {
    HOLDS(2 * MIB);
    return kept = NEW(3 * MIB);
}

NAMED void grows_a_file(void) {
    int file = memfd_create("file", 0);
    void *pages = mmap(NULL, MIB, PROT_READ, MAP_PRIVATE, file, 0);
    must(mremap(pages, MIB, 2 * MIB, MREMAP_MAYMOVE) != MAP_FAILED);
    HOLDS(0);
}

NAMED void calls_fail(void) {
    char *pages = NEW(3 * MIB);
    must(munmap(pages, 1L << 62) != 0);
    must(mremap(pages, 3 * MIB, 1L << 62, MREMAP_MAYMOVE) == MAP_FAILED);
    kept = malloc(MIB);
    must(realloc(kept, 1L << 62) == NULL);
    /* A block can still be freed after such a failure. */
    kept = malloc(MIB);
    must(realloc(kept, 1L << 62) == NULL);
    free(kept);
    HOLDS(4 * MIB);
}

NAMED void child_unmaps_its_copy(void) {
    char *pages = NEW(2 * MIB);
    if (fork() == 0) {
        munmap(pages, 2 * MIB);
        _exit(0);
    }
    wait(NULL);
    HOLDS(2 * MIB);
}

NAMED void before_the_exec(void) {
    kept = NEW(MIB);
    kept = malloc(MIB);
    HOLDS(0);
}

/* The threads keep getting addresses that another has only just given up. */
NAMED void *races(void *unused) {
    for (int round = 0; round < 200; round++) {
        munmap(NEW(1 << 16), 1 << 16);
        kept = NEW(1 << 16);
    }
    return unused;
}

int main(int argc, char **argv) {
    if (argc == 1) {
        before_the_exec();
        execl(argv[0], argv[0], "again", NULL);
    }
    cut_both_ends_and_a_hole();
    one_munmap_over_several();
    replacer(replaced());
    mover(partly_moved());
    grows_a_file();
    calls_fail();
    child_unmaps_its_copy();
    pthread_t threads[4];
    for (int at = 0; at < 4; at++)
        pthread_create(&threads[at], NULL, races, NULL);
    for (int at = 0; at < 4; at++)
        pthread_join(threads[at], NULL);
    fact("races", 4 * 200 << 16);
    return 0;
}
