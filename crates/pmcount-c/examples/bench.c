/* The time of one call of a small function, from many. */
#include <assert.h>
#include <pmcount.h>
#include <string.h>

static char page[4096];

static void clear(void *memory) {
    memset(memory, 0, sizeof page);
    pmcount_keep(memory); /* or the compiler could drop the work */
}

int main(void) {
    pmcount_bench_options options = {.max_seconds = 1, .bytes = sizeof page};
    pmcount_counts *result = pmcount_bench("clear", clear, page, &options);
    assert(pmcount_counts_get(result, "time")->real > 0);
    puts(pmcount_counts_text(result));
    pmcount_counts_free(result);
    return 0;
}
