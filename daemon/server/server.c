/* The daemon as a whole: starting, taking a new configuration, and stopping. */
#include "server/server.h"

#include <malloc.h>
#include <stdlib.h>
#include <string.h>

enum { SCRATCH_LIMIT = 8 << 20 };

static void apply(etd_server *server, etd_config *config) {
    server->config = config;
    etd_log_set_level(config->log_level);
    if (!config->sandbox.enabled)
        etd_log(ETD_LOG_WARNING, "the sandbox is turned off: a malicious model can do whatever etd can");
    etd_preload(server);
}

void etd_server_init(etd_server *server, uv_loop_t *loop, etd_config *config, const char *worker_path,
                     const char *plugin_directory) {
    *server = (etd_server){.loop = loop,
                           .worker_path = worker_path,
                           .plugin_directory = plugin_directory,
                           .scratch.overflow.limit = SCRATCH_LIMIT,
                           .shared = {.server = server, .uid = ETD_SHARED_UID, .holds = 1},
                           .started_ns = etd_now_ns(),
                           .landlock = -1};
    TAILQ_INIT(&server->workers);
    STAILQ_INIT(&server->shared.errands);
    uv_timer_init(loop, &server->watch_timer);
    apply(server, config);
}

/* Whether the name still leads to a worker with this key, if its files have not changed. */
static bool is_still_named(const etd_key *key, const etd_model *before, const etd_model *model) {
    if (!*key->name)
        return true;
    return before && model && before->shared == model->shared && before->strict == model->strict &&
           before->optimise == model->optimise && before->threads == model->threads &&
           !strcmp(before->backend, model->backend);
}

void etd_server_reconfigure(etd_server *server, etd_config *config) {
    etd_config *old = server->config;
    bool same_workers = etd_config_same_workers(old, config);
    apply(server, config);
    etd_worker *worker;
    TAILQ_FOREACH (worker, &server->workers, entry) {
        const etd_model *model = etd_config_model(config, worker->key.name);
        worker->retired |=
            !same_workers || !is_still_named(&worker->key, etd_config_model(old, worker->key.name), model);
        worker->pinned &= model && model->preload;
        free(worker->refused);
        worker->refused = NULL;
        etd_registry_settle(worker);
    }
    (void)etd_registry_make_room(&server->shared, 0, 0, NULL); /* the budget may have shrunk */
    etd_config_free(old);
}

void etd_server_stop(etd_server *server) {
    server->stopping = true;
    uv_close((uv_handle_t *)&server->watch_timer, NULL);
    while (!LIST_EMPTY(&server->connections))
        etd_connection_close(LIST_FIRST(&server->connections));
    etd_worker *worker;
    TAILQ_FOREACH (worker, &server->workers, entry)
        etd_worker_stop(worker, "stopped with the daemon");
}

void etd_server_tidy(etd_server *server) {
    if (!LIST_EMPTY(&server->connections) || !TAILQ_EMPTY(&server->workers))
        return;
    etd_scratch_reset(&server->scratch);
#ifdef __GLIBC__ /* other allocators do it by themselves */
    malloc_trim(0);
#endif
}

void etd_server_free(etd_server *server) {
    etd_scratch_reset(&server->scratch);
    etd_config_free(server->config);
}
