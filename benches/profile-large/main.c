// Calls the steps of all units for argv[1] seconds of CPU time.
#include <stdlib.h>
#include <time.h>

typedef unsigned long (*Step)(unsigned long seed, int depth);
extern const Step __start_steps[], __stop_steps[];

int main(int argc, char **argv) {
    double seconds = argc > 1 ? atof(argv[1]) : 1;
    for (unsigned long seed = 0; clock() < seconds * CLOCKS_PER_SEC; seed++)
        __start_steps[seed % (__stop_steps - __start_steps)](seed, 60);
}
