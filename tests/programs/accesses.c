// Reads, writes and executes pages that are not mapped in yet, and prints their addresses.
#include "fact.h"

static long page;

static char *fresh(const char *name) {
    char *start = mmap(NULL, page, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    must(start != MAP_FAILED);
    fact(name, (long)start);
    return start;
}

static void execute(void) {
#ifdef __x86_64__
    unsigned ret = 0xc3;
#else
    unsigned ret = 0xd65f03c0;
#endif
    int fd = memfd_create("code", 0);
    must(write(fd, &ret, sizeof ret) == sizeof ret);
    void *code = mmap(NULL, page, PROT_READ | PROT_EXEC, MAP_PRIVATE, fd, 0);
    must(code != MAP_FAILED);
    fact("execute", (long)code);
    ((void (*)(void))code)();
}

__attribute__((noinline)) static void touch_stack(const char *name) {
    volatile char deep[256 << 10];
    deep[128 << 10] = 1;
    fact(name, (long)&deep[128 << 10]);
}

static void *in_thread(void *unused) {
    touch_stack("thread_stack");
    *(volatile char *)fresh("beside_stack") = 1;
    return unused;
}

int main(void) {
    page = sysconf(_SC_PAGESIZE);
    must(*(volatile char *)fresh("read") == 0);
    *(volatile char *)fresh("write") = 1;
    execute();
    int ends[2];
    must(pipe(ends) == 0);
    must(write(ends[1], fresh("kernel_read"), 1) == 1);
    must(read(ends[0], fresh("kernel_write"), 1) == 1);
    touch_stack("main_stack");
    pthread_t thread;
    must(!pthread_create(&thread, NULL, in_thread, NULL) && !pthread_join(thread, NULL));
}
