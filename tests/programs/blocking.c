// Threads that sleep in calls of every kind: see blocking.h.
// cc: -Wl,-z,separate-code
#include "blocking.h"

// The code ends at the start of a page. rtrace resumes each call from the rest of that page, and on
// arm64 the libraries' own pages are too far from the calls that this program makes itself.
__asm__(".pushsection .last_code,\"ax\"\n.balign 4096\nnop\n.popsection");
