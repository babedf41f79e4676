/* Every way to begin and end a region. */
#include <assert.h>
#include <pmcount.h>
#include <string.h>

static uint64_t calls_of(const char *name) {
    pmcount_report *report = pmcount_report_take();
    uint64_t calls = pmcount_report_find(report, name)->calls;
    pmcount_report_free(report);
    return calls;
}

static const char *parse(const char *query) {
    PMCOUNT_SCOPE("parse"); /* to the end of the scope, also through a return */
    if (strncmp(query, "select", 6) == 0) return "read";
    return "write";
}

int main(void) {
    const char *query = "select name from planets";
    static pmcount_site site = {"\"by hand\"", NULL};
    char made[16];

    PMCOUNT_BEGIN("load");
    PMCOUNT_END("load");

    /* A name is copied, so its buffer is free at once. */
    for (int level = 0; level < 4; level++) {
        snprintf(made, sizeof made, "level %d", level % 2);
        pmcount_begin(made);
        pmcount_end(made);
    }
    assert(calls_of("level 1") == 2);

    /* The first word, without a copy. */
    pmcount_begin_view(query, strcspn(query, " "));
    pmcount_end_view(query, strcspn(query, " "));
    assert(calls_of("select") == 1);

    /* The kind of query is known only once it has been parsed. */
    pmcount_begin_unnamed();
    pmcount_end_as(parse(query));
    assert(calls_of("read") == 1 && calls_of("parse") == 1);

    /* A job ends its region when it yields. It is one call in two stretches. */
    pmcount_begin("job");
    pmcount_end("job");
    pmcount_resume("job");
    pmcount_end("job");
    assert(calls_of("job") == 1);

    /* What the macros expand to, for bindings from other languages. */
    pmcount_begin_at(&site, "by hand");
    pmcount_end_at(&site, "by hand");
    pmcount_end_token(pmcount_begin_at(&site, "by hand"));
    assert(calls_of("by hand") == 2);

    pmcount_print_report(stdout);
    return pmcount_error() != PMCOUNT_OK;
}
