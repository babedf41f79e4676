// Counts a loop of known length with PAPI's presets.
#include "cases.h"
#include <papi.h>

static void __attribute__((noipa)) count(int set, long times, long long *values) {
    CHECK(PAPI_start(set) == PAPI_OK);
    spin(times);
    CHECK(PAPI_stop(set, values) == PAPI_OK);
}

CASE(presets) {
    int set = PAPI_NULL;
    long long shorter[3], longer[3];
    CHECK(PAPI_library_init(PAPI_VER_CURRENT) == PAPI_VER_CURRENT && PAPI_create_eventset(&set) == PAPI_OK);
    CHECK(PAPI_add_event(set, PAPI_TOT_INS) == PAPI_OK);
    CHECK(PAPI_add_event(set, PAPI_BR_INS) == PAPI_OK);
    CHECK(PAPI_add_event(set, PAPI_BR_MSP) == PAPI_OK);
    CHECK(PAPI_add_event(set, PAPI_TOT_CYC) != PAPI_OK);
    count(set, 1, shorter), count(set, 1000, shorter), count(set, 1001000, longer);
    printf("%lld more instructions, %lld more branches\n", longer[0] - shorter[0], longer[1] - shorter[1]);
    CHECK(longer[0] - shorter[0] == 2000000 && longer[1] - shorter[1] == 1000000 && longer[2] < 100);

    CHECK(PAPI_start(set) == PAPI_OK && PAPI_read(set, shorter) == PAPI_OK);
    for (int i = 0; i < 100000; i++) if (random() & 64) __asm__ volatile("nop");
    CHECK(PAPI_read(set, longer) == PAPI_OK);
    printf("%lld misses in 100000 tosses\n", longer[2] - shorter[2]);
    CHECK(longer[2] - shorter[2] > 48000 && longer[2] - shorter[2] < 60000);
}
