// Fills a heap of 4 GiB with a linked list, and then reads and writes all over it, as often as its argument says.
#include <stdio.h>
#include <stdlib.h>

struct node {
    struct node *next;
    unsigned long values[126];
};

enum { NODES = 4 << 20 };

int main(int count, char **arguments) {
    struct node **nodes = malloc(NODES * sizeof *nodes), *list = NULL;
    if (count != 2 || !nodes) return 1;
    for (long i = 0; i < NODES; i++) {
        if (!(nodes[i] = calloc(1, sizeof *list))) return 1;
        nodes[i]->next = list;
        list = nodes[i];
    }
    unsigned long random = 1, sum = 0;
    for (long left = atol(arguments[1]); left > 0; left--) {
        random = random * 6364136223846793005 + 1442695040888963407;
        sum += nodes[random >> 42]->values[(random >> 20) % 126] += left;
    }
    for (; list; list = list->next) sum += list->values[0];
    printf("%lu\n", sum);
}
