/* What the test programs share. Each takes the name of one case. */
#include <pmcount.h>
#include <stdlib.h>
#include <string.h>

#define CHECK(condition)                                                                                  \
    do {                                                                                                  \
        if (!(condition)) {                                                                               \
            fprintf(stderr, "%s:%d: %s (%s)\n", __FILE__, __LINE__, #condition, pmcount_error_message()); \
            pmcount_print_report(stderr);                                                                 \
            exit(1);                                                                                      \
        }                                                                                                 \
    } while (0)

#define CASE(name) \
    if (argc == 2 && strcmp(argv[1], #name) == 0) return name(), 0

/* The whole tree, as "outer:1 .inner:2". A "!" follows a region with unfinished calls. */
static inline int shape_is(const char *expected) {
    char shape[1000] = "";
    pmcount_report *report = pmcount_report_take();
    for (size_t index = 0; index < pmcount_report_length(report); index++) {
        const pmcount_region *region = pmcount_report_at(report, index);
        size_t used = strlen(shape);
        snprintf(shape + used, sizeof shape - used, "%s%s", index ? " " : "", region->name);
        for (const pmcount_region *above = region->parent; above; above = above->parent) {
            char *name = shape + used + (index ? 1 : 0);
            memmove(name + 1, name, strlen(name) + 1);
            *name = '.';
        }
        used = strlen(shape);
        snprintf(shape + used, sizeof shape - used, ":%u%s", (unsigned)region->calls, region->unfinished_calls ? "!" : "");
    }
    pmcount_report_free(report);
    if (strcmp(shape, expected) != 0) fprintf(stderr, "the tree is %s\n", shape);
    return strcmp(shape, expected) == 0;
}

static inline uint64_t total(const char *name, const char *event) {
    uint64_t value = 0;
    pmcount_report *report = pmcount_report_take();
    const pmcount_region *region = pmcount_report_find(report, name);
    CHECK(region && pmcount_counts_value(region->counts, event, &value) == PMCOUNT_OK);
    pmcount_report_free(report);
    return value;
}
