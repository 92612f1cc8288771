// machine OUTS KERNEL_MS USER_MS: a KVM virtual machine. Its guest writes to an I/O port OUTS
// times, then spins for KERNEL_MS of CPU time in kernel mode and USER_MS in user mode.
// only: x86_64
#include "fact.h"
#include <linux/kvm.h>
#include <sys/ioctl.h>

enum { MEMORY = 0x10000, OUT_AT = 0x1000, KERNEL_AT = 0x2000, USER_AT = 0x3000 };

// out 0x10, al
static const unsigned char OUT[] = {0xe6, 0x10};
// mov ecx, 0x100000; again: dec ecx; jnz again; out 0x10, al
static const unsigned char SPIN[] = {0xb9, 0, 0, 0x10, 0, 0x49, 0x75, 0xfd, 0xe6, 0x10};

static int cpu;
static struct kvm_run *state;
static long outs;

// Sets up flat 32-bit segments without paging, at the given privilege level.
static void enter_ring(int ring) {
    struct kvm_sregs special;
    must(ioctl(cpu, KVM_GET_SREGS, &special) == 0);
    struct kvm_segment flat = {
        .limit = ~0u, .selector = 8 | ring, .type = 11, .present = 1, .dpl = ring, .db = 1, .s = 1, .g = 1};
    special.cs = flat;
    flat.type = 3, flat.selector = 16 | ring;
    special.ds = special.es = special.ss = flat;
    special.cr0 |= 1;
    must(ioctl(cpu, KVM_SET_SREGS, &special) == 0);
}

// Runs the guest from `address` until its next write to the port.
static void run_from(long address) {
    struct kvm_regs registers = {.rip = address, .rflags = 0x3002};
    must(ioctl(cpu, KVM_SET_REGS, &registers) == 0);
    while (ioctl(cpu, KVM_RUN, 0) != 0)
        must(errno == EINTR);
    must(state->exit_reason == KVM_EXIT_IO);
    outs++;
    // Lets KVM finish the instruction without entering the guest.
    state->immediate_exit = 1;
    must(ioctl(cpu, KVM_RUN, 0) != 0 && errno == EINTR);
    state->immediate_exit = 0;
}

static void spin(long address, long ms) {
    long long end = nanos(CLOCK_THREAD_CPUTIME_ID) + ms * 1000000;
    while (nanos(CLOCK_THREAD_CPUTIME_ID) < end)
        run_from(address);
}

int main(int count, char **words) {
    must(count == 4);
    int kvm = open("/dev/kvm", O_RDWR);
    must(kvm >= 0);
    int machine = ioctl(kvm, KVM_CREATE_VM, 0);
    char *memory = mmap(0, MEMORY, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    must(machine >= 0 && memory != MAP_FAILED);
    memcpy(memory + OUT_AT, OUT, sizeof OUT);
    memcpy(memory + KERNEL_AT, SPIN, sizeof SPIN);
    memcpy(memory + USER_AT, SPIN, sizeof SPIN);
    struct kvm_userspace_memory_region region = {.memory_size = MEMORY, .userspace_addr = (long)memory};
    must(ioctl(machine, KVM_SET_USER_MEMORY_REGION, &region) == 0);
    must((cpu = ioctl(machine, KVM_CREATE_VCPU, 0)) >= 0);
    state = mmap(0, ioctl(kvm, KVM_GET_VCPU_MMAP_SIZE, 0), PROT_READ | PROT_WRITE, MAP_SHARED, cpu, 0);
    must(state != MAP_FAILED);

    enter_ring(0);
    for (long left = atol(words[1]); left > 0; left--)
        run_from(OUT_AT);
    spin(KERNEL_AT, atol(words[2]));
    enter_ring(3);
    spin(USER_AT, atol(words[3]));
    fact("outs", outs);
    fact("kernel_at", KERNEL_AT);
}
