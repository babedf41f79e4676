/* glibc's _dl_find_object for a static program, which has just one table of unwinding data. */
#include <stddef.h>

struct found {
    unsigned long long flags;
    void *map_start, *map_end, *link_map, *eh_frame;
};

extern char __GNU_EH_FRAME_HDR[];

int _dl_find_object(void *address, struct found *result) {
    (void)address;
    *result = (struct found){0, NULL, NULL, NULL, __GNU_EH_FRAME_HDR};
    return 0;
}
