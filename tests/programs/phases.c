// phases HEAVY_MS LIGHT_MS [PATH]: spends that much CPU time in two functions, faults pages in,
// sleeps until a thread wakes it, and opens PATH.
#include "fact.h"

enum { PAGES = 300 };

static int ends[2];

// The loop is on one line, which is where nearly all of the function's samples belong.
#define SPIN(name)                                                        \
    __attribute__((noinline)) void name(long ms) {                        \
        long long end = nanos(CLOCK_THREAD_CPUTIME_ID) + ms * 1000000;    \
        while (nanos(CLOCK_THREAD_CPUTIME_ID) < end)                      \
            for (volatile int turn = 0; turn < 200000; turn++) {          \
            }                                                             \
    }

enum { HEAVY_LINE = __LINE__ + 1 };
SPIN(heavy)
SPIN(light)

// C does not allow this symbol name, but an ELF file may hold it.
void marked_up(long ms) __asm__("\"<script>alert(1)</script>&\"");
SPIN(marked_up)

__attribute__((noinline)) void through(long ms) {
    light(ms);
    __asm__ volatile("");
}

__attribute__((noinline)) void touch_pages(void) {
    long page = sysconf(_SC_PAGESIZE);
    volatile char *memory =
        mmap(0, PAGES * page, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    must(memory != MAP_FAILED);
    madvise((void *)memory, PAGES * page, MADV_NOHUGEPAGE);
    for (int index = 0; index < PAGES; index++)
        memory[index * page] = 1;
}

static void *wake(void *unused) {
    await_call(getpid(), SYS_read);
    usleep(50000);
    fact("waker", gettid());
    must(write(ends[1], "x", 1) == 1);
    return unused;
}

__attribute__((noinline)) void await_waker(void) {
    char byte;
    must(read(ends[0], &byte, 1) == 1);
}

int main(int count, char **words) {
    must(count >= 3);
    fact("pid", getpid());
    fact("heavy_line", HEAVY_LINE);
    fact("pages", PAGES);
    heavy(atol(words[1]));
    through(atol(words[2]));
    marked_up(atol(words[2]) / 5);
    touch_pages();
    pthread_t thread;
    must(pipe(ends) == 0 && pthread_create(&thread, 0, wake, 0) == 0);
    await_waker();
    pthread_join(thread, 0);
    if (count > 3)
        close(open(words[3], O_RDONLY));
    fact("cpu_ns", nanos(CLOCK_PROCESS_CPUTIME_ID));
}
