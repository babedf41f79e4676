// Counts the spaces in a text. One loop looks like the other, and takes far longer. Why?
//
//     work once|always [LENGTH]
#include "puzzle.h"

static long count_measuring_once(const char *text) {
    long spaces = 0;
    for (size_t i = 0, length = strlen(text); i < length; i++)
        spaces += text[i] == ' ';
    return spaces;
}

static long count_measuring_always(const char *text) {
    long spaces = 0;
    for (size_t i = 0; i < strlen(text); i++)
        spaces += text[i] == ' ';
    return spaces;
}

int main(int argc, char **argv) {
    int always = is_second(argc, argv, "once", "always");
    long length = number(argc, argv, 2, 16000), spaces = 0;
    char *text = allocate(length + 1);
    for (long i = 0; i < length; i++)
        text[i] = ' ' + next_random() % 8;
    for (int pass = 0; pass < 20; pass++)
        spaces += always ? count_measuring_always(text) : count_measuring_once(text);
    printf("%ld\n", spaces);
}
