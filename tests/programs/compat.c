// compat FOLDER: a 32-bit program, whose structures have 32-bit layouts.
// only: x86_64
// cc: -m32 -static
#include "fact.h"
#include <linux/net.h>
#include <sys/inotify.h>
#include <sys/socket.h>
#include <sys/uio.h>

int main(int argc, char **argv) {
    must(argc == 2);
    fact("watch", inotify_add_watch(inotify_init1(0), argv[1], IN_CREATE));
    long words[] = {AF_UNIX, SOCK_DGRAM, 0};
    fact("socket", syscall(SYS_socketcall, SYS_SOCKET, words));
    struct iovec parts[] = {{"first ", 6}, {"second\n", 7}};
    must(writev(1, parts, 2) == 13);
    must(syscall(SYS_nanosleep, (int[]){0, 1234567}, NULL) == 0);
    must(syscall(SYS_mkdir, argv[1], 0700) == -1 && errno == EEXIST);
    void *high = mmap((void *)0xc0000000, 12345, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    fact("mapped", (unsigned long)high);
}
