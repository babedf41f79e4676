/* The cost of each feature of the C interface beside a bare rdtsc pair, in one run. `benches/c` starts it. */
#include <pmcount.h>
#include <stdlib.h>
#include <x86intrin.h>

enum { CALLS = 1024, BATCHES = 1001 };

static char made[] = "made at run time";
static pmcount_log *calls;
static pmcount_counters *counters;
static pmcount_counts *counts;

#define CASE(name, ...)                                         \
    static void name(void) {                                    \
        for (int call = 0; call < CALLS; call++) { __VA_ARGS__; } \
    }

CASE(bare, uint64_t start = __rdtsc(), ticks = __rdtsc() - start; __asm__ volatile("" : : "r"(ticks)))
CASE(literal, PMCOUNT_BEGIN("literal"); PMCOUNT_END("literal"))
CASE(scope, PMCOUNT_SCOPE("scope"))
CASE(nested, PMCOUNT_BEGIN("outer"); PMCOUNT_BEGIN("inner"); PMCOUNT_END("inner"); PMCOUNT_END("outer"); call++)
CASE(changing, PMCOUNT_BEGIN(made); PMCOUNT_END(made))
CASE(rewritten, made[0] = (char)('a' + call % 16); PMCOUNT_BEGIN(made); PMCOUNT_END(made))
CASE(unnamed, pmcount_begin_unnamed(); pmcount_end_as(made))
CASE(span, pmcount_counters_begin(counters); pmcount_counters_end(counters, counts))

static double nanoseconds(void (*batch)(void)) {
    uint64_t start = pmcount_ticks_fenced();
    batch();
    return pmcount_nanoseconds(pmcount_ticks_fenced() - start) / CALLS;
}

static int ascending(const void *one, const void *other) {
    return (*(const double *)one > *(const double *)other) - (*(const double *)one < *(const double *)other);
}

static double median(double *values) {
    qsort(values, BATCHES, sizeof *values, ascending);
    return values[BATCHES / 2];
}

static void show(const char *what, void (*batch)(void)) {
    double own[BATCHES], pair[BATCHES];
    for (int index = 0; index < BATCHES; index++) {
        own[index] = nanoseconds(batch);
        pair[index] = nanoseconds(bare);
        while (calls && pmcount_log_next(calls)) {}
    }
    printf("  %-34s %7.1f ns %6.2fx a bare pair of %.1f ns\n", what, median(own), median(own) / median(pair), median(pair));
}

int main(void) {
    show("PMCOUNT_BEGIN and PMCOUNT_END", literal);
    show("PMCOUNT_SCOPE", scope);
    show("nested", nested);
    show("a name made at run time", changing);
    show("the same, rewritten for each call", rewritten);
    show("named at the end", unnamed);
    calls = pmcount_log_start(CALLS);
    show("logged", literal);
    pmcount_log_stop(calls);
    calls = NULL;
    pmcount_set_sampling(100);
    show("one call in 100", literal);
    pmcount_set_sampling(1);
    pmcount_set_enabled(0);
    show("switched off", literal);
    pmcount_set_enabled(1);

    /* No register holds these, so they cost what hardware events do where user-space reads are off. */
    pmcount_set_events("minor-faults");
    show("one event by system call", literal);
    pmcount_set_sampling(100);
    show("the same, one call in 100", literal);

    counters = pmcount_counters_open("time,task-clock,page-faults,context-switches");
    counts = pmcount_counts_new();
    show("pmcount_counters, fenced", span);
    return pmcount_error() != PMCOUNT_OK;
}
