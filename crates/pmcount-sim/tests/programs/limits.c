// What the simulator cannot follow.
#include "cases.h"
#include <asm/prctl.h>
#include <sched.h>

static int nothing(void *unused) { return 0; }

CASE(the_gs_segment) { syscall(SYS_arch_prctl, ARCH_SET_GS, cases); }
CASE(a_32_bit_system_call) { __asm__ volatile("mov $20, %%eax; int $0x80" : : : "rax"); }
CASE(single_stepping) { signal(SIGTRAP, _exit); __asm__ volatile("pushf; orl $0x100, (%rsp); popf; nop; nop"); }
CASE(two_processes_in_one_memory) {
    status_of(clone(nothing, (char *)pages(4, PROT_READ | PROT_WRITE) + 16384, CLONE_VM | SIGCHLD, NULL));
}
