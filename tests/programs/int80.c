// A 64-bit program makes the 32-bit call 64, which is getppid there and semget here.
// only: x86_64
#include "fact.h"

int main(void) {
    int result = 64;
    __asm__ volatile("int $0x80" : "+a"(result) : : "r8", "r9", "r10", "r11", "memory");
    fact("parent", result);
    must(result == getppid());
}
