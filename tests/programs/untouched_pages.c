// Passes memory that it has never touched to syscalls that do not read it, and exits at once. It
// prints the expected line for each call.
#include "expect.h"

// The kernel maps the pages around one that faults, so the text is far from anything else.
static const struct {
    char before[1 << 18], text[8], path[8], after[1 << 18];
} far = {{1}, "hello\n", "/a/path", {1}};

int main(void) {
    int ends[2], null = open("/dev/null", O_WRONLY);
    must(signal(SIGPIPE, SIG_IGN) != SIG_ERR && pipe(ends) == 0 && close(ends[0]) == 0);
    expect(write(ends[1], far.text, 6), "write(%d, \"hello\\n\", 6)", ends[1]);
    expect(write(null, far.text + 1, 3), "write(%d, \"ell\", 3)", null);
    expect(syscall(SYS_unlinkat, AT_FDCWD, far.path, 1), "unlinkat(AT_FDCWD, \"/a/path\", 0x1 /* AT_??? */)");
    expect(syscall(SYS_write, -1, far.text, 2L), "write(-1, \"he\", 2)");

    // The page on each side keeps this mapping from merging with one that has been written to.
    size_t page = getpagesize();
    char *fresh = (char *)mmap(NULL, 3 * page, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0) + page;
    must(mprotect(fresh, page, PROT_READ) == 0);
    expect(write(null, fresh, 2), "write(%d, \"\\0\\0\", 2)", null);
    expect(write(null, fresh - page, 2), "write(%d, %p, 2)", null, fresh - page);
}
