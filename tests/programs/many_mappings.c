// many_mappings FILE: maps the file on every other page of an anonymous area, and writes to each
// page while another thread maps and unmaps memory.
#include "fact.h"

enum { PAGES = 3000 };
static _Atomic int is_done;

static void *churn(void *unused) {
    while (!is_done)
        munmap(mmap(NULL, 1, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0), 1);
    return unused;
}

int main(int argc, char **argv) {
    long page = getpagesize();
    int fd = open(argv[argc - 1], O_RDWR | O_CREAT, 0600), both = PROT_READ | PROT_WRITE;
    must(ftruncate(fd, page) == 0);
    char *start = mmap(NULL, PAGES * page, both, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    for (long each = 1; each < PAGES; each += 2)
        must(mmap(start + each * page, page, both, MAP_PRIVATE | MAP_FIXED, fd, 0) != MAP_FAILED);
    pthread_t thread;
    must(pthread_create(&thread, NULL, churn, NULL) == 0);
    for (long each = 0; each < PAGES; each++)
        start[each * page] = 1;
    is_done = 1;
    pthread_join(thread, NULL);
    fact("start", (long)start);
    fact("page", page);
    fact("pages", PAGES);
}
