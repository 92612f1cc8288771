// hundred [wait]: calls each of the functions step_00 to step_99 once.
#include "fact.h"

#define TEN(each, tens)                                                                   \
    each(tens##0) each(tens##1) each(tens##2) each(tens##3) each(tens##4) each(tens##5)   \
    each(tens##6) each(tens##7) each(tens##8) each(tens##9)
#define HUNDRED(each)                                                                     \
    TEN(each, 0) TEN(each, 1) TEN(each, 2) TEN(each, 3) TEN(each, 4) TEN(each, 5)         \
    TEN(each, 6) TEN(each, 7) TEN(each, 8) TEN(each, 9)

#define DEFINE(digits) __attribute__((noipa)) long step_##digits(long sum) { return sum + 1##digits; }
#define CALL(digits) sum = step_##digits(sum);

HUNDRED(DEFINE)

int main(int count, char **words) {
    long sum = 0;
    HUNDRED(CALL)
    fact("sum", sum);
    fact("first", (long)step_00);
    if (count > 1 && !strcmp(words[1], "wait")) await_test();
}
