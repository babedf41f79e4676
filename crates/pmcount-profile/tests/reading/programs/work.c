// Spends time in two functions, an inlined one, libc, a forked child's signal handler and a library that it loads.
#include <dlfcn.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

static volatile unsigned long sink;

static inline __attribute__((always_inline)) void folded_in(long count) {
    for (long i = 0; i < count; i++) sink = sink * 3 + i; // inlined line
}

__attribute__((noinline)) void heavy(long count) {
    folded_in(count);
}

static __attribute__((noinline)) void light(long count) {
    for (long i = 0; i < count; i++) sink += random(); // library line
}

// Runs `work` for `milliseconds` of CPU time.
__attribute__((noinline)) void repeat(void (*work)(long), long milliseconds) {
    for (clock_t end = clock() + milliseconds * (CLOCKS_PER_SEC / 1000); clock() < end;) work(100000);
}

static void on_signal(int number) {
    repeat(light, 30);
    _exit(number - SIGUSR1);
}

int main(int argc, char **argv) {
    if (fork() == 0) {
        signal(SIGUSR1, on_signal);
        raise(SIGUSR1);
    }
    repeat(heavy, 60);
    if (argc > 1) repeat((void (*)(long))dlsym(dlopen(argv[1], RTLD_NOW), "_ZN6plugin4spinEl"), 20);
    wait(NULL);
    return 0;
}
