// Corners of the kernel's interface. Each case prints what it got, for comparison with a native run.
#include "cases.h"
#include <elf.h>
#include <linux/filter.h>
#include <linux/futex.h>
#include <linux/sched.h>
#include <linux/seccomp.h>
#include <sys/prctl.h>
#include <sys/stat.h>

#define SHOW(call) (errno = 0, (call), printf("%s: %d\n", #call, errno))
#define RESTORER 0x04000000

static char *none[] = {"none", NULL};

struct kernel_action { void *handler; unsigned long flags; void *restorer; uint64_t mask; };

static void show_saved_stack(int number, siginfo_t *info, void *context) {
    static int depth;
    stack_t now;
    sigaltstack(NULL, &now);
    printf("saved %x, now %x\n", ((ucontext_t *)context)->uc_stack.ss_flags, now.ss_flags);
    if (depth++ % 2 == 0) raise(number);
}
CASE(a_frame_holds_the_alternate_stack_as_it_was_given) {
    handle(SIGUSR1, show_saved_stack, SA_ONSTACK | SA_NODEFER);
    unsigned flags[] = {0, SS_ONSTACK, SS_DISABLE, 1u << 31, 1u << 31 | SS_DISABLE};
    for (int i = 0; i < 5; i++) {
        CHECK(sigaltstack(&(stack_t){pages(16, PROT_READ | PROT_WRITE), flags[i], 65536}, NULL) == 0);
        raise(SIGUSR1);
    }
}

CASE(unknown_action_flags_are_cleared) {
    struct kernel_action action = {exit, 0x400 | SA_RESTART | RESTORER | 1ul << 40};
    CHECK(syscall(SYS_rt_sigaction, SIGUSR1, &action, NULL, 8) == 0);
    CHECK(syscall(SYS_rt_sigaction, SIGUSR1, NULL, &action, 8) == 0);
    printf("%lx\n", action.flags);
}

CASE(a_handler_needs_a_restorer) {
    CHECK(syscall(SYS_rt_sigaction, SIGUSR1, &(struct kernel_action){_exit}, NULL, 8) == 0);
    raise(SIGUSR1);
}

CASE(a_blocked_fault_is_waited_for) {
    sigset_t set;
    siginfo_t info;
    uint64_t pending = -1;
    sigemptyset(&set), sigaddset(&set, SIGBUS), sigprocmask(SIG_BLOCK, &set, NULL), raise(SIGBUS);
    SHOW(syscall(SYS_rt_sigpending, &pending, 2));
    SHOW(syscall(SYS_rt_sigpending, &pending, 9));
    printf("%lx %d\n", pending, sigtimedwait(&set, &info, &(struct timespec){5}));
    SHOW(sigtimedwait(&set, &info, &(struct timespec){0}));
}

static void answer_for_the_kernel(int number, siginfo_t *info, void *context) {
    greg_t *registers = ((ucontext_t *)context)->uc_mcontext.gregs;
    registers[REG_RAX] = (greg_t)info->si_call_addr == registers[REG_RIP] ? 7 : 8;
}
CASE(a_filter_traps_a_call_where_it_was_made) {
    struct sock_filter filter[] = {
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, 0), BPF_JUMP(BPF_JMP | BPF_JEQ, SYS_getppid, 0, 1),
        BPF_STMT(BPF_RET, SECCOMP_RET_TRAP), BPF_STMT(BPF_RET, SECCOMP_RET_ALLOW)};
    handle(SIGSYS, answer_for_the_kernel, 0);
    CHECK(prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) == 0);
    CHECK(prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &(struct sock_fprog){4, filter}) == 0 && getppid() == 7);
}

CASE(the_executable_is_found_by_any_path) {
    char path[4096] = "";
    int self = open("/proc/self", O_RDONLY), proc = open("/proc", O_PATH);
    struct stat by_name, found;
    CHECK(stat(arguments[0], &by_name) == 0);
    CHECK(readlinkat(self, "exe", path, sizeof path) > 0 && strcmp(path, arguments[0]) == 0);
    CHECK(fstat(openat(proc, "thread-self/./exe", O_RDONLY), &found) == 0 && found.st_ino == by_name.st_ino);
    CHECK(symlink("elsewhere", "exe") == 0 && readlink("exe", path, sizeof path) == 9);
    CHECK(fchdir(self) == 0 && stat("exe", &found) == 0 && found.st_ino == by_name.st_ino);
    SHOW(open("exe", O_RDONLY | O_NOFOLLOW)), SHOW(open("exe", O_WRONLY));
}

CASE(mappings_have_their_labels) {
    char line[512];
    int heaps = 0, stacks = 0, vdsos = 0;
    FILE *maps = fopen("/proc/self/maps", "r");
    while (fgets(line, sizeof line, maps))
        heaps |= !!strstr(line, "[heap]"), stacks += !!strstr(line, "[stack]"), vdsos += !!strstr(line, "[vdso]");
    printf("%d %d %d %d\n", heaps, stacks, vdsos, fcntl(fileno(maps), F_GETFD));
}

static void write_program(const char *path, const void *bytes, size_t length) {
    int file = creat(path, 0700);
    CHECK(write(file, bytes, length) == (ssize_t)length && close(file) == 0);
}
CASE(execveat_refuses) {
    write_program("script", "#!/bin/sh\n", 10);
    CHECK(symlink("/bin/false", "link") == 0);
    SHOW(syscall(SYS_execveat, AT_FDCWD, "link", none, NULL, 1));
    SHOW(syscall(SYS_execveat, AT_FDCWD, "link", none, NULL, AT_SYMLINK_NOFOLLOW));
    SHOW(syscall(SYS_execveat, AT_FDCWD, "link", none, NULL, 0x10000 /* AT_EXECVE_CHECK */));
    SHOW(syscall(SYS_execveat, 99, "link", none, NULL, 0));
    SHOW(syscall(SYS_execveat, open("script", O_RDONLY | O_CLOEXEC), "", none, NULL, AT_EMPTY_PATH));
}

CASE(exec_refuses_what_is_too_long) {
    char *text = memset(pages(31, PROT_READ | PROT_WRITE), '/', 30 * 4096), **many = pages(2000, PROT_READ | PROT_WRITE);
    // Over a hundred gigabytes, were they all copied.
    for (int i = 0; i < 1000000; i++) many[i] = text;
    SHOW(execve("/bin/false", many, NULL)), SHOW(execve("/bin/false", none, many)), SHOW(execve(text, none, NULL));
    memcpy(text, "#!", 2), memcpy(text + 246, "bin/false!", 10);
    write_program("cut", text, 300);
    SHOW(execve("cut", none, NULL));
}

CASE(a_name_keeps_its_bytes) {
    CHECK(symlink("/bin/cat", "caf\xe9 and a long tail") == 0);
    execl("caf\xe9 and a long tail", "cat", "/proc/self/comm", NULL);
}

CASE(a_bad_interpreter_is_refused) {
    struct { Elf64_Ehdr header; Elf64_Phdr segments[2]; char name[16]; } elf = {
        {ELFMAG "\2\1\1", ET_DYN, EM_X86_64, 1, .e_phoff = 64, .e_phentsize = 56, .e_phnum = 2},
        {{PT_INTERP, .p_offset = 176}, {PT_LOAD, PF_R, .p_filesz = 64, .p_memsz = 64}}, "/no/such\0x"};
    long sizes[] = {1, 8, 9, 10, 100, 5000, -1};
    for (int i = 0; i < 7; i++) {
        elf.segments[0].p_filesz = sizes[i];
        write_program("elf", &elf, sizeof elf), SHOW(execve("elf", none, NULL));
    }
}

CASE(clone3_refuses) {
    uint64_t longer[12] = {[11] = 1};
    struct clone_args bad[] = {
        {.exit_signal = 65}, {.stack = 4096}, {.stack_size = 4096}, {.flags = CLONE_PARENT, .exit_signal = SIGCHLD},
        {.flags = CLONE_VM | CLONE_SIGHAND | CLONE_THREAD | CLONE_NEWPID},
        {.flags = CLONE_VM | CLONE_SIGHAND | CLONE_CLEAR_SIGHAND}};
    if (syscall(SYS_clone3, NULL, 0) == -1 && errno == ENOSYS) return;
    for (int i = 0; i < 6; i++) SHOW(syscall(SYS_clone3, &bad[i], sizeof *bad));
    SHOW(syscall(SYS_clone3, longer, sizeof longer)), SHOW(syscall(SYS_clone3, longer, 5000));
}

static atomic_uint half_taken;
static void *die_while_locking(void *unused) {
    static struct robust_list_head head = {{&head.list}, 0, (void *)&half_taken};
    half_taken = gettid();
    syscall(SYS_set_robust_list, &head, sizeof head), syscall(SYS_exit, 0);
    return NULL;
}
CASE(the_first_fatal_signal_gives_the_status) {
    int ready[2];
    CHECK(pipe(ready) == 0);
    pid_t child = fork();
    if (child == 0) CHECK(write(ready[1], "", 1) == 1), spin(0);
    CHECK(read(ready[0], ready, 1) == 1 && kill(child, SIGTERM) == 0 && kill(child, SIGKILL) == 0);
    printf("%d\n", status_of(child));
}

CASE(a_pending_robust_lock_is_released) {
    pthread_t thread;
    pthread_create(&thread, NULL, die_while_locking, NULL), pthread_join(thread, NULL);
    CHECK(half_taken == FUTEX_OWNER_DIED);
}

CASE(protection_changes_up_to_a_hole) {
    unsigned char *code = pages(3, PROT_READ | PROT_WRITE);
    *code = 0xc3, munmap(code + 4096, 4096);
    SHOW(mprotect(code, 3 * 4096, PROT_READ | PROT_EXEC));
    ((void (*)(void))code)();
}

// Every vector, mask and x87 register is as it was after a call, with and without the upper halves in use.
static void nothing(int number, siginfo_t *info, void *context) {}
CASE(registers_survive_calls_and_signals) {
    static _Alignas(64) unsigned char before[16384], after[16384];
    int wide = __builtin_cpu_supports("avx512bw"), process = getpid();
    handle(SIGUSR1, nothing, 0);
    for (int round = 0; round < 8 && __builtin_cpu_supports("avx"); round++) {
        unsigned char values[2048];
        for (int i = 0; i < 2048; i++) values[i] = random();
        __asm__ volatile("test %[wide], %[wide]; jz 1f\n"
                         ".irp n,16,17,18,19,20,21,22,23,24,25,26,27,28,29,30,31; vmovdqu64 64*\\n(%[values]), %%zmm\\n; .endr\n"
                         ".irp n,0,1,2,3,4,5,6,7; kmovq 8*\\n(%[values]), %%k\\n; .endr\n"
                         "1: .irp n,0,1,2,3,4,5,6,7,8,9,10,11,12,13,14,15; vmovdqu 32*\\n(%[values]), %%ymm\\n; .endr\n"
                         "test $1, %[round]; jz 2f; vzeroupper\n"
                         "2: fldpi; ldmxcsr %[rounding]\n"
                         "mov $0xe7, %%eax; xor %%edx, %%edx; xsave %[before]; mov %[kill], %%eax; syscall\n"
                         "mov $0xe7, %%eax; xsave %[after]; fstp %%st(0); vzeroupper"
                         : [before] "=m"(before), [after] "=m"(after)
                         : [wide] "r"(wide), [values] "r"(values), [round] "r"(round), [kill] "i"(SYS_kill),
                           [rounding] "m"((int){0x1f80 | round / 2 << 13}), "D"(process), "S"(round & 2 ? SIGUSR1 : 0)
                         : "rax", "rcx", "rdx", "r11", "memory", "cc");
        // Left out: where the last x87 instruction was, and which parts the processor thinks are in use.
        CHECK(memcmp(before + 24, after + 24, 416 - 24) == 0 && memcmp(before + 576, after + 576, 4096) == 0);
        memset(before, 0, sizeof before), memset(after, 0, sizeof after);
    }
}
