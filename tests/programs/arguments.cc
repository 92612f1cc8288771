// Like arguments.c, for what C++ adds.
#include <memory>
#include <string>
#include <string_view>

#ifdef __clang__
#define KEPT __attribute__((noinline))
#else
#define KEPT __attribute__((noipa))
#endif

volatile long zero, sink;
KEPT void keep(const void *address) { sink = (long)address; }

struct Empty {};
struct Plain { long a, b; Plain(const Plain &) = default; Plain() = default; };
struct Destroyed { long a, b; ~Destroyed() { sink = a; } };
struct Holder { Destroyed inner; };
struct Base { long id = 900; };

struct case_Till : virtual Base {
    KEPT case_Till(int is_5) { keep(&is_5); }
    KEPT int pay_is_6(std::string_view name, int is_6) const { return keep(&is_6), is_6; }
};

KEPT void case_classes(Empty, int is_1, Plain, int is_2, Holder, int is_3, std::string, int is_4) {
    keep(&is_1), keep(&is_2), keep(&is_3), keep(&is_4);
}

KEPT std::unique_ptr<int> case_small_result(int is_1, int (case_Till::*)(std::string_view, int) const,
                                            std::nullptr_t, int is_2) {
    keep(&is_1), keep(&is_2);
    return nullptr;
}

template <typename... Rest> KEPT auto case_pack_is_3(int is_3, Rest... rest) {
    sink = (rest + ...);
    return is_3;
}

static __attribute__((noinline)) long case_clone(int maybe_3, const Plain &item, int is_42) {
    return sink = maybe_3 * item.b + is_42;
}

int main() {
    case_Till till(5);
    sink = till.pay_is_6("tea", 6);
    case_classes({}, 1, {}, 2, {{901, 902}}, 3, "tea", 4);
    case_small_result(1, &case_Till::pay_is_6, nullptr, 2);
    sink = case_pack_is_3(3, 0.5, 903L);
    Plain first, second;
    first.b = zero + 904, second.b = zero + 905;
    sink = case_clone(3, first, zero + 42) + case_clone(3, second, zero + 42);
}
