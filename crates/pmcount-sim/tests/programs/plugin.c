// A library, built once for each VALUE.
#include <sys/types.h>

static __thread int calls;

int value(void) { return VALUE + calls++; }

// What LD_PRELOAD puts in the place of libc's.
pid_t getppid(void) { return VALUE; }
