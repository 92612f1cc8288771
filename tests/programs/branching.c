// Functions with returns that are reached only through a jump table or a rare path. The program
// calls each with 0 to 7, and prints the results.
// cc: -O2
#include "fact.h"

#define PROBED __attribute__((noipa))
#define CALL(name)                                                                                \
    for (long argument = 0; argument < 8; argument++)                                             \
    fact(#name, name(argument))

static volatile long sink = 3;

PROBED long work(long value) { return sink + value; }
PROBED __attribute__((cold)) long rare(long value) { return sink - value; }

#define CASES(with)                                                                               \
    case 0: return with(n) + 1;                                                                   \
    case 1: return with(n) * 7;                                                                   \
    case 2: return with(n) ^ 9;                                                                   \
    case 3: return with(n) << 4;                                                                  \
    case 4: return with(n) / 3;                                                                   \
    case 5: return with(n) | 64;                                                                  \
    case 6: return with(n) - 80
#define LOAD(n) (sink + n)

PROBED long ok_leaf_switch(long n) {
    switch (n) { CASES(LOAD); }
    return -1;
}

PROBED long ok_unchecked_switch(long n) {
    switch (n) {
        CASES(LOAD);
    case 7: return sink % 5;
    default: __builtin_unreachable();
    }
}

PROBED long ok_switch_with_cold_case(long n) {
    switch (n) {
        CASES(work);
    case 7: return rare(n) + rare(1);
    }
    abort();
}

#define LABELS                                                                                    \
    first: return sink + 1;                                                                       \
    second: return sink * 9;                                                                      \
    third: return sink ^ 77

PROBED long ok_goto_by_static_table(long n) {
    static void *const labels[] = {&&first, &&second, &&third};
    goto *labels[n % 3];
    LABELS;
}

PROBED long ok_goto_by_local_table(long n) {
    void *labels[] = {&&first, &&second, &&third};
    goto *labels[n % 3];
    LABELS;
}

PROBED long ok_goto_by_offsets(long n) {
    static const int offsets[] = {0, &&second - &&first, &&third - &&first};
    goto *(&&first + offsets[n % 3]);
    LABELS;
}

// A computed goto, as in a threaded interpreter.
PROBED long ok_goto_by_variable(long n) {
    static void *volatile next;
    next = n % 3 == 0 ? &&first : n % 3 == 1 ? &&second : &&third;
    goto *next;
    LABELS;
}

PROBED long ok_goto_with_frame(long n) {
    static void *volatile next;
    next = work(n) % 3 == 0 ? &&first : n % 3 == 1 ? &&second : &&third;
    goto *next;
    LABELS;
}

static void *resume[5];

PROBED void jump_back(void) { __builtin_longjmp(resume, 1); }

PROBED long ok_resumed(long n) {
    if (__builtin_setjmp(resume))
        return sink + 40;
    if (n % 2)
        jump_back();
    return work(n) + 1;
}

PROBED long ok_growing_frame(long n) {
    volatile char buffer[n * 9000 + 1];
    buffer[0] = n;
    return work(buffer[0]) + 1;
}

PROBED long ok_tail_call(long n) { return n % 2 ? work(n) : rare(n); }

// Counts down by jumping to its own first instruction, then either jumps through `last` or returns.
long count_down(long n, long (*last)(long));
#ifdef __x86_64__
#define COUNT_DOWN "sub $2,%rdi; jg count_down; jz 1f; jmp *%rsi; 1: mov $9,%eax; ret"
#else
#define COUNT_DOWN "subs x0,x0,2; b.gt count_down; b.eq 1f; br x1; 1: mov x0,9; ret"
#endif
__asm__(".pushsection .text; .balign 4; .type count_down,%function; count_down: " COUNT_DOWN
        "; .size count_down,.-count_down; .popsection");

int main(void) {
    for (long n = 5; n < 7; n++)
        fact("count_down", count_down(n, work));
    CALL(ok_leaf_switch);
    CALL(ok_unchecked_switch);
    CALL(ok_switch_with_cold_case);
    CALL(ok_goto_by_static_table);
    CALL(ok_goto_by_local_table);
    CALL(ok_goto_by_offsets);
    CALL(ok_goto_by_variable);
    CALL(ok_goto_with_frame);
    CALL(ok_resumed);
    CALL(ok_growing_frame);
    CALL(ok_tail_call);
    return 0;
}
