/* Reading the totals of a running program: all of them, and those since the last look. */
#include <assert.h>
#include <pmcount.h>
#include <string.h>

static void frames(int number) {
    while (number-- > 0) {
        PMCOUNT_BEGIN("frame");
        PMCOUNT_BEGIN("draw");
        PMCOUNT_END("draw");
        PMCOUNT_END("frame");
    }
}

int main(void) {
    pmcount_report *earlier, *later, *between;

    frames(60);
    earlier = pmcount_report_take();
    frames(30);
    later = pmcount_report_take();
    between = pmcount_report_since(later, earlier);
    assert(pmcount_report_find(later, "draw")->calls == 90 && pmcount_report_find(between, "draw")->calls == 30);

    for (size_t index = 0; index < pmcount_report_length(between); index++) {
        const pmcount_region *region = pmcount_report_at(between, index);
        const pmcount_count *mean = pmcount_counts_get(region->per_call, "time");
        assert(region->depth == index && mean->has_value);
        printf("%*s%s: %.0f ns a call\n", 2 * (int)region->depth, "", region->name, mean->real);
    }
    assert(strstr(pmcount_report_text(between, PMCOUNT_CSV), "frame/draw"));

    pmcount_report_free(between);
    pmcount_report_free(later);
    pmcount_report_free(earlier);
    return 0;
}
