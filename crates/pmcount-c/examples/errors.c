/* A function that fails gives a status or NULL, and the thread keeps the cause and the cure. */
#include <assert.h>
#include <pmcount.h>
#include <string.h>

int main(void) {
    pmcount_counters *counters = pmcount_counters_open("instrucitons");
    printf("pmcount %s: %s\n", pmcount_version(), pmcount_error_message());
    assert(!counters && pmcount_error() == PMCOUNT_ERROR_ARGUMENT);
    assert(strstr(pmcount_error_message(), "instructions"));

    pmcount_clear_error();
    assert(pmcount_error() == PMCOUNT_OK);

    /* The macros give no status, so this is where their mistakes show. */
    PMCOUNT_END("never begun");
    assert(pmcount_error() == PMCOUNT_ERROR_UNMATCHED);
    return 0;
}
