/* Under `pmcount simulate`, with PMCOUNT_EVENTS=instructions. */
#include "check.h"

#define THOUSAND() __asm__ volatile(".rept 1000\nnop\n.endr")
/* Callers differ by a few instructions in how they pass arguments. */
#define NEAR(value, expected, slack) ((value) + (slack) >= (expected) && (value) <= (expected) + (slack))

static void nest(int calls) {
    char made[] = "made";
    for (int call = 0; call < calls; call++) {
        PMCOUNT_BEGIN("outer");
        PMCOUNT_BEGIN("literal");
        THOUSAND();
        PMCOUNT_END("literal");
        PMCOUNT_BEGIN(made);
        THOUSAND();
        PMCOUNT_END(made);
        {
            PMCOUNT_SCOPE("scope");
            THOUSAND();
        }
        PMCOUNT_END("outer");

        PMCOUNT_BEGIN("server");
        pmcount_begin_unnamed();
        THOUSAND();
        pmcount_end_as("query");
        pmcount_resume("job");
        THOUSAND();
        pmcount_end("job");
        PMCOUNT_END("server");
    }
}

int main(void) {
    uint64_t instructions = 0;
    pmcount_counters *counters = pmcount_counters_open("instructions");
    pmcount_counts *counts = pmcount_counts_new();
    pmcount_counters_begin(counters);
    THOUSAND();
    pmcount_counters_end(counters, counts);
    CHECK(pmcount_counts_value(counts, "instructions", &instructions) == PMCOUNT_OK && NEAR(instructions, 1000, 8));
    nest(100);
    pmcount_print_report(stdout);
    CHECK(NEAR(total("literal", "instructions"), 100000, SLACK * 100) && NEAR(total("made", "instructions"), 100000, SLACK * 100));
    CHECK(NEAR(total("scope", "instructions"), 100000, SLACK * 100) && NEAR(total("outer", "instructions"), 300000, SLACK * 700));
    CHECK(NEAR(total("query", "instructions"), 100000, SLACK * 100) && NEAR(total("job", "instructions"), 100000, SLACK * 100));
    CHECK(NEAR(total("server", "instructions"), 200000, SLACK * 500));
    return 0;
}
