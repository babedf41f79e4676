// Follows a ring of nodes that fits in the cache, whether they are packed together or each lies on its own page.
//
//     tlb packed|spread [STEPS]
#include "puzzle.h"

// The extra line in a spread step puts the nodes in all sets of the cache.
enum { NODES = 8192, LINE = 64, SPREAD = 4 * 4096 + LINE };

static void **follow(void **node, long steps) {
    for (long i = 0; i < steps; i++)
        node = *node;
    return node;
}

int main(int argc, char **argv) {
    long step = is_second(argc, argv, "packed", "spread") ? SPREAD : LINE;
    char *memory = allocate(NODES * SPREAD);
    // Both variants take the same page faults.
    for (long i = 0; i < NODES; i++)
        memory[i * SPREAD] = 1;
    // This visits every node, in an order that no prefetcher guesses.
    for (long i = 0; i < NODES; i++)
        *(void **)(memory + i * step) = memory + (i * 1237 + 1) % NODES * step;
    printf("%ld\n", ((char *)follow((void **)memory, number(argc, argv, 2, 10000000)) - memory) / step);
}
