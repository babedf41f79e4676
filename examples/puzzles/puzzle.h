// What the puzzles share: their arguments, memory and repeatable random numbers.
#define _DEFAULT_SOURCE
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

// Whether the first argument names the second, slower variant.
static inline int is_second(int argc, char **argv, const char *first, const char *second) {
    if (argc < 2 || (strcmp(argv[1], first) != 0 && strcmp(argv[1], second) != 0)) {
        fprintf(stderr, "usage: %s %s|%s [SIZE]\n", argv[0], first, second);
        exit(2);
    }
    return strcmp(argv[1], second) == 0;
}

// The argument at `position`, or `usual` if there is none.
static inline long number(int argc, char **argv, int position, long usual) {
    long value = position < argc ? atol(argv[position]) : usual;
    if (value < 1) {
        fprintf(stderr, "%s: '%s' is not a positive number\n", argv[0], argv[position]);
        exit(2);
    }
    return value;
}

static inline void *allocate(size_t size) {
    void *memory = calloc(size, 1);
    if (!memory) {
        perror("calloc");
        exit(1);
    }
    return memory;
}

static inline unsigned next_random(void) {
    static unsigned long long state = 1;
    state = state * 6364136223846793005ULL + 1442695040888963407ULL;
    return state >> 33;
}
