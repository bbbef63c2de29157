/* The process that holds one program, and serves its contexts in turn on one thread. */
#ifndef ETD_WORKER_WORKER_H
#define ETD_WORKER_WORKER_H

#include <sys/queue.h>

#include "proto/channel.h"
#include "proto/monitor.h"
#include "proto/shared.h"
#include "runtime/program.h"
#include "worker.pb-c.h"

/* What the requests of all contexts share. */
typedef struct etd_service {
    etd_plugins *plugins;
    etd_program *program; /* NULL in a worker that only describes the plugins and operators */
    etd_monitor *monitor;
    etd_channel *daemon;
    etd_scratch scratch; /* for the request in hand and its reply */
} etd_service;

/* A user who has contexts here. Only a shared program has more than one. */
typedef struct etd_tenant {
    LIST_ENTRY(etd_tenant) link;
    uint32_t uid, queue_quota;
    uint64_t shared_quota, call_ns;
    size_t n_sessions, n_queued, n_regions, shared_bytes;
    uint64_t last_turn;
    LIST_HEAD(, etd_session) queue;
} etd_tenant;

typedef struct etd_shared_region {
    uint32_t id;
    etd_mapping mapping; /* empty if it was refused */
} etd_shared_region;

/* The worker's side of a context. */
typedef struct etd_session {
    etd_channel channel;
    etd_tenant *tenant;
    etd_state *state; /* made when it is first needed */
    etd_control *control;
    etd_shared_region *regions;
    size_t n_regions;

    LIST_ENTRY(etd_session) link, queue_link;
    uint64_t last_turn;
    bool queued, writing, hung_up;
} etd_session;

/* load.c: loads the plugins, enters the sandbox and loads the program. `fds` are closed. `load` must outlast
 * the service, and so must `settings`, which is the caller's to delete. */
etd_status etd_service_load(etd_service *service, const Etd__Load *load, const int *fds, cJSON **settings,
                            Etd__Loaded *report, etd_error *err);

/* turns.c: serves until the daemon says to stop. */
etd_status etd_serve(etd_service *service, etd_error *err);

/* session.c: carries out a request and sends its reply, if it has one. A failure ends the session. */
etd_status etd_session_handle(etd_service *service, etd_session *session, const Etd__Request *request,
                              etd_error *err);
/* Frees all but the channel. */
void etd_session_clear(etd_service *service, etd_session *session);

/* regions.c. The first takes a descriptor from the session's channel. */
etd_status etd_session_map(etd_service *service, etd_session *session, uint32_t id, etd_error *err);
void etd_session_unmap(etd_service *service, etd_session *session, uint32_t id);
/* The address of a place that holds at least `size` bytes, and has slack after them. */
etd_status etd_session_locate(const etd_session *session, const Etd__Place *place, size_t size, void **data,
                              etd_error *err);

/* call.c */
etd_status etd_session_call(etd_service *service, etd_session *session, const Etd__Call *given,
                            Etd__Result *result, etd_error *err);

/* values.c */
etd_status etd_values_from_wire(const etd_session *session, Etd__Value *const *given, size_t n_given,
                                etd_scratch *scratch, etd_value **values, size_t *count, etd_error *err);
/* Tensors go without their data if `describing`, or where `placed` gives them a region. */
etd_status etd_values_to_wire(const etd_value *values, size_t count, bool describing,
                              Etd__Place *const *placed, size_t n_placed, etd_scratch *scratch,
                              Etd__Value ***wire, size_t *n_wire, etd_error *err);

#endif
