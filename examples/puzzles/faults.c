// Writes to a scratch buffer again and again: to the same one, or to a new one each time.
//
//     faults reuse|fresh [ROUNDS]
#include "puzzle.h"

#include <sys/mman.h>

enum { SIZE = 1 << 20 };

static char *new_buffer(void) {
    char *buffer = mmap(NULL, SIZE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (buffer == MAP_FAILED) {
        perror("mmap");
        exit(1);
    }
    return buffer;
}

int main(int argc, char **argv) {
    int fresh = is_second(argc, argv, "reuse", "fresh");
    char *buffer = new_buffer();
    for (long round = number(argc, argv, 2, 300); round > 0; round--) {
        if (fresh) {
            munmap(buffer, SIZE);
            buffer = new_buffer();
        }
        memset(buffer, round, SIZE);
    }
    printf("%d\n", buffer[0]);
}
