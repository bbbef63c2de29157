/* Reaching a daemon, and opening programs in it. */
#ifndef ETCTL_SESSION_H
#define ETCTL_SESSION_H

#include <sys/types.h>

#include "options.h"
#include "text.h"

typedef struct session {
    const options *options;
    etd_client *client;
    pid_t private_daemon; /* or 0 */
    etd_context *context; /* on the command's MODEL, for the verbs that take one */
    uint64_t open_ns;
} session;

/* With `may_start`, and no daemon at the default socket, starts one that lasts until session_end(). */
etd_status session_connect(session *s, bool may_start, etd_error *err);
void session_end(session *s);

/* As the command line says. */
etd_open_options session_open_options(const session *s);
etd_status session_open(const session *s, const char *model, const etd_open_options *how,
                        etd_context **context, etd_error *err);
/* etd_method_find(), with a suggestion for a mistyped name. */
etd_status find_method(const etd_context *context, const char *name, const etd_method_info **method,
                       etd_error *err);
/* etd_inspect(), parsed; if `method` is not NULL, `methods` holds only that one. The caller's to delete. */
etd_status describe_program(etd_context *context, const char *method, cJSON **description, etd_error *err);

#endif
