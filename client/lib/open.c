/* Turning paths, descriptors and memory into a request to open a program. */
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "internal.h"

enum { LABEL_BYTES = 256, NAME_BYTES = 1024 };

/* The descriptors to send. Those that were opened here are closed afterwards. */
typedef struct file_set {
    size_t count;
    int fds[ETD_WIRE_MAX_FILES];
    bool opened[ETD_WIRE_MAX_FILES];
} file_set;

static etd_status add_fd(file_set *files, int fd, etd_error *err) {
    if (fcntl(fd, F_GETFD) < 0)
        return etd_fail(err, ETD_E_USAGE, "descriptor %d is not open", fd);
    files->fds[files->count++] = fd;
    return ETD_OK;
}

static etd_status add_path(file_set *files, const char *path, etd_error *err) {
    if (!path)
        return etd_fail(err, ETD_E_USAGE, "a path is NULL");
    /* Without O_NONBLOCK a FIFO would hang here, before the daemon could refuse it. */
    int fd = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK | O_NOCTTY);
    if (fd < 0) {
        etd_status status = errno == ENOENT ? ETD_E_NOT_FOUND : errno == EACCES ? ETD_E_DENIED : ETD_E_IO;
        return etd_fail(err, status, "cannot open %s: %s", path, strerror(errno));
    }
    files->opened[files->count] = true;
    files->fds[files->count++] = fd;
    return ETD_OK;
}

static etd_status add_data(file_set *files, const etd_open_options *options, etd_error *err) {
    if (!etd_within(options->n_data_paths, options->n_data_fds, ETD_MAX_DATA_FILES))
        return etd_fail(err, ETD_E_LIMIT, "a program may have %d data files at most", ETD_MAX_DATA_FILES);
    if ((options->n_data_paths && !options->data_paths) || (options->n_data_fds && !options->data_fds))
        return etd_fail(err, ETD_E_USAGE, "the options count data files, but list none");
    for (size_t i = 0; i < options->n_data_paths; i++)
        ETD_TRY(add_path(files, options->data_paths[i], err));
    for (size_t i = 0; i < options->n_data_fds; i++)
        ETD_TRY(add_fd(files, options->data_fds[i], err));
    return ETD_OK;
}

static etd_status request_open(etd_client *client, file_set *files, const char *name, const char *label,
                               const etd_open_options *given, etd_context **context, etd_error *err) {
    etd_open_options options;
    ETD_TRY(etd_take_options(&options, sizeof options, given, err));
    if (options.flags & ~(uint32_t)(ETD_OPEN_STRICT | ETD_OPEN_NO_OPTIMISE | ETD_OPEN_DESCRIBE_ONLY))
        return etd_fail(err, ETD_E_UNSUPPORTED, "the open flags %#x are not all known", options.flags);
    if (strlen(name) > NAME_BYTES || (options.backend && strlen(options.backend) > NAME_BYTES))
        return etd_fail(err, ETD_E_USAGE, "a model's or backend's name is longer than %d bytes", NAME_BYTES);
    ETD_TRY(add_data(files, &options, err));

    Etd__Options wanted = ETD__OPTIONS__INIT;
    wanted.backend = (char *)options.backend;
    wanted.strict = !!(options.flags & ETD_OPEN_STRICT);
    wanted.no_optimise = !!(options.flags & ETD_OPEN_NO_OPTIMISE);
    wanted.describe_only = !!(options.flags & ETD_OPEN_DESCRIBE_ONLY);
    wanted.threads = options.threads;
    Etd__Open open = ETD__OPEN__INIT;
    open.files = (uint32_t)files->count;
    open.name = (char *)name;
    open.options = &wanted;
    size_t length = strlen(label); /* the end of a long path says the most */
    open.label = (char *)label + (length > LABEL_BYTES ? length - LABEL_BYTES : 0);
    return etd_client_open(client, &open, files->fds, context, err);
}

static void close_opened(const file_set *files) {
    for (size_t i = 0; i < files->count; i++)
        if (files->opened[i])
            close(files->fds[i]);
}

static etd_status check_result(etd_context **context, etd_error *err) {
    if (!context)
        return etd_fail(err, ETD_E_USAGE, "opening needs a place for the context");
    *context = NULL;
    return ETD_OK;
}

etd_status etd_open(etd_client *client, const char *model, const etd_open_options *options,
                    etd_context **context, etd_error *err) {
    ETD_TRY(check_result(context, err));
    file_set files = {0};
    bool named = model && model[0] == '@' && model[1];
    if (!named)
        ETD_TRY(add_path(&files, model, err));
    etd_status status = request_open(client, &files, named ? model + 1 : "", model, options, context, err);
    close_opened(&files);
    if (status != ETD_OK)
        etd_error_prefix(err, "%s", model);
    return status;
}

static etd_status open_labelled(etd_client *client, int fd, const char *label,
                                const etd_open_options *options, etd_context **context, etd_error *err) {
    file_set files = {0};
    ETD_TRY(add_fd(&files, fd, err));
    etd_status status = request_open(client, &files, "", label, options, context, err);
    close_opened(&files);
    return status;
}

etd_status etd_open_fd(etd_client *client, int fd, const etd_open_options *options, etd_context **context,
                       etd_error *err) {
    ETD_TRY(check_result(context, err));
    return open_labelled(client, fd, "(descriptor)", options, context, err);
}

etd_status etd_open_memory(etd_client *client, const void *bytes, size_t size,
                           const etd_open_options *options, etd_context **context, etd_error *err) {
    ETD_TRY(check_result(context, err));
    if (!bytes && size)
        return etd_fail(err, ETD_E_USAGE, "the program's bytes are NULL");
    int fd = etd_memfd("etd-program");
    if (fd < 0)
        return etd_fail(err, ETD_E_IO, "cannot make a memfd: %s", strerror(errno));
    etd_status status = etd_write_all(fd, bytes, size, err);
    if (status == ETD_OK)
        status = open_labelled(client, fd, "(memory)", options, context, err);
    close(fd);
    return status;
}
