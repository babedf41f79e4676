/* glibc's _dl_find_object for a static program, which has just one table of unwinding data. */
#include <pthread.h>
#include <stddef.h>

/* The unwinder refers to these weakly, which does not link them. */
void *const needed_by_the_unwinder[] = {(void *)pthread_once, (void *)pthread_mutex_lock, (void *)pthread_mutex_unlock};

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
