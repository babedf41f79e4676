#include "cases.h"
#include <dirent.h>
#include <sched.h>
#include <spawn.h>
#include <sys/auxv.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/stat.h>

CASE(helper_show) {
    for (char **argument = arguments; *argument; argument++) printf("[%s]", *argument);
    printf(" %s\n", getenv("GIVEN"));
    exit(5);
}

static char *shown[] = {"another name", "helper_show", "", "two words\n\xff", NULL};
static char *given[] = {"GIVEN=yes", "no equals sign", NULL};

CASE(fork_copies_memory) {
    static volatile int value = 1;
    pid_t child = fork();
    if (child == 0) _exit(++value);
    int status = status_of(child);
    printf("%d %d\n", status, value);
}

CASE(vfork_shares_memory) {
    static volatile int value = 1;
    pid_t child = vfork();
    if (child == 0) _exit(++value);
    int status = status_of(child);
    printf("%d %d\n", status, value);
    if ((child = vfork()) == 0) execve(arguments[0], shown, given), _exit(1);
    CHECK(status_of(child) == 5);
}

CASE(spawn_runs_or_reports) {
    pid_t child;
    for (int i = 0; i < 3; i++) CHECK(posix_spawn(&child, arguments[0], NULL, NULL, shown, given) == 0 && status_of(child) == 5);
    CHECK(posix_spawn(&child, "/no/such/program", NULL, NULL, shown, given) == ENOENT);
    CHECK(WEXITSTATUS(system("echo from a shell | cat; exit 4")) == 4);
}

CASE(exec_by_descriptor) { fexecve(open(arguments[0], O_RDONLY | O_CLOEXEC), shown, given), CHECK(0); }
CASE(exec_of_proc_self_exe) { execve("/proc/self/exe", shown, given), CHECK(0); }

static void write_file(const char *path, const char *text, int mode) {
    int file = open(path, O_WRONLY | O_CREAT | O_TRUNC, mode);
    CHECK(write(file, text, strlen(text)) == (ssize_t)strlen(text) && close(file) == 0);
}
CASE(exec_of_scripts) {
    write_file("inner", "#! /bin/sh  -e \necho \"$0\" \"$@\"; false; echo not reached\n", 0700);
    write_file("outer", "#!./inner one argument\n", 0700);
    execve("./outer", shown, given), CHECK(0);
}
CASE(a_failed_exec_returns) {
    write_file("text", "echo hello\n", 0700), write_file("private", "#!/bin/sh\n", 0600);
    write_file("orphan", "#!/no/such/shell\n", 0700), write_file("circular", "#!./circular\n", 0700);
    write_file("truncated", "\177ELF\2\1\1", 0700);
    const char *paths[] = {"text", "private", "orphan", "circular", "truncated", "missing", ".", "text/x", ""};
    for (int i = 0; i < 9; i++) execve(paths[i], shown, given), printf("%s: %d\n", paths[i], errno);
    CHECK(syscall(SYS_execve, 8, shown, given) == -1 && errno == EFAULT);
    char *huge[] = {memset(pages(64, PROT_READ | PROT_WRITE), 'x', 200000), NULL};
    CHECK(execve(arguments[0], huge, given) == -1 && errno == E2BIG);
}

CASE(helper_signals) {
    sigset_t mask;
    sigprocmask(SIG_BLOCK, NULL, &mask);
    for (int number = 1; number < 32; number++) {
        struct sigaction action;
        sigaction(number, NULL, &action);
        printf("%d:%d%d ", number, sigismember(&mask, number), (int)(long)action.sa_handler);
    }
}
CASE(exec_keeps_masks_and_ignored_signals) {
    sigset_t mask;
    sigemptyset(&mask), sigaddset(&mask, SIGUSR2), sigaddset(&mask, SIGSEGV), sigprocmask(SIG_BLOCK, &mask, NULL);
    signal(SIGINT, SIG_IGN), signal(SIGBUS, SIG_IGN), signal(SIGTERM, exit), raise(SIGUSR2);
    execl(arguments[0], arguments[0], "helper_signals", NULL);
}
CASE(signals_start_as_they_were_left) { helper_signals(); }

CASE(a_child_is_stopped_continued_and_killed) {
    int status;
    pid_t child = fork();
    if (child == 0) for (;;) {}
    CHECK(kill(child, SIGSTOP) == 0 && waitpid(child, &status, WUNTRACED) == child && WIFSTOPPED(status));
    CHECK(kill(child, SIGCONT) == 0 && kill(child, SIGTERM) == 0 && status_of(child) == -SIGTERM);
    CHECK(wait(NULL) == -1 && errno == ECHILD);
}

CASE(all_descriptors_are_closed) {
    printf("first free: %d\n", dup(1));
    for (int descriptor = 3; descriptor < 1100; descriptor++) close(descriptor);
    syscall(SYS_close_range, 3, ~0u, 0);
    CHECK(chdir("/") == 0 && clearenv() == 0);
    pid_t child = fork();
    if (child == 0) execve(arguments[0], shown, given), _exit(1);
    CHECK(status_of(child) == 5);
    close(0), close(1), close(2);
    execve(arguments[0], shown, given);
}

static void show_file(const char *path) {
    char text[4096];
    ssize_t length = read(open(path, O_RDONLY), text, sizeof text);
    CHECK(length > 0 && write(1, text, length) == length);
}
CASE(the_process_knows_itself) {
    char path[4096] = "", name[16];
    struct stat by_name, by_link;
    CHECK(readlink("/proc/self/exe", path, sizeof path) > 0 && prctl(PR_GET_NAME, name) == 0);
    printf("%s %s %s %s\n", path, name, (char *)getauxval(AT_EXECFN), (char *)getauxval(AT_PLATFORM));
    CHECK(readlink("/proc/self/exe", path, 3) == 3);
    CHECK(stat(arguments[0], &by_name) == 0 && fstat(open("/proc/self/exe", O_RDONLY), &by_link) == 0);
    CHECK(by_name.st_ino == by_link.st_ino);
    CHECK(stat("/proc/self/exe", &by_link) == 0 && by_name.st_ino == by_link.st_ino);
    show_file("/proc/self/comm"), show_file("/proc/self/cmdline");
}

// Enough work for the models to be given a thread.
static void work(void) {
    volatile char *memory = pages(256, PROT_READ);
    for (int i = 0; i < 1000000; i++) (void)memory[i * 4160L % (256 * 4096)];
}
CASE(a_busy_process_has_one_thread) {
    char line[256];
    work();
    for (FILE *status = fopen("/proc/self/status", "r"); fgets(line, sizeof line, status);)
        if (strncmp(line, "Threads:", 8) == 0) fputs(line, stdout);
    work();
    printf("%d\n", unshare(CLONE_THREAD));
}

CASE(the_first_thread_knows_its_stack) {
    pthread_attr_t attributes;
    char *low;
    size_t size;
    CHECK(pthread_getattr_np(pthread_self(), &attributes) == 0 && pthread_attr_getstack(&attributes, (void **)&low, &size) == 0);
    CHECK(low < (char *)&size && (char *)&size < low + size && size > 4 << 20);
}

CASE(the_heap_grows_and_shrinks) {
    char *start = sbrk(1 << 24);
    memset(start, 1, 1 << 24);
    CHECK(sbrk(-(1 << 24)) == start + (1 << 24) && sbrk(1 << 24) == start && start[1 << 23] == 0);
    char *moved = mremap(memset(pages(2, PROT_READ | PROT_WRITE), 3, 8192), 8192, 1 << 26, MREMAP_MAYMOVE);
    CHECK(moved != MAP_FAILED && moved[8191] == 3 && moved[8192] == 0);
}

CASE(locking_memory_takes_little) {
    struct rusage before, after;
    getrusage(RUSAGE_SELF, &before), mlockall(MCL_CURRENT), getrusage(RUSAGE_SELF, &after);
    CHECK(after.ru_maxrss - before.ru_maxrss < 100 << 10);
}

CASE(few_descriptors_are_enough) {
    CHECK(setrlimit(RLIMIT_NOFILE, &(struct rlimit){16, 16}) == 0);
    execve(arguments[0], shown, given), CHECK(0);
}

CASE(longjmp_unwinds) {
    static jmp_buf back;
    int value = setjmp(back);
    printf("%d\n", value);
    if (value < 3) longjmp(back, value + 1);
    _exit(42);
}
