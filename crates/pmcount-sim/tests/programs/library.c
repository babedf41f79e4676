// A little of much of libc: formatting, parsing, sorting, strings, the heap and arithmetic.
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static int compare(const void *left, const void *right) { return strcmp(*(char **)left, *(char **)right); }

int main(void) {
    char *words[6], *large = calloc(1, 9000);
    for (int i = 0; i < 6; i++) snprintf(words[i] = malloc(32), 32, "%.3f", exp(i * 7 % 5) * sin(i));
    qsort(words, 6, sizeof *words, compare);
    for (int i = 0; i < 6; i++) strcat(large, words[i]);
    memmove(large + 4500, large, 4400);
    printf("%s %Lg\n", large + 4500, strtold(words[5], NULL));
}
