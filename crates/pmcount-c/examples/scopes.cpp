// In C++ a region ends with its scope, and its name may be a std::string or a std::string_view.
#include <pmcount.h>

#include <cassert>
#include <stdexcept>
#include <string>
#include <string_view>

static void run(std::string_view command) {
    PMCOUNT_SCOPE(command.substr(0, command.find(' ')));
    if (command.empty()) throw std::invalid_argument("no command");
}

int main() {
    try {
        const pmcount::Scope session(std::string("session ") + "1");
        run("move north");
        run("move south");
        run({});
    } catch (const std::invalid_argument &) {
    }
    const std::string_view step = std::string_view("save game").substr(0, 4);
    PMCOUNT_BEGIN(step);
    PMCOUNT_END("save");

    pmcount_report *report = pmcount_report_take();
    assert(pmcount_report_find(report, "move")->calls == 2);
    for (const char *name : {"session 1", "", "save"}) assert(pmcount_report_find(report, name)->calls == 1);
    pmcount_report_free(report);
    return pmcount_error() != PMCOUNT_OK;
}
