#include "runtime/file.h"

#include <errno.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "common/pages.h"

static etd_status allocate(size_t size, etd_file *file, etd_error *err) {
    *file = (etd_file){etd_pages_alloc(size), size};
    return file->data ? ETD_OK : etd_fail(err, ETD_E_MEMORY, "no memory for a file of %zu bytes", size);
}

etd_status etd_file_read(int fd, size_t limit, etd_file *file, etd_error *err) {
    struct stat facts;
    if (fstat(fd, &facts) != 0)
        return etd_fail(err, ETD_E_IO, "cannot examine the file: %s", strerror(errno));
    if (!S_ISREG(facts.st_mode))
        return etd_fail(err, ETD_E_IO, "expected a regular file");
    if ((uint64_t)facts.st_size > limit)
        return etd_fail(err, ETD_E_LIMIT, "the file has %lld bytes; the limit is %zu",
                        (long long)facts.st_size, limit);
    ETD_TRY(allocate((size_t)facts.st_size, file, err));
    for (size_t done = 0; done < file->size;) {
        ssize_t got = pread(fd, file->data + done, file->size - done, (off_t)done);
        if (got > 0) {
            done += (size_t)got;
        } else if (!got || errno != EINTR) {
            etd_error_set(err, ETD_E_IO, "expected %zu bytes, and could read %zu: %s", file->size, done,
                          got ? strerror(errno) : "the file shrank");
            etd_file_free(file);
            return ETD_E_IO;
        }
    }
    return ETD_OK;
}

etd_status etd_file_copy(const void *bytes, size_t size, etd_file *file, etd_error *err) {
    ETD_TRY(allocate(size, file, err));
    if (size)
        memcpy(file->data, bytes, size);
    return ETD_OK;
}

void etd_file_free(etd_file *file) {
    etd_pages_free(file->data, file->size);
    *file = (etd_file){0};
}
