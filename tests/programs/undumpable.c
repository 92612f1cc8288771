// Changes to /usr, turns its dumpable flag off, and changes to /usr again.
#include "fact.h"
#include <sys/prctl.h>

int main(void) {
    must(chdir("/usr") == 0);
    must(prctl(PR_SET_DUMPABLE, 0) == 0);
    must(chdir("/usr") == 0);
}
