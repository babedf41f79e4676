/* The counts of one stretch of code. */
#include <assert.h>
#include <pmcount.h>
#include <string.h>

static char memory[1 << 20];

static void count_a_fill(pmcount_counters *counters, pmcount_counts *counts) {
    pmcount_counters_begin(counters);
    memset(memory, 1, sizeof memory);
    pmcount_keep(memory);
    pmcount_counters_end(counters, counts);
}

int main(void) {
    pmcount_counters *thread = pmcount_counters_open("time,page-faults,instructions");
    pmcount_counters *process = pmcount_counters_open_process("time,task-clock");
    pmcount_counts *counts = pmcount_counts_new();
    uint64_t nanoseconds = 0;

    count_a_fill(thread, counts);
    if (!pmcount_counts_wait(counts, 5000)) puts("The hardware counts are late, as they can be on Windows.");
    pmcount_counts_value(counts, "time", &nanoseconds);
    assert(nanoseconds > 0 && strcmp(pmcount_counts_get(counts, "time")->unit, "ns") == 0);

    /* What this machine cannot count has a reason in place of a value. */
    for (size_t index = 0; index < pmcount_counts_length(counts); index++) {
        const pmcount_count *count = pmcount_counts_at(counts, index);
        assert(count->has_value || *count->reason);
        if (count->has_value) printf("%s: %.0f %s\n", count->event, count->real, count->unit);
        else printf("%s: %s\n", count->event, count->reason);
    }

    count_a_fill(process, counts);
    puts(pmcount_counts_text(counts));
    assert(strstr(pmcount_counts_json(counts), "\"scope\": \"process\""));

    pmcount_counts_free(counts);
    pmcount_counters_close(process);
    pmcount_counters_close(thread);
    return 0;
}
