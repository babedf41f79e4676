#include "cases.h"
#include <linux/futex.h>
#include <sched.h>

static atomic_long total;
static __thread long own;
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;

static pthread_t start(void *(*body)(void *), long argument) {
    pthread_t thread;
    CHECK(pthread_create(&thread, NULL, body, (void *)argument) == 0);
    return thread;
}

static long finish(pthread_t thread) {
    void *result;
    CHECK(pthread_join(thread, &result) == 0);
    return (long)result;
}

static void *add(void *amount) {
    for (int i = 0; i < 2000; i++) {
        pthread_mutex_lock(&lock);
        total = total + (long)amount;
        pthread_mutex_unlock(&lock);
        own += (long)amount;
    }
    return (void *)own;
}
CASE(threads_share_memory_and_keep_their_own) {
    pthread_t threads[8];
    for (int i = 0; i < 8; i++) threads[i] = start(add, i);
    for (int i = 0; i < 8; i++) printf("%ld\n", finish(threads[i]));
    printf("%ld\n", total);
}

static void *echo(void *value) { return value; }
CASE(many_threads_come_and_go) {
    for (long i = 0; i < 300; i++) CHECK(finish(start(echo, i)) == i);
}

static void *forever(void *unused) {
    for (;;) total++;
    return NULL;
}
CASE(exit_ends_running_threads) {
    start(forever, 0);
    while (total < 1000) sched_yield();
    exit(3);
}

static void *outlive(void *main_thread) {
    finish((pthread_t)main_thread);
    puts("last");
    return NULL;
}
CASE(a_thread_outlives_the_first) {
    start(outlive, pthread_self());
    pthread_exit(NULL);
}

static void cleaned(void *unused) { puts("cleaned"); }
static void *sleep_on(void *unused) {
    pthread_cleanup_push(cleaned, NULL);
    for (;;) pause();
    pthread_cleanup_pop(0);
}
CASE(a_sleeping_thread_is_cancelled) {
    pthread_t thread = start(sleep_on, 0);
    usleep(5000);
    CHECK(pthread_cancel(thread) == 0 && finish(thread) == (long)PTHREAD_CANCELED);
}

static void mark(int number, siginfo_t *info, void *context) { own = 1; }
static void *wait_for_mark(void *unused) {
    while (!*(volatile long *)&own) {}
    return NULL;
}
CASE(a_signal_reaches_its_thread) {
    handle(SIGURG, mark, 0);
    for (int i = 0; i < 20; i++) {
        pthread_t thread = start(wait_for_mark, 0);
        CHECK(pthread_kill(thread, SIGURG) == 0 && finish(thread) == 0 && own == 0);
    }
}

CASE(setuid_signals_every_thread) {
    start(sleep_on, 0), start(forever, 0);
    CHECK(setuid(getuid()) == 0);
}

static void *die_holding(void *mutex) { return (void *)(long)pthread_mutex_lock(mutex); }
CASE(a_robust_mutex_survives_its_owner) {
    pthread_mutexattr_t robust;
    pthread_mutexattr_init(&robust), pthread_mutexattr_setrobust(&robust, PTHREAD_MUTEX_ROBUST);
    pthread_mutex_init(&lock, &robust);
    finish(start(die_holding, (long)&lock));
    CHECK(pthread_mutex_lock(&lock) == EOWNERDEAD);
}

static int raw_thread(void *unused) { return total = 5; }
CASE(a_raw_clone_is_a_thread) {
    static volatile pid_t id;
    int flags = CLONE_VM | CLONE_FS | CLONE_FILES | CLONE_SIGHAND | CLONE_THREAD | CLONE_SYSVSEM;
    char *stack = pages(16, PROT_READ | PROT_WRITE);
    CHECK(clone(raw_thread, stack + 65536, flags | CLONE_PARENT_SETTID | CLONE_CHILD_CLEARTID, NULL, &id, NULL, &id) > 0);
    for (pid_t seen; (seen = id);) syscall(SYS_futex, &id, FUTEX_WAIT, seen, NULL);
    CHECK(total == 5);
}

static void *fork_often(void *unused) {
    for (int i = 0; i < 10; i++) {
        pid_t child = fork();
        if (child == 0) _exit(finish(start(echo, i)));
        CHECK(status_of(child) == i);
    }
    return NULL;
}
CASE(threads_fork_at_once) {
    pthread_t other = start(fork_often, 0);
    fork_often(NULL);
    finish(other);
}

CASE(helper_greet) { puts("hello"); }
static void *replace(void *unused) { return execl(arguments[0], arguments[0], "helper_greet", NULL), NULL; }
CASE(a_thread_replaces_the_process) { start(forever, 0), finish(start(replace, 0)); }

static void *crash(void *address) { return *(void *volatile *)address; }
CASE(a_thread_crashes) { finish(start(crash, 8)); }

static ucontext_t caller, coroutine;
static void yield_thrice(void) {
    for (int i = 0; i < 3; i++) printf("%d\n", i), swapcontext(&coroutine, &caller);
}
CASE(coroutines_switch_stacks) {
    getcontext(&coroutine);
    coroutine.uc_stack = (stack_t){.ss_sp = pages(16, PROT_READ | PROT_WRITE), .ss_size = 65536};
    coroutine.uc_link = &caller;
    makecontext(&coroutine, yield_thrice, 0);
    for (int i = 0; i < 4; i++) swapcontext(&caller, &coroutine);
}
