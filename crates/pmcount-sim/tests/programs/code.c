// Code that is made, changed and taken away while the program runs.
#include "cases.h"

#define ALL_ACCESS (PROT_READ | PROT_WRITE | PROT_EXEC)

// mov $value, %eax; ret
static void emit(unsigned char *at, int value) {
    at[0] = 0xb8, memcpy(at + 1, &value, 4), at[5] = 0xc3;
}

static int run(void *code) {
    __asm__ volatile("" : : : "memory");
    return ((int (*)(void))code)();
}

CASE(writable_code_is_rewritten) {
    unsigned char *code = pages(2, ALL_ACCESS);
    for (int i = 0; i < 300; i++) {
        emit(code, i), emit(code + 4093, -i);
        for (int again = 0; again < 3; again++) CHECK(run(code) == i && run(code + 4093) == -i);
    }
}

CASE(code_is_rewritten_between_protections) {
    unsigned char *code = pages(1, PROT_NONE);
    for (int i = 0; i < 300; i++) {
        mprotect(code, 4096, PROT_READ | PROT_WRITE), emit(code, i), mprotect(code, 4096, PROT_READ | PROT_EXEC);
        CHECK(run(code) == i);
    }
}

CASE(code_is_written_through_proc) {
    unsigned char *code = pages(1, PROT_READ | PROT_WRITE);
    emit(code, 0), mprotect(code, 4096, PROT_READ | PROT_EXEC);
    printf("%d\n", run(code));
    int memory = open("/proc/self/mem", O_RDWR);
    for (int i = 1; i < 4 && pwrite(memory, &i, 4, (off_t)(code + 1)) == 4; i++) printf("%d\n", run(code));
}

CASE(code_is_mapped_over_and_moved) {
    unsigned char *code = pages(2, ALL_ACCESS);
    for (int i = 0; i < 50; i++) {
        CHECK(mmap(code, 8192, ALL_ACCESS, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0) == code);
        emit(code, i), emit(code + 4096, -i), mprotect(code, 8192, PROT_READ | PROT_EXEC);
        CHECK(run(code) == i && run(code + 4096) == -i);
        CHECK(mremap(code + 4096, 4096, 4096, MREMAP_MAYMOVE | MREMAP_FIXED, code) == code && run(code) == -i);
    }
}

CASE(code_is_written_through_another_view) {
    int file = memfd_create("code", 0);
    CHECK(ftruncate(file, 4096) == 0);
    unsigned char *writable = mmap(NULL, 4096, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
    unsigned char *code = mmap(NULL, 4096, PROT_READ | PROT_EXEC, MAP_SHARED, file, 0);
    for (int i = 0; i < 50; i++) emit(writable, i), CHECK(run(code) == i);
    CHECK(pwrite(file, &(int){1234}, 4, 1) == 4 && run(code) == 1234);
}

static void *map_privately(int file) { return mmap(NULL, 4096, PROT_READ | PROT_EXEC, MAP_PRIVATE, file, 0); }
static void write_code(int file, int value) {
    unsigned char code[6];
    emit(code, value), CHECK(pwrite(file, code, 6, 0) == 6);
}

CASE(code_is_written_to_its_file) {
    int files[] = {open("code", O_RDWR | O_CREAT, 0600), memfd_create("code", 0)};
    for (int i = 0; i < 2; i++) {
        write_code(files[i], 0);
        void *code = map_privately(i ? files[i] : open("code", O_RDONLY));
        for (int value = 1; value < 4; value++) write_code(files[i], value), printf("%d\n", run(code));
    }
}

// The file is older than the run, and is opened for writing only after its code has run.
CASE(helper_code_is_rewritten_later) {
    for (int by_child = 0; by_child < 2; by_child++) {
        void *code = map_privately(open(arguments[2 + by_child], O_RDONLY));
        CHECK(run(code) == 1);
        pid_t child = by_child ? fork() : 0;
        if (child == 0) write_code(open(arguments[2 + by_child], O_WRONLY), 2);
        if (by_child && child == 0) _exit(0);
        CHECK((!by_child || status_of(child) == 0) && run(code) == 2);
    }
}

static void leave(int number, siginfo_t *info, void *context) { _exit(0); }

// Neither file is opened for writing by the program.
CASE(helper_code_is_rewritten_without_opening) {
    void *code = map_privately(0);
    for (int value = 1; value < 3; value++) write_code(0, value), CHECK(run(code) == value);
    code = map_privately(open(arguments[2], O_RDONLY));
    CHECK(run(code) == 1 && truncate(arguments[2], 1) == 0);
    // What is left of the page is zeroes, which store to address 0.
    handle(SIGSEGV, leave, 0);
    CHECK(run(code) < 0);
}

CASE(a_system_call_writes_code) {
    unsigned char *code = pages(1, ALL_ACCESS);
    int channel[2];
    emit(code, 1);
    CHECK(run(code) == 1 && pipe(channel) == 0 && write(channel[1], &(int){2}, 4) == 4);
    CHECK(read(channel[0], code + 1, 4) == 4 && run(code) == 2);
}

CASE(code_changes_its_next_instruction) {
    // incb 1(%rip); mov $0, %eax; ret
    unsigned char *code = memcpy(pages(1, ALL_ACCESS), "\xfe\x05\x01\0\0\0\xb8\0\0\0\0\xc3", 12);
    for (int i = 1; i < 20; i++) CHECK(run(code) == i);
}

CASE(the_target_of_a_direct_jump_is_rewritten) {
    unsigned char *code = memcpy(pages(2, ALL_ACCESS), "\xe9\xfb\x0f\0\0", 5);
    mprotect(code, 4096, PROT_READ | PROT_EXEC);
    for (int i = 0; i < 50; i++) {
        mprotect(code + 4096, 4096, PROT_READ | PROT_WRITE), emit(code + 4096, i);
        mprotect(code + 4096, 4096, PROT_READ | PROT_EXEC);
        CHECK(run(code) == i && run(code) == i);
    }
}

static atomic_int rounds;
static void *run_until_patched(void *code) {
    while (run(code) == 0) rounds++;
    return NULL;
}
CASE(another_thread_sees_a_patch) {
    unsigned char *code = pages(1, ALL_ACCESS);
    pthread_t thread;
    emit(code, 0), mprotect(code, 4096, PROT_READ | PROT_EXEC);
    pthread_create(&thread, NULL, run_until_patched, code);
    while (rounds < 1000) sched_yield();
    mprotect(code, 4096, ALL_ACCESS), code[1] = 1, mprotect(code, 4096, PROT_READ | PROT_EXEC);
    pthread_join(thread, NULL);
}

CASE(code_ends_with_its_mapping) {
    unsigned char *code = pages(2, ALL_ACCESS);
    munmap(code + 4096, 4096), emit(code + 4090, 9);
    CHECK(run(code + 4090) == 9);
}

CASE(unmapped_code_crashes) {
    unsigned char *code = pages(1, ALL_ACCESS);
    emit(code, 1), mprotect(code, 4096, PROT_READ | PROT_EXEC);
    printf("%d\n", run(code));
    munmap(code, 4096), run(code);
}
