#ifndef ETHOSU_CLOCK_H
#define ETHOSU_CLOCK_H

#include <stdint.h>
#include <time.h>

/* Nanoseconds, on the clock that the kernel's driver takes deadlines in. */
static inline int64_t ethosu_now(void) {
    struct timespec now = {0};
    (void)clock_gettime(CLOCK_MONOTONIC, &now);
    return (int64_t)now.tv_sec * 1000000000 + now.tv_nsec;
}

#endif
