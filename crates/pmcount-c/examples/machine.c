/* The clock, the core's frequency, and what the whole machine is doing. */
#include <assert.h>
#include <pmcount.h>

int main(void) {
    pmcount_machine *machine = pmcount_machine_open(NULL);
    const pmcount_counts *counts;
    uint64_t start = pmcount_ticks_fenced();
    uint32_t cpu;
    double hz;

    while ((double)(pmcount_ticks() - start) < pmcount_ticks_per_second() / 20) {}
    assert(pmcount_nanoseconds(pmcount_ticks_fenced() - start) >= 49e6);

    /* Ticks come at a fixed rate, and cycles do not. */
    if (pmcount_core_hz(&hz) == PMCOUNT_OK) printf("This core runs at %.2f GHz.\n", hz / 1e9);

    counts = pmcount_machine_sample(machine);
    assert(pmcount_counts_get(counts, "busy"));
    puts(pmcount_counts_text(counts));
    for (size_t index = 0; (counts = pmcount_machine_cpu(machine, index, &cpu)); index++) {
        const pmcount_count *busy = pmcount_counts_get(counts, "busy");
        if (busy->has_value) printf("CPU %u: %.0f%% busy\n", (unsigned)cpu, 100 * busy->real);
    }
    return pmcount_machine_close(machine) != PMCOUNT_OK;
}
