/* Telling whether two opens mean the same program, without reading it. */
#include <errno.h>
#include <fcntl.h>
#include <math.h>
#include <string.h>

#include "server/server.h"

/* A second change within one tick of the file system's clock would leave the stamp as it is. */
static bool is_fresh(const struct stat *file) {
    struct timespec now;
    clock_gettime(CLOCK_REALTIME, &now);
    double age = (double)now.tv_sec - (double)file->st_ctim.tv_sec +
                 (double)(now.tv_nsec - file->st_ctim.tv_nsec) * 1e-9;
    return fabs(age) < (file->st_ctim.tv_nsec ? 0.025 : 2.5);
}

/* Writing to a memfd through a mapping, which is the usual way, does not touch its times. */
static bool is_open_memory(int fd, const struct stat *file) {
    int seals = file->st_nlink ? -1 : fcntl(fd, F_GET_SEALS);
    return seals >= 0 && !(seals & F_SEAL_WRITE);
}

static etd_status examine(int fd, etd_stamp *stamp, bool *trusted, etd_error *err) {
    int flags = fcntl(fd, F_GETFL), access = flags & 3;
    struct stat file;
    if (flags < 0 || (flags & O_PATH) || (access != O_RDONLY && access != O_RDWR))
        return etd_fail(err, ETD_E_DENIED, "the descriptor is not open for reading");
    if (fstat(fd, &file))
        return etd_fail(err, ETD_E_IO, "cannot examine the file: %s", strerror(errno));
    if (!S_ISREG(file.st_mode))
        return etd_fail(err, ETD_E_IO, "expected a regular file, and found a %s",
                        S_ISDIR(file.st_mode) ? "directory" : "pipe, socket or device");
    *stamp = etd_stamp_of(&file);
    *trusted &= !is_fresh(&file) && !is_open_memory(fd, &file);
    return ETD_OK;
}

etd_status etd_key_examine(etd_key *key, const int *fds, etd_error *err) {
    key->trusted = key->n_files > 0;
    for (size_t i = 0; i < key->n_files; i++)
        if (examine(fds[i], &key->stamps[i], &key->trusted, err) != ETD_OK)
            return i ? etd_wrap(err, "data file %zu", i) : etd_failure_code(err);
    return ETD_OK;
}

bool etd_key_same_request(const etd_key *a, const etd_key *b) {
    return a->owner == b->owner && a->strict == b->strict && a->no_optimise == b->no_optimise &&
           a->describe_only == b->describe_only && a->threads == b->threads && !strcmp(a->name, b->name) &&
           !strcmp(a->backend, b->backend);
}

bool etd_key_same_files(const etd_key *a, const etd_key *b) {
    return a->trusted && b->trusted && a->n_files == b->n_files &&
           !memcmp(a->stamps, b->stamps, a->n_files * sizeof *a->stamps);
}
