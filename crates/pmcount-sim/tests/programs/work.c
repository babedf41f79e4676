// Every case runs a loop of `2 * arguments[2]` instructions once, and all else the same whatever that is.
#include "cases.h"
#include <spawn.h>

static void *work(void *unused) { return spin(atol(arguments[2])), NULL; }
static void work_on_signal(int number, siginfo_t *info, void *context) { work(NULL); }
static char **helper_arguments(void) { return arguments[1] = "plainly", arguments; }

CASE(plainly) { work(NULL); }
CASE(before_exit) { work(NULL), _exit(1); }
CASE(before_a_crash) { work(NULL), *(volatile int *)8 = 1; }
CASE(before_a_kill) { work(NULL), raise(SIGKILL); }
CASE(before_exec) { work(NULL), execl(arguments[0], arguments[0], NULL); }
CASE(after_exec) { execv(arguments[0], helper_arguments()); }
CASE(in_a_handler) { handle(SIGUSR1, work_on_signal, 0), raise(SIGUSR1); }

CASE(before_a_fork) {
    work(NULL);
    pid_t child = fork();
    if (child) status_of(child);
}

CASE(in_a_forked_child) {
    pid_t child = fork();
    child ? (void)status_of(child) : (void)work(NULL);
}

CASE(in_a_vforked_child) {
    pid_t child = vfork();
    if (child == 0) work(NULL), _exit(0);
    status_of(child);
}

CASE(in_a_spawned_child) {
    pid_t child;
    CHECK(posix_spawn(&child, arguments[0], NULL, NULL, helper_arguments(), environ) == 0);
    status_of(child);
}

static int channel[2];
static void *work_and_stay(void *unused) {
    work(NULL);
    // One call both ends the process's wait and blocks this thread, so that no race changes the count.
    CHECK(write(channel[1], pages(256, PROT_READ), 1 << 20) < 0);
    return NULL;
}
CASE(in_a_thread_that_never_ends) {
    pthread_t thread;
    char byte;
    CHECK(pipe(channel) == 0 && pthread_create(&thread, NULL, work_and_stay, NULL) == 0 && read(channel[0], &byte, 1) == 1);
}
