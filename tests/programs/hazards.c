// Functions whose results a misplaced breakpoint would change. The program calls each with 0, 1 and
// 2, and prints the results. Functions named `ok_*` can be probed safely, and `no_*` cannot. Of the
// static probes, only `site:good` can.
#include "fact.h"

#define FUNCTION(name, code)                                                                      \
    long name(long);                                                                              \
    __asm__(".text\n.balign 16\n.globl " #name "\n.type " #name ",%function\n" #name ":\n" code    \
            "\n.size " #name ",.-" #name)

// The note that <sys/sdt.h> writes.
#define STATIC_PROBE(name, address)                                                               \
    ".pushsection .note.stapsdt,\"\",\"note\"\n.balign 4\n.4byte 8, 994f-993f, 3\n"               \
    ".asciz \"stapsdt\"\n993: .8byte " address ", 0, 0\n"                                         \
    ".asciz \"site\", \"" name "\", \"\"\n994: .balign 4\n.popsection\n"

#define CALL(name)                                                                                \
    for (long argument = 0; argument < 3; argument++)                                             \
    fact(#name, name(argument))

long counter;

__attribute__((noipa)) void give_up(void) { _exit(97); }

#ifdef __x86_64__

// Returns a byte of the table at label 1, which looks like `nop; ret; ret`. If the argument is
// negative, it runs `last`, which comes just before the table.
#define BEFORE_TABLE(last)                                                                        \
    "test %rdi,%rdi; js 2f; lea 1f(%rip),%rax; movzbl (%rax,%rdi),%eax; ret\n"                    \
    "2: " last "\n1: .byte 0x90,0xc3,0xc3"
#define TRAP "ud2"
#define CALL_TO "call "
#define LEAVE_BY_SYSCALL "mov $231,%eax; syscall"
#define CODE_LIKE_DATA ".byte 0x90,0xc3,0xc3,0xc3"

FUNCTION(ok_after_both_branches, BEFORE_TABLE("jz 2b; jnz 2b"));
FUNCTION(ok_after_unknown_call, BEFORE_TABLE("call *%rsi"));
FUNCTION(ok_call_over_table, "call 2f; .byte 0x90,0xc3,0xc3; 2: pop %rax; movzbl (%rax,%rdi),%eax; ret");
FUNCTION(ok_jump_over_table, "jmp 2f; 1: .byte 0xc3,0x48,0xb8; 2: lea 1b(%rip),%rax; movzbl (%rax,%rdi),%eax; ret");
// The second entry of its jump table is 0xc3.
FUNCTION(ok_own_jump_table, "lea 1f(%rip),%rcx; movslq (%rcx,%rdi,4),%rax; add %rcx,%rax; jmp *%rax\n"
                            "1: .long 2f-1b, 3f-1b, 4f-1b; 2: mov $5,%eax; ret; .org 1b+0xc3, 0x90\n"
                            "3: mov $6,%eax; ret; 4: mov $7,%eax; ret");
FUNCTION(ok_jump_over_lock, "test %rdi,%rdi; jz 1f; lock; 1: incq counter(%rip); mov counter(%rip),%rax; ret");
FUNCTION(ok_lock_first, "lock addq %rdi,counter(%rip); mov counter(%rip),%rax; ret");
FUNCTION(ok_segment_first, ".byte 0x2e; lea 4(%rdi),%rax; ret");
FUNCTION(ok_long_nop_first, ".byte 0x0f,0x1f,0x44,0,0; lea 5(%rdi),%rax; ret");
FUNCTION(ok_relative_first, "addq $3,counter(%rip); mov counter(%rip),%rax; ret");
FUNCTION(ok_loop_to_entry, "1: lock incq counter(%rip); dec %rdi; jns 1b; mov counter(%rip),%rax; ret");
FUNCTION(ok_static_probes, "1: nop; 2: mov $0x90,%eax; add %rdi,%rax; ret; 3: nop\n"
         STATIC_PROBE("good", "1b") STATIC_PROBE("no_nop", "2b")
         STATIC_PROBE("no_boundary", "2b+1") STATIC_PROBE("no_path", "3b"));

// This `xchg` has the same opcode as `nop`.
FUNCTION(no_exchange, ".byte 0x49,0x90; lea 1(%rdi),%rax; ret");
// Single-stepping this `pushf` would expose the trap flag.
FUNCTION(no_flags, "pushf; pop %rax; and $0x100,%eax; ret");
FUNCTION(no_branch_past_entry, "lock incq counter(%rip); 1: dec %rdi; jns 1b; mov counter(%rip),%rax; ret");
// One path jumps into the other path's constant, whose byte 0xc3 is a `ret`.
FUNCTION(no_overlap, "xor %eax,%eax; test %rdi,%rdi; jz 1f+1; 1: mov $0xc3,%eax; ret");
FUNCTION(no_reads_itself, "1: lea 1b(%rip),%rax; movzbl (%rax,%rdi),%eax; ret");

// Some kernels mistake these opcodes for a `jmp`, a `jle` and a `je`.
FUNCTION(ok_vector_or, "vpor %xmm1,%xmm0,%xmm0; vmovq %xmm0,%rax; ret");
FUNCTION(ok_vector_move, "vmovq %xmm1,%rax; ret");
FUNCTION(ok_vector_compare, "vpcmpeqb %xmm1,%xmm0,%xmm0; vmovq %xmm0,%rax; ret");
FUNCTION(no_vector_to_argument, "vmovq %xmm1,%rdi; mov %rdi,%rax; ret");

#define CALL_WITH_VECTORS(name)                                                                   \
    for (long argument = 0; argument < 3; argument++) {                                           \
        long (*volatile function)(long, double, double) = (void *)name;                           \
        fact(#name, function(argument, 0.25, argument + 2));                                      \
    }

static void call_this_machines(void) {
    CALL(ok_after_both_branches);
    CALL(ok_after_unknown_call);
    CALL(ok_call_over_table);
    CALL(ok_jump_over_table);
    CALL(ok_own_jump_table);
    CALL(ok_jump_over_lock);
    CALL(ok_lock_first);
    CALL(ok_segment_first);
    CALL(ok_long_nop_first);
    CALL(ok_relative_first);
    CALL(ok_loop_to_entry);
    CALL(no_exchange);
    CALL(no_flags);
    CALL(no_branch_past_entry);
    CALL(no_overlap);
    if (__builtin_cpu_supports("avx")) {
        CALL_WITH_VECTORS(ok_vector_or);
        CALL_WITH_VECTORS(ok_vector_move);
        CALL_WITH_VECTORS(ok_vector_compare);
        CALL_WITH_VECTORS(no_vector_to_argument);
    }
}

#else

#define BEFORE_TABLE(last)                                                                        \
    "tbnz x0,63,2f; adr x1,1f; ldr w0,[x1,x0,lsl 2]; ret\n2: " last "\n1: nop; ret; ret"
#define TRAP "brk 1"
#define CALL_TO "bl "
#define LEAVE_BY_SYSCALL "mov x8,94; svc 0"
#define CODE_LIKE_DATA "nop; ret"

FUNCTION(ok_literal_first, "ldr w9,1f; add x0,x0,x9; ret; 1: ret");
FUNCTION(ok_exclusive_later, "adrp x1,counter; add x1,x1,:lo12:counter\n"
                             "1: ldxr x2,[x1]; add x2,x2,x0; stxr w3,x2,[x1]; cbnz w3,1b; mov x0,x2; ret");
// `bti c`, `paciasp` and `autiasp`.
FUNCTION(ok_signed_return, "hint 34; hint 25; add x0,x0,1; hint 29; ret");
FUNCTION(ok_static_probes, "1: nop; 2: add x0,x0,1; ret; 3: nop\n"
         STATIC_PROBE("good", "1b") STATIC_PROBE("no_nop", "2b")
         STATIC_PROBE("no_boundary", "2b+1") STATIC_PROBE("no_path", "3b"));

FUNCTION(no_literal_to_argument, "ldr w0,1f; ret; 1: .word 7");
FUNCTION(no_exclusive_first, "ldxr x9,[sp]; clrex; ret");
FUNCTION(no_reads_itself, "1: adr x1,1b; ldrb w0,[x1,x0]; ret");

static void call_this_machines(void) {
    CALL(ok_literal_first);
    CALL(ok_exclusive_later);
    CALL(ok_signed_return);
    CALL(no_literal_to_argument);
    CALL(no_exclusive_first);
}

#endif

FUNCTION(ok_after_return, BEFORE_TABLE("ret"));
FUNCTION(ok_after_trap, BEFORE_TABLE(TRAP));
FUNCTION(ok_after_abort, BEFORE_TABLE(CALL_TO "abort"));
FUNCTION(ok_after_fatal_call, BEFORE_TABLE(CALL_TO "give_up"));
FUNCTION(ok_after_syscall, BEFORE_TABLE(LEAVE_BY_SYSCALL));
FUNCTION(no_only_data, CODE_LIKE_DATA);
extern const unsigned char only_data[] __asm__("no_only_data");

__attribute__((noipa)) long read_data(long index) { return only_data[index]; }

int main(void) {
    call_this_machines();
    CALL(ok_after_return);
    CALL(ok_after_trap);
    CALL(ok_after_abort);
    CALL(ok_after_fatal_call);
    CALL(ok_after_syscall);
    CALL(ok_static_probes);
    CALL(no_reads_itself);
    for (long index = 0; index < 3; index++)
        fact("no_only_data", read_data(index));
    return 0;
}
