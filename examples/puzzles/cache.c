// Adds up the same number of entries from one table, taken from near each other or from all over it.
//
//     cache near|far [LOOKUPS]
#include "puzzle.h"

enum { ENTRIES = 1 << 24, NEARBY = 1 << 10 };

static unsigned look_up(const unsigned *table, unsigned mask, long lookups) {
    unsigned sum = 0, index = 1;
    for (long i = 0; i < lookups; i++) {
        index = index * 1664525 + 1013904223 + sum;
        sum += table[index >> 8 & mask];
    }
    return sum;
}

int main(int argc, char **argv) {
    int far = is_second(argc, argv, "near", "far");
    unsigned *table = allocate(ENTRIES * sizeof *table);
    memset(table, 2, ENTRIES * sizeof *table);
    printf("%u\n", look_up(table, (far ? ENTRIES : NEARBY) - 1, number(argc, argv, 2, 2000000)));
}
