// Loads each library in turn, most likely at the same address.
#include <dlfcn.h>
#include <stdio.h>
#include <unistd.h>

int main(int count, char **paths) {
    printf("%d", getppid());
    for (int i = 1; i < count; i++) {
        void *library = dlopen(paths[i], RTLD_LAZY);
        int (*value)(void) = dlsym(library, "value");
        printf(" %d", value());
        printf(" %d", value());
        dlclose(library);
    }
}
