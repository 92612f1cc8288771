// page_in FILE: touches 16 fresh pages, and then a page of FILE, which it creates and evicts.
#include "fact.h"
#include <sys/resource.h>

static long major_faults(void) {
    struct rusage usage;
    getrusage(RUSAGE_SELF, &usage);
    return usage.ru_majflt;
}

int main(int argc, char **argv) {
    must(argc == 2);
    long page = getpagesize();
    char *fresh = mmap(NULL, 16 * page, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    madvise(fresh, 16 * page, MADV_NOHUGEPAGE);
    for (int i = 0; i < 16; i++)
        fresh[i * page] = 1;
    fact("fresh", (long)fresh);
    fact("page", page);

    int fd = open(argv[1], O_RDWR | O_CREAT, 0600);
    must(write(fd, fresh, 16 * page) == 16 * page && fsync(fd) == 0);
    must(posix_fadvise(fd, 0, 0, POSIX_FADV_DONTNEED) == 0);
    // Map the file over the anonymous memory in which the previous fault happened.
    volatile char *file = mmap(NULL, 16 * page, PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    long before = major_faults();
    file[0] = 1;
    must(mmap((void *)file, 16 * page, PROT_READ, MAP_SHARED | MAP_FIXED, fd, 0) == file);
    must(file[3 * page] == 1);
    fact("major", major_faults() - before);
    fact("file", (long)&file[3 * page]);
}
