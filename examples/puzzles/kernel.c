// Writes the same bytes to a scratch file, in large pieces or in small ones.
//
//     kernel large|small [BYTES]
#include "puzzle.h"

#include <unistd.h>

int main(int argc, char **argv) {
    long piece = is_second(argc, argv, "large", "small") ? 8 : 65536, size = number(argc, argv, 2, 2 << 20);
    char *bytes = allocate(piece);
    FILE *scratch = tmpfile();
    int file = scratch ? fileno(scratch) : -1;
    for (long done = 0; done < size; done += piece) {
        if (write(file, bytes, piece) != piece) {
            perror("write");
            return 1;
        }
    }
}
