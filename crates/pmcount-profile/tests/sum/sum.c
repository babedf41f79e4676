// The program that the documentation's examples read a recording of. It has no C library, which keeps it small.
static inline __attribute__((always_inline)) int square(int value) {
    return value * value;
}

__attribute__((noipa)) int sum(int count) {
    int total = 0;
    for (int i = 0; i < count; i++)
        total += square(i);
    return total;
}

void _start(void) {
    __asm__ volatile("syscall" : : "a"(60), "D"(sum(1000) == 0));
}
