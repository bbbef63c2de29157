/* The ioctls of Linux's `ethosu` accel driver, as include/uapi/drm/ethosu_accel.h and drm.h lay them out.
 * Distributions do not ship the former yet. */
#ifndef ETHOSU_ACCEL_ABI_H
#define ETHOSU_ACCEL_ABI_H

#include <stddef.h>
#include <stdint.h>
#include <sys/ioctl.h>

struct accel_version {
    int major, minor, patch;
    struct {
        size_t length;
        char *text;
    } name, date, description;
};

struct accel_close {
    uint32_t handle, pad;
};

struct accel_query {
    uint32_t type, size;
    uint64_t pointer;
};

/* The answer to a query of type 0. Later kernels append to it. */
struct accel_npu_info {
    uint32_t id, config, sram_size;
};

struct accel_create {
    uint64_t size;
    uint32_t flags, handle;
};

struct accel_wait {
    uint32_t handle, pad;
    int64_t deadline_ns;
};

struct accel_map_offset {
    uint32_t handle, pad;
    uint64_t offset;
};

struct accel_create_commands {
    uint32_t size, flags;
    uint64_t data;
    uint32_t handle, pad;
};

struct accel_job {
    uint32_t commands, sram_size;
    uint32_t regions[8];
};

struct accel_submit {
    uint64_t jobs;
    uint32_t count, pad;
};

#define ACCEL_VERSION _IOWR('d', 0x00, struct accel_version)
#define ACCEL_CLOSE _IOW('d', 0x09, struct accel_close)
#define ACCEL_QUERY _IOWR('d', 0x40, struct accel_query)
#define ACCEL_CREATE _IOWR('d', 0x41, struct accel_create)
#define ACCEL_WAIT _IOWR('d', 0x42, struct accel_wait)
#define ACCEL_MAP_OFFSET _IOWR('d', 0x43, struct accel_map_offset)
#define ACCEL_CREATE_COMMANDS _IOWR('d', 0x44, struct accel_create_commands)
#define ACCEL_SUBMIT _IOWR('d', 0x45, struct accel_submit)

#endif
