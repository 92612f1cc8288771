// A 64-bit program that makes syscall 64 by `int 0x80`. That is getppid on i386, and semget on
// x86-64.
// only: x86_64
#include "fact.h"

int main(void) {
    int result = 64;
    __asm__ volatile("int $0x80" : "+a"(result) : : "r8", "r9", "r10", "r11", "memory");
    fact("parent", result);
    must(result == getppid());
}
