/* The cost of each feature of the C interface beside a bare rdtsc pair, in one run. `benches/c` starts it. */
#include <pmcount.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>
#include <x86intrin.h>

enum { CALLS = 1024, BATCHES = 1001, NAMES = 10000, DEPTH = 1000, THREADS = 500 };

static char made[] = "made at run time";
static char names[NAMES][16], long_names[16][64], buffer[64];
/* What 10,000 uses of the macros with literal names expand to. */
static pmcount_site sites[NAMES];
static atomic_bool stop;
static pmcount_log *calls;
static pmcount_counters *counters;
static pmcount_counts *counts;

/* A batch gives the number of pairs that it made. */
#define CASE_OF(pairs, name, ...)                                 \
    static int name(void) {                                       \
        for (int call = 0; call < pairs; call++) { __VA_ARGS__; } \
        return pairs;                                             \
    }
#define CASE(...) CASE_OF(CALLS, __VA_ARGS__)

CASE(bare, uint64_t start = __rdtsc(), ticks = __rdtsc() - start; __asm__ volatile("" : : "r"(ticks)))
CASE(literal, PMCOUNT_BEGIN("literal"); PMCOUNT_END("literal"))
CASE(scope, PMCOUNT_SCOPE("scope"))
CASE(nested, PMCOUNT_BEGIN("outer"); PMCOUNT_BEGIN("inner"); PMCOUNT_END("inner"); PMCOUNT_END("outer"); call++)
CASE(changing, PMCOUNT_BEGIN(made); PMCOUNT_END(made))
CASE(rewritten, made[0] = (char)('a' + call % 16); PMCOUNT_BEGIN(made); PMCOUNT_END(made))
CASE(short_copy, strcpy(buffer, names[call % 16]); PMCOUNT_BEGIN(buffer); PMCOUNT_END(buffer))
CASE(copied, memcpy(buffer, long_names[call % 16], sizeof buffer); PMCOUNT_BEGIN(buffer); PMCOUNT_END(buffer))
CASE(view, pmcount_end_token(pmcount_begin_view(long_names[call % 16], 12)))
CASE_OF(NAMES, many_sites, pmcount_begin_at(&sites[call], names[call]); pmcount_end_at(&sites[call], names[call]))
CASE_OF(NAMES, many_names, PMCOUNT_BEGIN(names[call]); PMCOUNT_END(names[call]))
CASE(unnamed, pmcount_begin_unnamed(); pmcount_end_as(made))
CASE(span, pmcount_counters_begin(counters); pmcount_counters_end(counters, counts))

static int deep(void) {
    for (int depth = 0; depth < DEPTH; depth++) PMCOUNT_BEGIN(names[depth]);
    for (int depth = DEPTH; depth-- > 0;) PMCOUNT_END(names[depth]);
    return DEPTH;
}

static double nanoseconds(int (*batch)(void)) {
    uint64_t start = pmcount_ticks_fenced();
    int pairs = batch();
    return pmcount_nanoseconds(pmcount_ticks_fenced() - start) / pairs;
}

static int ascending(const void *one, const void *other) {
    return (*(const double *)one > *(const double *)other) - (*(const double *)one < *(const double *)other);
}

static double median(double *values) {
    qsort(values, BATCHES, sizeof *values, ascending);
    return values[BATCHES / 2];
}

static void show(const char *what, int (*batch)(void)) {
    double own[BATCHES], pair[BATCHES];
    for (int index = 0; index < BATCHES; index++) {
        own[index] = nanoseconds(batch);
        pair[index] = nanoseconds(bare);
        while (calls && pmcount_log_next(calls)) {}
    }
    printf("  %-40s %7.1f ns %6.2fx a bare pair of %.1f ns\n", what, median(own), median(own) / median(pair), median(pair));
}

static int walk_a_report(void) {
    pmcount_report *report = pmcount_report_take();
    for (size_t index = 0; index < pmcount_report_length(report); index++) pmcount_keep(pmcount_report_at(report, index));
    pmcount_report_free(report);
    return 1;
}

static void *report_often(void *unused) {
    while (!stop) walk_a_report(), usleep(100000);
    return unused;
}

static void *mostly_sleep(void *unused) {
    for (; !stop; usleep(50000)) {
        PMCOUNT_SCOPE("parent");
        for (int sibling = 0; sibling < 16; sibling++) pmcount_begin(names[sibling]), pmcount_end(names[sibling]);
    }
    return unused;
}

static void show_beside(int number, void *(*background)(void *), const char *what, int (*batch)(void)) {
    pthread_t threads[THREADS];
    stop = 0;
    for (int index = 0; index < number; index++) {
        if (pthread_create(&threads[index], NULL, background, NULL) != 0) exit(1);
    }
    show(what, batch);
    stop = 1;
    for (int index = 0; index < number; index++) pthread_join(threads[index], NULL);
}

int main(void) {
    for (int index = 0; index < NAMES; index++) {
        snprintf(names[index], sizeof names[index], "name %d", index);
        sites[index].spelling = "\"a literal\"";
    }
    for (int index = 0; index < 16; index++) sprintf(long_names[index], "GET /v%d/customers/{id}/orders/recent", index);

    show("PMCOUNT_BEGIN and PMCOUNT_END", literal);
    show("PMCOUNT_SCOPE", scope);
    show("nested", nested);
    show("a name made at run time", changing);
    show("the same, rewritten for each call", rewritten);
    show("6 or 7 bytes, copied for each call", short_copy);
    show("36 bytes, copied for each call", copied);
    show("a string_view's scope", view);
    show("1,000 deep, names made at run time", deep);
    show("10,000 literal names in turn", many_sites);
    show("10,000 names made at run time", many_names);
    show_beside(1, report_often, "the same, ten reports a second", many_names);
    show_beside(THREADS, mostly_sleep, "beside 500 threads", nested);
    printf("  %-40s %7.1f ms\n", "a report of all that, walked", nanoseconds(walk_a_report) / 1e6);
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
