// The scope guard. With PMCOUNT_DISABLE it must link without the library.
#include <pmcount.h>

#include <array>
#include <stdexcept>
#include <string>
#include <vector>

static int evaluated;

struct Convertible {
    operator const char *() const { return data(); }
    const char *data() const { return "twice"; }
    size_t size() const { return 5; }
};

static std::string level(int number) {
    evaluated++;
    return "level " + std::to_string(number);
}

template <class Number> static Number twice(Number number) {
    PMCOUNT_SCOPE(__func__);
    return number + number;
}

static void fail() {
    PMCOUNT_SCOPE("fail"); PMCOUNT_SCOPE("same line");
    throw std::runtime_error("on purpose");
}

int main() {
    for (int number = 0; number < 2; number++) {
        PMCOUNT_SCOPE(level(number));
        try {
            fail();
        } catch (const std::exception &) {
            PMCOUNT_BEGIN("caught");
            twice(1), twice(1.0);
            const std::vector<char> unterminated{'t', 'w', 'i', 'c', 'e'};
            PMCOUNT_BEGIN(unterminated);
            PMCOUNT_END("twice");
            const std::array<char, 16> reused{"twice\0stale"};
            PMCOUNT_BEGIN(reused);
            PMCOUNT_END(Convertible());
            PMCOUNT_END(std::string("caught"));
        }
    }
    const pmcount::Scope named("last");
#ifdef PMCOUNT_DISABLE
    return evaluated + pmcount_print_report(stdout) + (pmcount_counters_open("time") != nullptr);
#else
    pmcount_report *report = pmcount_report_take();
    std::string shape;
    for (size_t index = 0; index < pmcount_report_length(report); index++) {
        const pmcount_region *region = pmcount_report_at(report, index);
        shape += std::string(region->depth, '.') + region->name + ":" + std::to_string(region->calls) + " ";
    }
    pmcount_report_free(report);
    const std::string inside = ":1 .fail:1 ..same line:1 .caught:1 ..twice:4 ";
    return pmcount_error() != PMCOUNT_OK || evaluated != 2 || shape != "level 0" + inside + "level 1" + inside + "last:0 ";
#endif
}
