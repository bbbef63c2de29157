/* A private copy of a file, so that nothing done to the original disturbs a loaded program. */
#ifndef ETD_RUNTIME_FILE_H
#define ETD_RUNTIME_FILE_H

#include <stddef.h>
#include <stdint.h>

#include "common/error.h"
#include "runtime/pool.h"

typedef struct etd_file {
    uint8_t *data;
    size_t size;
} etd_file;

/* Reads all of a regular file or memfd, without moving its offset. One above `limit` bytes is refused. */
etd_status etd_file_read(int fd, size_t limit, etd_pool *pool, etd_file *file, etd_error *err);
etd_status etd_file_copy(const void *bytes, size_t size, etd_file *file, etd_error *err);
void etd_file_free(etd_file *file);

#endif
