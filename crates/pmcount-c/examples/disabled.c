/* With one define nothing is left: this program links without the library. */
#define PMCOUNT_DISABLE
#include <assert.h>
#include <pmcount.h>

int main(void) {
    const char *names[] = {"first", "second"};
    int evaluated = 0;
    PMCOUNT_BEGIN(names[evaluated++]);
    PMCOUNT_END(names[evaluated++]);
    assert(evaluated == 0 && pmcount_error() == PMCOUNT_ERROR_DISABLED);
    return 0;
}
