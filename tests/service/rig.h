/* What the C programs that drive a real daemon share. Each function ends the process if it fails. */
#ifndef ETD_TESTS_RIG_H
#define ETD_TESTS_RIG_H

#include <sys/types.h>

#include "etd.h"

#define RIG_MODEL(name) FIXTURES "/service/" name "/model.pte"

/* A daemon of the build tree, with the probe plugin, in a folder of its own. It dies with its parent. */
typedef struct rig {
    pid_t pid;
    char folder[32], socket[48];
} rig;

/* `settings` is a JSON object, or NULL. */
void rig_start(rig *r, const char *settings);
/* Kills it outright, and starts another on the same socket. */
void rig_restart(rig *r);
/* Also removes the folder, and fails if the daemon does. */
void rig_stop(rig *r);

_Noreturn void rig_fail(const char *format, ...) __attribute__((format(printf, 1, 2)));
void rig_check(etd_status status, const etd_error *err);
etd_context *rig_open(const rig *r, const char *model, const etd_open_options *options);
/* Zeros in shared memory, for each tensor input. The array is the caller's to free(). */
etd_arg *rig_inputs(etd_context *context, const etd_method_info *method);
/* Gives at most `most` of the daemon's workers, and returns how many. */
size_t rig_workers(const rig *r, pid_t *pids, size_t most);
/* A child that dies with its parent. */
pid_t rig_fork(void);
/* Zeroed, and shared with children. */
void *rig_share(size_t size);

double rig_seconds(void);
void rig_sleep(double seconds);
/* Sorts the values. */
double rig_percentile(double *values, size_t count, double share);

#endif
