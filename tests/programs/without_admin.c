// without_admin CMD...: runs a command as root, with every capability but CAP_SYS_ADMIN.
#include "fact.h"
#include <linux/capability.h>
#include <sys/prctl.h>

int main(int argc, char **argv) {
    must(argc > 1 && prctl(PR_CAPBSET_DROP, CAP_SYS_ADMIN) == 0);
    must(execv(argv[1], argv + 1) == 0);
}
