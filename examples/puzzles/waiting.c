// Does some jobs, one straight after the other or with a polite pause between them.
//
//     waiting eager|polite [JOBS]
#include "puzzle.h"

#include <unistd.h>

static unsigned job(void) {
    unsigned sum = 0;
    for (int i = 0; i < 100000; i++)
        sum += next_random();
    return sum;
}

int main(int argc, char **argv) {
    int polite = is_second(argc, argv, "eager", "polite");
    unsigned sum = 0;
    for (long jobs = number(argc, argv, 2, 50); jobs > 0; jobs--) {
        sum += job();
        if (polite)
            usleep(2000);
    }
    printf("%u\n", sum);
}
