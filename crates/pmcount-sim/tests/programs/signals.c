#include "cases.h"
#include <poll.h>
#include <sys/signalfd.h>

#define HANDLER(name) static void name(int number, siginfo_t *info, void *context)
#define REGISTERS (((ucontext_t *)context)->uc_mcontext.gregs)

static volatile sig_atomic_t seen;
static sigjmp_buf escape;
static int channel[2];

HANDLER(count) { seen++; }
HANDLER(leave) { siglongjmp(escape, number); }

extern char fault_at[], fault_after[];
HANDLER(skip_fault) {
    printf("%d at %p, pc %d, r10 %llx, r11 %llx, carry %lld\n", number, info->si_addr,
           REGISTERS[REG_RIP] == (greg_t)fault_at, REGISTERS[REG_R10], REGISTERS[REG_R11], REGISTERS[REG_EFL] & 1);
    REGISTERS[REG_RIP] = (greg_t)fault_after;
    REGISTERS[REG_R11] = 77;
}
CASE(a_fault_shows_and_takes_the_registers) {
    long result;
    handle(SIGSEGV, skip_fault, 0);
    __asm__ volatile("mov $0x10, %%r10; mov $0x11, %%r11; stc; fault_at: mov 8(%%r10), %%r11; fault_after: mov %%r11, %0"
                     : "=r"(result) : : "r10", "r11", "cc");
    printf("%ld\n", result);
}

HANDLER(unprotect) {
    seen++;
    mprotect((void *)((uintptr_t)info->si_addr & -4096L), 4096, PROT_READ | PROT_WRITE);
}
CASE(a_faulting_instruction_is_tried_again) {
    char *memory = pages(16, PROT_NONE), *to = memory + 4096;
    long length = 15 * 4096;
    handle(SIGSEGV, unprotect, 0);
    *(volatile char *)memory = 1;
    __asm__ volatile("rep stosb" : "+D"(to), "+c"(length) : "a"(7) : "memory");
    printf("%d faults, %d %d\n", seen, memory[0], memory[16 * 4096 - 1]);
}

HANDLER(describe) {
    int at_pc = info->si_addr == (void *)REGISTERS[REG_RIP];
    printf("signal %d, code %d, at pc %d, trap %lld\n", number, info->si_code, at_pc, REGISTERS[REG_TRAPNO]);
    siglongjmp(escape, 1);
}
CASE(every_kind_of_fault) {
    int numbers[] = {SIGSEGV, SIGILL, SIGFPE, SIGTRAP, SIGBUS};
    for (int i = 0; i < 5; i++) handle(numbers[i], describe, 0);
    void (*volatile nowhere)(void) = NULL, (*volatile data)(void) = pages(1, PROT_READ | PROT_WRITE);
    volatile char *empty = mmap(NULL, 4096, PROT_READ, MAP_SHARED, memfd_create("empty", 0), 0);
    if (!sigsetjmp(escape, 1)) __asm__ volatile("ud2");
    if (!sigsetjmp(escape, 1)) __asm__ volatile(".byte 0x06");
    if (!sigsetjmp(escape, 1)) __asm__ volatile("int3");
    if (!sigsetjmp(escape, 1)) __asm__ volatile("hlt");
    if (!sigsetjmp(escape, 1)) __asm__ volatile("xor %%ecx, %%ecx; div %%ecx" : : : "rax", "rcx", "rdx");
    if (!sigsetjmp(escape, 1)) __asm__ volatile("call *8");
    if (!sigsetjmp(escape, 1)) nowhere();
    if (!sigsetjmp(escape, 1)) data();
    if (!sigsetjmp(escape, 1)) (void)*empty;
}

static int recurse(volatile int *above) {
    volatile int here[64] = {*above + 1};
    return *above < 0 ? 0 : recurse(here) + here[1];
}
static void *overflow(void *unused) {
    stack_t stack = {.ss_sp = pages(16, PROT_READ | PROT_WRITE), .ss_size = 16 * 4096}, current;
    CHECK(sigaltstack(NULL, &current) == 0 && current.ss_flags == SS_DISABLE && sigaltstack(&stack, NULL) == 0);
    handle(SIGSEGV, leave, SA_ONSTACK);
    if (!sigsetjmp(escape, 1)) recurse(&(int){0});
    CHECK(sigaltstack(NULL, &current) == 0 && current.ss_sp == stack.ss_sp && current.ss_flags == 0);
    return NULL;
}
CASE(a_stack_overflow_is_caught_on_the_alternate_stack) {
    pthread_t thread;
    overflow(NULL);
    CHECK(pthread_create(&thread, NULL, overflow, NULL) == 0 && pthread_join(thread, NULL) == 0);
}

HANDLER(clobber) {
    seen++;
    __asm__ volatile("pcmpeqd %%xmm1, %%xmm1; mov $-1, %%r10; mov $-1, %%r11" : : : "xmm1", "r10", "r11");
}
static long __attribute__((noinline)) twice(long value) { return 2 * value; }
CASE(timers_leave_registers_flags_and_the_red_zone_alone) {
    long (*volatile indirect)(long) = twice;
    handle(SIGALRM, clobber, 0);
    every(200);
    for (long round = 1; seen < 200; round++) {
        long sum, vector;
        __asm__ volatile("mov %2, -120(%%rsp); movq %2, %%xmm1; xor %%r10d, %%r10d; mov $1000, %%r11d\n"
                         "1: stc; jmp 2f; 2: adc $0, %%r10; dec %%r11; jnz 1b\n"
                         "add -120(%%rsp), %%r10; mov %%r10, %0; movq %%xmm1, %1"
                         : "=r"(sum), "=r"(vector) : "r"(round) : "r10", "r11", "xmm1", "cc");
        CHECK(sum == round + 1000 && vector == round && indirect(round) == 2 * round);
    }
}

CASE(endless_loops_are_interrupted) {
    handle(SIGALRM, leave, 0);
    if (!sigsetjmp(escape, 1)) { ualarm(5000, 0); for (;;) {} }
    if (!sigsetjmp(escape, 1)) { ualarm(5000, 0); __asm__ volatile("lea 1f(%%rip), %%rax; 1: jmp *%%rax" : : : "rax"); }
}

HANDLER(feed) { if (++seen == 3) CHECK(write(channel[1], "x", 1) == 1); }
CASE(calls_are_restarted_only_on_request) {
    char byte;
    CHECK(pipe(channel) == 0);
    handle(SIGALRM, feed, SA_RESTART);
    every(2000);
    CHECK(read(channel[0], &byte, 1) == 1 && seen >= 3);
    CHECK(poll(NULL, 0, -1) == -1 && errno == EINTR);
    handle(SIGALRM, count, 0);
    CHECK(read(channel[0], &byte, 1) == -1 && errno == EINTR);
}

HANDLER(feed_always) { CHECK(write(channel[1], "x", 1) == 1); }
CASE(a_signal_just_before_a_blocking_call_is_not_lost) {
    char byte;
    CHECK(pipe(channel) == 0);
    handle(SIGALRM, feed_always, SA_RESTART);
    for (int round = 0; round < 2000; round++) {
        ualarm(1 + round % 20, 0);
        spin(1 + round * 37 % 40000);
        CHECK(read(channel[0], &byte, 1) == 1);
    }
}

HANDLER(tell) {
    sigset_t mask;
    sigprocmask(SIG_BLOCK, NULL, &mask);
    printf("%d with %d, blocked %d %d\n", number, info->si_value.sival_int, sigismember(&mask, number),
           sigismember(&mask, SIGHUP));
}
CASE(masks_queues_and_waits) {
    sigset_t all, none, pending;
    sigfillset(&all), sigemptyset(&none);
    handle(SIGRTMIN, tell, 0), handle(SIGUSR1, tell, SA_NODEFER | SA_RESETHAND), handle(SIGSEGV, tell, 0);
    sigprocmask(SIG_SETMASK, &all, NULL);
    for (int i = 0; i < 3; i++) sigqueue(getpid(), SIGRTMIN, (union sigval){.sival_int = i});
    CHECK(sigpending(&pending) == 0 && sigismember(&pending, SIGRTMIN));
    sigprocmask(SIG_SETMASK, &none, NULL);
    sigprocmask(SIG_SETMASK, &all, NULL);
    raise(SIGUSR1);
    CHECK(sigsuspend(&none) == -1 && errno == EINTR);
    CHECK(sigprocmask(SIG_BLOCK, NULL, &pending) == 0 && sigismember(&pending, SIGSEGV) && sigismember(&pending, SIGHUP));
    CHECK(signal(SIGUSR1, SIG_IGN) == SIG_DFL);
    raise(SIGSEGV);
    CHECK(ppoll(NULL, 0, NULL, &none) == -1 && errno == EINTR);
    raise(SIGUSR2);
    CHECK(sigwaitinfo(&all, NULL) == SIGUSR2);
    struct signalfd_siginfo info;
    raise(SIGTERM);
    CHECK(read(signalfd(-1, &all, 0), &info, sizeof info) == sizeof info && info.ssi_signo == SIGTERM);
}

HANDLER(nest) {
    printf("in %d\n", ++seen);
    if (seen < 4) raise(number);
    printf("out\n");
}
CASE(handlers_nest) {
    handle(SIGUSR1, nest, SA_NODEFER);
    raise(SIGUSR1);
    seen = 0;
    handle(SIGUSR1, nest, 0);
    raise(SIGUSR1);
}

CASE(bad_arguments_are_refused) {
    CHECK(syscall(SYS_rt_sigaction, SIGUSR1, 8, 0, 8) == -1 && errno == EFAULT);
    CHECK(syscall(SYS_rt_sigprocmask, SIG_BLOCK, 8, 0, 8) == -1 && errno == EFAULT);
    CHECK(syscall(SYS_rt_sigaction, 65, 0, 0, 8) == -1 && errno == EINVAL);
    CHECK(signal(SIGKILL, SIG_IGN) == SIG_ERR && errno == EINVAL);
    CHECK(sigaltstack(&(stack_t){.ss_sp = channel, .ss_size = 8}, NULL) == -1 && errno == ENOMEM);
}

CASE(a_crash_ends_the_process) { *(volatile int *)8 = 1; }
CASE(an_abort_ends_the_process) { abort(); }
CASE(an_overflow_ends_the_process) { handle(SIGSEGV, count, 0), recurse(&(int){0}); }
CASE(a_timer_ends_the_process) { ualarm(2000, 0); for (;;) {} }
CASE(a_kill_ends_the_process) { raise(SIGKILL); }
CASE(a_broken_pipe_ends_the_process) {
    CHECK(pipe(channel) == 0 && close(channel[0]) == 0);
    CHECK(write(channel[1], "x", 1) == 12345);
}
