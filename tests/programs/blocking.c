// Threads that sleep in calls of every kind: see blocking.h.
// cc: -Wl,-z,separate-code
#include "blocking.h"

// Makes the code end at the start of a page, since rtrace resumes each call from the unused rest of
// that page. On arm64 the libraries' pages are too far away from this program's own syscalls.
__asm__(".pushsection .last_code,\"ax\"\n.balign 4096\nnop\n.popsection");
