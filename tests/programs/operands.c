// Static probes with each form of operand. A probe's name lists the values of its arguments: `m7`
// is -7, and `x` is a value that cannot be known.
// cc: -O2
#define TEXT(name, arguments)                                                                      \
    "990: nop\n.pushsection .note.stapsdt,\"\",\"note\"\n.balign 4\n"                              \
    ".4byte 992f-991f, 994f-993f, 3\n991: .asciz \"stapsdt\"\n992: .balign 4\n"                    \
    "993: .8byte 990b, 0, 0\n.asciz \"shop\", \"" name "\", \"" arguments "\"\n"                   \
    "994: .balign 4\n.popsection"
#define PROBE(name, arguments, ...) __asm__ volatile(TEXT(name, arguments)::__VA_ARGS__ : "memory")

int level = -7;
struct { long id; int open; } till = {1, 22};
long prices[4] = {10, 11, 12, 13};
static __attribute__((used)) short shelf = 3;
__thread long before = 1;
__thread int visits = 5;

int main(int count, char **arguments) {
    (void)arguments;
    // The compiler chooses these operands, as it does for sys/sdt.h.
    PROBE("m7_22_11_m9_5", "-4@%0 -4@%1 -8@%2 -4@%3 -4@%4", "nor"(level), "nor"(till.open),
          "nor"(prices[count]), "nor"(-9), "nor"(visits));
    PROBE("1_2_3_4_5_6_7_8_9_10_m7_1", "-4@%0 -4@%1 -4@%2 -4@%3 -4@%4 -4@%5 -4@%6 -4@%7 -4@%8 "
          "-4@%9 -4@%10 -4@%11", "n"(1), "n"(2), "n"(3), "n"(4), "n"(5), "n"(6), "n"(7), "n"(8),
          "n"(9), "n"(10), "nor"(level), "r"(count));
#ifdef __x86_64__
    PROBE("22_22_3_10_x", "-4@8+till(%%rip) -4@till+8(%%rip) -2@shelf(%%rip) "
          "8@prices+8-8(%%rip) -4@missing(%%rip)", "n"(0));
    PROBE("12_13_10_11", "-8@(%0,%1,8) -8@8(%0,%1,8) -8@-2(%0,%1) -8@0x8(%0)", "r"(prices), "r"(2L));
    PROBE("m2_254_1_65025_x_16", "-1@%%ah 1@%%ah 1@%%al 2@%%ax 8f@%%xmm0 4@$0x10", "a"(0xfe01));
    PROBE("5_1", "-4@%%fs:visits@tpoff -8@%%fs:before@TPOFF", "n"(0));
    PROBE("m7_13_2", "-4@DWORD PTR level[rip] -8@QWORD PTR [rax+rdx*8+8] -4@edx", "a"(prices), "d"(2L));
#else
    PROBE("12_11_10_10", "-8@[%0, %1, lsl 3] -8@[%0, 8] -8@[%0] -8@[%2, %w3, sxtw 3]", "r"(prices),
          "r"(2L), "r"(prices + 1), "r"(0xffffffffL));
    PROBE("22_x_0_x_2", "-4@[%0, #:lo12:till+8] -4@[%0, #:lo12:.LANCHOR0] 8@xzr 8f@v0 -4@%w1",
          "r"((long)&till.open & ~0xfffL), "r"(2));
#endif
    return 0;
}
