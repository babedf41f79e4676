// Each program is a list of cases, of which the first argument picks one. A case prints the same on every run.
#define _GNU_SOURCE
#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <setjmp.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <sys/time.h>
#include <sys/wait.h>
#include <ucontext.h>
#include <unistd.h>

#define CHECK(condition) \
    ((condition) ? (void)0 : (printf("line %d: %s failed, errno %d\n", __LINE__, #condition, errno), _exit(99)))

static char **arguments;
static struct { const char *name; void (*run)(void); } cases[64];
static int case_count;

#define CASE(title) \
    static void title(void); \
    __attribute__((constructor)) static void add_##title(void) { \
        cases[case_count].name = #title; \
        cases[case_count++].run = title; \
    } \
    static void title(void)

// Exactly two instructions, one of them a branch, each time round.
static inline void spin(long times) {
    __asm__ volatile("1: dec %0; jnz 1b" : "+r"(times) : : "cc");
}

static inline void handle(int number, void (*handler)(int, siginfo_t *, void *), int flags) {
    struct sigaction action = {.sa_sigaction = handler, .sa_flags = SA_SIGINFO | flags};
    CHECK(sigaction(number, &action, NULL) == 0);
}

static inline void every(long microseconds) {
    struct itimerval timer = {{0, microseconds}, {0, microseconds}};
    CHECK(setitimer(ITIMER_REAL, &timer, NULL) == 0);
}

static inline void *pages(int count, int protection) {
    void *start = mmap(NULL, count * 4096L, protection, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    CHECK(start != MAP_FAILED);
    return start;
}

static inline int status_of(pid_t child) {
    int status;
    CHECK(child > 0 && waitpid(child, &status, 0) == child);
    return WIFSIGNALED(status) ? -WTERMSIG(status) : WEXITSTATUS(status);
}

// With no argument, lists the cases. Those whose names start with `helper` are only for other cases to run.
int main(int count, char **values) {
    arguments = values;
    setvbuf(stdout, NULL, _IONBF, 0);
    for (int i = 0; i < case_count; i++) {
        if (count == 1 && strncmp(cases[i].name, "helper", 6) != 0) puts(cases[i].name);
        if (count > 1 && strcmp(cases[i].name, values[1]) == 0) return cases[i].run(), 0;
    }
    CHECK(count == 1);
}
