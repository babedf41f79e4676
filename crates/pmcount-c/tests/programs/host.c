/* Loads and unloads each plug-in on a thread that outlives it. It does not link pmcount. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <pthread.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

static void *visit(void *paths) {
    for (char **path = paths; *path; path++) {
        void (*work)(void), *plugin = dlopen(*path, RTLD_NOW);
        if (!plugin) abort();
        *(void **)&work = dlsym(plugin, "work");
        work();
        dlclose(plugin);
    }
    return NULL;
}

int main(int argc, char **argv) {
    pthread_t thread;
    int status = argc;
    pthread_create(&thread, NULL, visit, argv + 1);
    pthread_join(thread, NULL);
    if (fork() == 0) _exit(0);
    wait(&status);
    return status != 0;
}
