// blocking.c as a 32-bit program.
// only: x86_64
// cc: -m32 -static
#include "blocking.h"
