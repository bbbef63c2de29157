#include "progress.h"

#include <poll.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdio.h>
#include <sys/eventfd.h>
#include <unistd.h>

enum { REDRAW_MS = 250 };

static struct {
    const char *what;
    size_t total;
    atomic_size_t done;
    pthread_t thread;
    int stop;
    bool running;
} progress;

static void *draw(void *unused) {
    uint64_t start = etd_now_ns();
    bool drawn = false;
    for (; poll(&(struct pollfd){.fd = progress.stop, .events = POLLIN}, 1, REDRAW_MS) == 0; drawn = true) {
        fprintf(stderr, "\r\033[K%s: %.1f s", progress.what, (double)(etd_now_ns() - start) / 1e9);
        if (progress.total)
            fprintf(stderr, ", %zu of %zu", atomic_load(&progress.done), progress.total);
    }
    if (drawn)
        fputs("\r\033[K", stderr);
    return unused;
}

void progress_begin(const char *what, size_t total) {
    if (!isatty(STDERR_FILENO) || (progress.stop = eventfd(0, EFD_CLOEXEC)) < 0)
        return;
    progress.what = what;
    progress.total = total;
    progress.done = 0;
    progress.running = !pthread_create(&progress.thread, NULL, draw, NULL);
    if (!progress.running)
        close(progress.stop);
}

void progress_step(void) {
    atomic_fetch_add_explicit(&progress.done, 1, memory_order_relaxed);
}

void progress_end(void) {
    if (!progress.running)
        return;
    eventfd_write(progress.stop, 1);
    pthread_join(progress.thread, NULL);
    close(progress.stop);
    progress.running = false;
}
