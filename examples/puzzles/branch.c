// Sums the large values of an array, many times over. Sorting it first adds work, yet saves time. Why?
//
//     branch sorted|unsorted [LENGTH [PASSES]]
//
// Build without optimisation, which would remove the branch. Recent CPUs learn much of a short array by heart.
#include "puzzle.h"

static long long sum_large(const int *values, long length) {
    long long sum = 0;
    for (long i = 0; i < length; i++) {
        if (values[i] >= 128)
            sum += values[i];
    }
    return sum;
}

static void sort_bytes(int *values, long length) {
    long seen[256] = {0};
    for (long i = 0; i < length; i++)
        seen[values[i]]++;
    for (int value = 0; value < 256; value++)
        while (seen[value]-- > 0)
            *values++ = value;
}

int main(int argc, char **argv) {
    int unsorted = is_second(argc, argv, "sorted", "unsorted");
    long length = number(argc, argv, 2, 1 << 20), passes = number(argc, argv, 3, 100);
    int *values = allocate(length * sizeof *values);
    for (long i = 0; i < length; i++)
        values[i] = next_random() % 256;
    if (!unsorted)
        sort_bytes(values, length);
    long long sum = 0;
    for (long pass = 0; pass < passes; pass++)
        sum += sum_large(values, length);
    printf("%lld\n", sum);
}
