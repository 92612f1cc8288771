// A 32-bit program that calls getppid two functions down.
// cc: -m32 -static -O2 -fomit-frame-pointer -fno-optimize-sibling-calls
// only: x86_64
#include "fact.h"

__attribute__((noipa)) static int leaf(void) { return getppid() + 1; }
__attribute__((noipa)) static int outer(void) { return leaf() + 1; }

int main(void) { return outer() < 0; }
