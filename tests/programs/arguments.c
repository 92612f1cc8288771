// Calls functions whose arguments are awkward to find. The names say what the values are: a
// parameter `is_7` is given 7, `is_minus_7` is given -7, and `maybe_7` is a 7 that the compiler may
// have optimised away. A function `case_NAME_is_7` returns 7.
// cc: -O2 -Wno-unused-parameter -Wno-psabi
#include <stdbool.h>
#include <stdio.h>

#ifdef __clang__
#define KEPT __attribute__((noinline))
#else
#define KEPT __attribute__((noipa))
#endif
#define CLONED static __attribute__((noinline))

struct pair { long id, price; };
struct mixed { double weight; int count; };
struct point { float x, y, z; };
struct large { long words[5]; };
struct __attribute__((packed)) packed { char tag; long value; };
struct bits { unsigned low : 3, high : 20; float rest; };
enum wide { LARGEST = 4000000000u };

volatile long zero, sink;
#define HIDDEN(value) ((value) + zero)

// Once its address is taken, DWARF has only a stack slot for a parameter, and that is still empty
// at the entry.
KEPT void keep(const void *address) { sink = (long)address; }

KEPT short case_narrow_is_minus_3(signed char is_minus_5, unsigned char is_200, short is_minus_300,
                                  unsigned is_4000000001, enum wide is_4000000000, bool is_1) {
    sink = is_minus_5 + is_200 + is_minus_300 + is_4000000001 + is_4000000000 + is_1;
    return is_minus_5 + 2;
}

KEPT int case_structures_is_4(struct pair pair, int is_1, struct mixed mixed, int is_2,
                              struct point point, struct large large, int is_3, int is_4) {
    keep(&is_1), keep(&is_2), keep(&is_3), keep(&is_4);
    return is_4;
}

// The pair does not fit in the last register of x86-64, which then goes to the next integer.
KEPT void case_overflow(long is_1, long is_2, long is_3, long is_4, long is_5, struct pair pair,
                        long is_6, long double real, int is_7, __int128 huge, int is_minus_8) {
    keep(&is_1), keep(&is_2), keep(&is_3), keep(&is_4), keep(&is_5), keep(&is_6), keep(&is_7);
    keep(&is_minus_8);
}

KEPT struct large case_large_result(int is_1, __int128 huge, double real, long is_2,
                                    struct packed packed, struct bits bits, int is_3) {
    keep(&is_1), keep(&is_2), keep(&is_3);
    return (struct large){{is_1, is_2, is_3}};
}

KEPT double case_floats(double a, double b, double c, double d, double e, double f, double g,
                        struct point point, int is_1, float h, float i, struct mixed mixed,
                        int is_2) {
    keep(&is_1), keep(&is_2);
    return a;
}

KEPT long case_many_is_66(int is_1, int is_2, int is_3, int is_4, int is_5, int is_6, int is_7,
                          char is_8, short is_9, long is_10, int is_11, const char *is_text) {
    keep(is_text);
    return is_1 + is_2 + is_3 + is_4 + is_5 + is_6 + is_7 + is_8 + is_9 + is_10 + is_11;
}

KEPT long case_forwarding_is_67(int is_1, int is_2, int is_3, int is_4, int is_5, int is_6,
                                int is_7, char is_8, short is_9) {
    return 1 + case_many_is_66(is_1, is_2, is_3, is_4, is_5, is_6, is_7, is_8, is_9, 10, 11, "text");
}

KEPT int case_changed_is_12(int maybe_5, int maybe_6, int is_7) {
    maybe_5 += is_7;
    maybe_6 = 0;
    return maybe_5 + maybe_6;
}

CLONED int case_clone(int maybe_3, const struct pair *item, int maybe_9, int is_42) {
    return printf("%d %ld %d\n", maybe_3, item->price, is_42);
}

CLONED int case_dropped_result_maybe_77(int is_8) {
    sink = is_8;
    return is_8 * 9 + 5;
}

CLONED int case_used_result_is_80(int maybe_2, int is_40) {
    sink = is_40;
    return maybe_2 * is_40;
}

#ifdef __x86_64__
KEPT __attribute__((ms_abi)) void case_other_abi(int is_1, int is_2, int maybe_3, int maybe_4,
                                                 int maybe_5) {
    sink = is_1 + is_2 + maybe_3 + maybe_5;
    keep(&maybe_4);
}
#endif

int main(void) {
    struct pair pair = {HIDDEN(901), HIDDEN(902)}, other = {HIDDEN(903), HIDDEN(904)};
    struct mixed mixed = {9.5, 905};
    struct point point = {1, 2, 3};
    struct large large = {{906, 907, 908, 909, 910}};
    sink = case_narrow_is_minus_3(HIDDEN(-5), HIDDEN(200), HIDDEN(-300), HIDDEN(4000000001),
                                  HIDDEN(LARGEST), HIDDEN(1));
    sink = case_structures_is_4(pair, 1, mixed, 2, point, large, 3, 4);
    case_overflow(1, 2, 3, 4, 5, pair, 6, 0.5, 7, 911, -8);
    large = case_large_result(1, 912, 0.5, 2, (struct packed){9, 913}, (struct bits){1, 914, 2}, 3);
    sink = case_floats(1, 2, 3, 4, 5, 6, 7, point, 1, 8, 9, mixed, 2);
    sink = case_forwarding_is_67(1, 2, 3, 4, 5, 6, 7, 8, 9);
    sink = case_changed_is_12(5, 6, 7);
    sink = case_clone(3, &pair, HIDDEN(9), HIDDEN(42)) + case_clone(3, &other, 9, HIDDEN(42));
    case_dropped_result_maybe_77(HIDDEN(8));
    sink = case_used_result_is_80(2, HIDDEN(40));
#ifdef __x86_64__
    case_other_abi(1, 2, 3, 4, 5);
#endif
    return 0;
}
