// long_arguments FILE LENGTH...: runs itself again with an argument of each length, made of the
// alphabet over and over, and a variable like the last. If FILE is not "-", the last argument is
// mapped from that file, and only its first two pages are in memory at the exec.
#include "fact.h"

static char *alphabet(size_t length) {
    char *text = calloc(length + 1, 1);
    for (size_t at = 0; at < length; at++)
        text[at] = 'a' + at % 26;
    return text;
}

static char *mostly_cold(const char *file, const char *text) {
    size_t size = strlen(text) + 1, warm = 2 * getpagesize();
    int fd = open(file, O_RDWR | O_CREAT, 0600);
    must(write(fd, text, size) == (long)size);
    char *mapped = mmap(NULL, size, PROT_READ, MAP_PRIVATE, fd, 0);
    must(madvise(mapped, warm, MADV_POPULATE_READ) == 0);
    must(madvise(mapped + warm, size - warm, MADV_DONTNEED) == 0);
    return mapped;
}

int main(int argc, char **argv) {
    if (strcmp(argv[0], "again") == 0)
        return 0;
    char **words = calloc(argc, sizeof *words), *variables[2] = {0};
    words[0] = "again";
    for (int each = 2; each < argc; each++)
        words[each - 1] = variables[0] = alphabet(atoi(argv[each]));
    if (strcmp(argv[1], "-") != 0)
        words[argc - 2] = mostly_cold(argv[1], variables[0]);
    must(execve(argv[0], words, variables) == 0);
}
