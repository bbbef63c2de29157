#include "proto/shared.h"

#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/vfs.h>
#include <unistd.h>

enum { TMPFS = 0x01021994 };

int etd_memfd(const char *name) {
    return memfd_create(name, MFD_CLOEXEC | MFD_ALLOW_SEALING);
}

static etd_status map(int fd, size_t size, etd_mapping *mapping, etd_error *err) {
    void *bytes = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
    if (bytes == MAP_FAILED)
        return etd_fail(err, ETD_E_MEMORY, "cannot map %zu bytes of shared memory: %s", size,
                        strerror(errno));
    *mapping = (etd_mapping){bytes, size};
    return ETD_OK;
}

etd_status etd_mapping_create(size_t size, etd_mapping *mapping, int *fd, etd_error *err) {
    etd_status status;
    *fd = etd_memfd("etd");
    if (*fd < 0 || ftruncate(*fd, (off_t)size) ||
        fcntl(*fd, F_ADD_SEALS, F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_SEAL))
        status =
            etd_fail(err, ETD_E_MEMORY, "cannot make %zu bytes of shared memory: %s", size, strerror(errno));
    else
        status = map(*fd, size, mapping, err);
    if (status != ETD_OK && *fd >= 0) {
        close(*fd);
        *fd = -1;
    }
    return status;
}

etd_status etd_mapping_adopt(int fd, size_t limit, etd_mapping *mapping, etd_error *err) {
    /* The seals come first, as only asking for them never blocks. Huge pages can run out, and then fault. */
    int seals = fcntl(fd, F_GET_SEALS);
    struct statfs system;
    struct stat file;
    if (seals < 0 || !(seals & F_SEAL_SHRINK) || fstatfs(fd, &system) || system.f_type != TMPFS ||
        fstat(fd, &file))
        return etd_fail(err, ETD_E_PROTOCOL, "shared memory must be a plain memfd, sealed against shrinking");
    if ((uint64_t)file.st_size > limit)
        return etd_fail(err, ETD_E_LIMIT,
                        "%lld bytes of shared memory are over the quota, which has %zu left",
                        (long long)file.st_size, limit);
    return map(fd, (size_t)file.st_size, mapping, err);
}

void etd_mapping_free(etd_mapping *mapping) {
    if (mapping->bytes)
        munmap(mapping->bytes, mapping->size);
    *mapping = (etd_mapping){0};
}
