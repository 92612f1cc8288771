// Installs a seccomp filter, so that syscalls return a result without being run.
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <sys/prctl.h>

// The syscall `number` gets the seccomp action `verdict`, and all others get `otherwise`.
static inline void sandbox(int number, unsigned verdict, unsigned otherwise) {
    struct sock_filter steps[] = {
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, 0),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, number, 0, 1),
        BPF_STMT(BPF_RET | BPF_K, verdict),
        BPF_STMT(BPF_RET | BPF_K, otherwise),
    };
    must(prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) == 0);
    must(prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &(struct sock_fprog){4, steps}) == 0);
}
