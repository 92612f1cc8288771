// A small service with one function for each way to spend time. It runs until it is ended, and
// writes to the file that is its argument.
// cc: -fno-inline -fno-optimize-sibling-calls
#include "fact.h"

enum { PAGES = 16, PAGE = 4096 };

void burn_cpu(void) {
    for (volatile long turn = 0; turn < 3000000; turn++) {
    }
}

void touch_memory(void) {
    volatile char *memory =
        mmap(0, PAGES * PAGE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    must(memory != MAP_FAILED);
    for (int page = 0; page < PAGES; page++)
        memory[page * PAGE] = 1;
    munmap((void *)memory, PAGES * PAGE);
}

void write_log(int log) {
    static char block[PAGE];
    must(pwrite(log, block, sizeof block, 0) == sizeof block);
    must(openat(AT_FDCWD, "/no/such/settings", O_RDONLY) == -1);
}

void take_nap(void) { usleep(10000); }

void handle_request(int log) {
    burn_cpu();
    touch_memory();
    write_log(log);
    take_nap();
}

void *await_input(void *unused) {
    await_test();
    return unused;
}

int main(int argc, char **argv) {
    must(argc == 2);
    int log = open(argv[1], O_WRONLY | O_CREAT, 0600);
    pthread_t thread;
    must(pthread_create(&thread, 0, await_input, 0) == 0);
    pthread_setname_np(thread, "idler");
    fact("ready", 1);
    for (;;)
        handle_request(log);
}
