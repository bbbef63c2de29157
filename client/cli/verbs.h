/* Each verb gets a session that is connected, and has its MODEL open if it takes one. */
#ifndef ETCTL_VERBS_H
#define ETCTL_VERBS_H

#include "call.h"

etd_status verb_run(session *s, etd_error *err);
etd_status verb_bench(session *s, etd_error *err);
etd_status verb_profile(session *s, etd_error *err);
etd_status verb_compare(session *s, etd_error *err);
etd_status verb_inspect(session *s, etd_error *err);
etd_status verb_backends(session *s, etd_error *err);
etd_status verb_status(session *s, etd_error *err);
etd_status verb_ops(session *s, etd_error *err);

/* `inspect --dot`. */
etd_status print_dot(const cJSON *description, etd_error *err);
/* `run --top`: prints the best classes, or adds them to `report` if that is not NULL. */
etd_status report_top(const options *o, const etd_result *result, cJSON *report, etd_error *err);

#endif
