// Prints what differs between machines and between runs.
#include "cases.h"
#include <cpuid.h>
#include <sched.h>
#include <sys/auxv.h>
#include <sys/random.h>

CASE(describe) {
    unsigned a, b, c, d;
    unsigned long seed, from_device;
    cpu_set_t cpus;
    for (unsigned leaf = 0; leaf <= 7; leaf++) {
        __cpuid_count(leaf, 0, a, b, c, d);
        printf("%x %x %x %x\n", a, b, c, d);
    }
    CHECK(sched_getaffinity(0, sizeof cpus, &cpus) == 0 && getrandom(&seed, sizeof seed, 0) == sizeof seed);
    CHECK(read(open("/dev/urandom", O_RDONLY), &from_device, sizeof from_device) == sizeof from_device);
    printf("%d and %ld cores, L1 of %ld\n", CPU_COUNT(&cpus), sysconf(_SC_NPROCESSORS_ONLN), sysconf(_SC_LEVEL1_DCACHE_SIZE));
    printf("seeds %lx %lx %lx\n", seed, from_device, *(unsigned long *)getauxval(AT_RANDOM));
    printf("stack %p, heap %p, mapping %p, code %p\n", (void *)&a, malloc(1), pages(1, PROT_READ), (void *)printf);
}
