// Fills a square matrix with random numbers. By columns takes the same instructions as by rows, and longer. Why?
//
//     stride rows|columns [SIDE]
//
// The matrix takes 4 * SIDE * SIDE bytes: 1 GiB at a side of 16384.
#include "puzzle.h"

static void fill(int *matrix, long side, long outer_step, long inner_step) {
    unsigned random = 1;
    for (long outer = 0; outer < side; outer++) {
        for (long inner = 0; inner < side; inner++) {
            random = random * 1664525 + 1013904223;
            matrix[outer * outer_step + inner * inner_step] = random >> 8;
        }
    }
}

int main(int argc, char **argv) {
    int by_columns = is_second(argc, argv, "rows", "columns");
    long side = number(argc, argv, 2, 8192);
    int *matrix = allocate(side * side * sizeof *matrix);
    fill(matrix, side, by_columns ? 1 : side, by_columns ? side : 1);
    printf("%d\n", matrix[next_random() % side * (side + 1)]);
}
