// Macros with which a program prints the line that rtrace should show for each of its syscalls.
#include "fact.h"

#include <stdarg.h>

// Prints the line for a call that has just returned `result`. The format is its name and arguments.
__attribute__((format(printf, 3, 4))) static inline long print_line(long result, const char *remark, const char *format, ...) {
    int error = errno;
    va_list arguments;
    va_start(arguments, format);
    vprintf(format, arguments);
    va_end(arguments);
    if (result == -1)
        printf(" = -1 %s (%s)\n", strerrorname_np(error), strerror(error));
    else
        printf(" = %ld%s\n", result, remark);
    return result;
}

// The call is made first, so the line can show what it filled in.
#define expect_remark(call, remark, ...) ({ long result_ = (call); print_line(result_, remark, __VA_ARGS__); })
#define expect(call, ...) expect_remark(call, "", __VA_ARGS__)

// Copies `size` bytes to the very end of a mapping, so that reading one byte more fails.
static inline void *at_edge(const void *from, size_t size) {
    size_t page = getpagesize();
    char *start = mmap(NULL, 2 * page, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    must(start != MAP_FAILED && mprotect(start + page, page, PROT_NONE) == 0);
    return memcpy(start + page - size, from, size);
}

#define edge(type, ...) ((type *)at_edge(&(type){__VA_ARGS__}, sizeof(type)))
#define edge_string(text) ((char *)at_edge(text, sizeof text))

// Fills the upper half of a register with garbage, which a 32-bit argument must ignore.
#define dirty(value) ((long)0xbadc0de00000000 | (unsigned)(value))
