/* Threads, fork, signals and exit. */
#define _GNU_SOURCE
#include "check.h"
#include <pthread.h>
#include <setjmp.h>
#include <signal.h>
#include <sys/time.h>
#include <sys/wait.h>
#include <unistd.h>

static void on_a_thread(void *(*work)(void *), void *argument) {
    pthread_t thread;
    CHECK(pthread_create(&thread, NULL, work, argument) == 0 && pthread_join(thread, NULL) == 0);
}

static void *misuse(void *counters) {
    CHECK(pmcount_end("main") == PMCOUNT_ERROR_UNMATCHED && pmcount_counters_begin(counters) == PMCOUNT_ERROR_THREAD);
    CHECK(pmcount_counters_close(counters) == PMCOUNT_ERROR_THREAD);
    PMCOUNT_BEGIN("left open");
    return NULL;
}

static void *open_counters(void *out) {
    *(pmcount_counters **)out = pmcount_counters_open("time");
    return NULL;
}

static void *use_orphan(void *counters) {
    CHECK(pmcount_counters_begin(counters) == PMCOUNT_ERROR_THREAD);
    return NULL;
}

static void threads(void) {
    pmcount_counters *counters = pmcount_counters_open("time"), *orphan;
    PMCOUNT_BEGIN("main");
    on_a_thread(misuse, counters);
    PMCOUNT_END("main");
    on_a_thread(open_counters, &orphan);
    on_a_thread(use_orphan, orphan);
    CHECK(pmcount_error() == PMCOUNT_OK && pmcount_counters_close(counters) == PMCOUNT_OK);
    CHECK(shape_is("main:1 left open:0!"));
}

static pthread_key_t key;

static void last_words(void *unused) {
    (void)unused;
    PMCOUNT_SCOPE("destructor");
}

static void *with_destructor(void *value) {
    PMCOUNT_SCOPE("worker");
    pthread_setspecific(key, value);
    return NULL;
}

static void after_main(void) {
    PMCOUNT_BEGIN("exit");
    PMCOUNT_END("exit");
    if (pmcount_error() != PMCOUNT_OK || !shape_is("main:1 exit:1 worker:1")) _exit(1);
}

static void endings(void) {
    PMCOUNT_SCOPE("main");
    pthread_key_create(&key, last_words);
    on_a_thread(with_destructor, &key);
    atexit(after_main);
}

static void forks(void) {
    uint64_t faults = 0;
    int status;
    pmcount_counters *counters = pmcount_counters_open("page-faults");
    pmcount_counts *counts = pmcount_counts_new();
    pmcount_log *calls = pmcount_log_start(10);
    pmcount_begin("earlier"), pmcount_end("earlier");
    PMCOUNT_BEGIN("parent");
    pmcount_counters_begin(counters);
    if (fork() == 0) {
        PMCOUNT_BEGIN("child");
        PMCOUNT_END("child");
        PMCOUNT_END("parent");
        CHECK(pmcount_error() == PMCOUNT_OK && shape_is("child:1") && !pmcount_log_next(calls));
        CHECK(pmcount_counters_end(counters, counts) == PMCOUNT_OK);
        CHECK(pmcount_counts_value(counts, "page-faults", &faults) == PMCOUNT_ERROR_ABSENT || faults < 100000);
        CHECK(pmcount_counters_close(counters) == PMCOUNT_OK && pmcount_log_start(10));
        pmcount_log_stop(calls);
        exit(0);
    }
    CHECK(wait(&status) > 0 && status == 0);
    PMCOUNT_END("parent");
    CHECK(pmcount_counters_end(counters, counts) == PMCOUNT_OK);
    CHECK(pmcount_counts_value(counts, "page-faults", &faults) == PMCOUNT_OK && faults > 0);
    CHECK(shape_is("earlier:1 parent:1") && !strcmp(pmcount_log_next(calls)->name, "earlier"));
}

static volatile sig_atomic_t handled;

static void handle(int number) {
    (void)number;
    PMCOUNT_SCOPE("handler");
    handled++;
}

static void signals(void) {
    uint64_t calls = 1;
    struct itimerval often = {{0, 200}, {0, 200}}, never = {{0, 0}, {0, 0}};
    handle(0);
    PMCOUNT_BEGIN("loop");
    handle(0);
    PMCOUNT_END("loop");
    signal(SIGALRM, handle);
    setitimer(ITIMER_REAL, &often, NULL);
    for (; handled < 300; calls++) {
        PMCOUNT_BEGIN("loop");
        PMCOUNT_END("loop");
    }
    setitimer(ITIMER_REAL, &never, NULL);
    pmcount_report *report = pmcount_report_take();
    CHECK(pmcount_error() == PMCOUNT_OK && pmcount_report_find(report, "loop")->calls == calls);
}

static jmp_buf protected_call;

static void interpret(int depth) {
    PMCOUNT_SCOPE("interpret");
    if (depth == 2) longjmp(protected_call, 1);
    if (depth == 0) {
        if (setjmp(protected_call)) return;
    }
    interpret(depth + 1);
}

static void jumps(void) {
    interpret(0);
    pmcount_begin("after"), pmcount_end("after");
    CHECK(pmcount_error() == PMCOUNT_ERROR_CROSSED && shape_is("interpret:3 after:1"));
}

int main(int argc, char **argv) {
    CASE(threads);
    CASE(endings);
    CASE(forks);
    CASE(signals);
    CASE(jumps);
    return 2;
}
