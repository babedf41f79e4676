/* Built twice, with another NAME, and loaded at the same address. */
#include <pmcount.h>

void work(void);
void work(void) { PMCOUNT_SCOPE(NAME); }
