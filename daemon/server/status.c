/* The daemon's state as JSON. A user sees their own part of it, and an administrator all. */
#include <cjson/cJSON.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include "proto/text.h"
#include "server/server.h"

typedef struct report {
    const etd_server *server;
    const etd_peer *peer;
    bool administrator;
    bool whole; /* no allocation has failed */
} report;

static cJSON *checked(report *r, cJSON *added) {
    r->whole &= added != NULL;
    return added;
}

static void number(report *r, cJSON *to, const char *key, double value) {
    checked(r, cJSON_AddNumberToObject(to, key, value));
}

static void text(report *r, cJSON *to, const char *key, const char *value) {
    checked(r, cJSON_AddStringToObject(to, key, value));
}

static void flag(report *r, cJSON *to, const char *key, bool value) {
    checked(r, cJSON_AddBoolToObject(to, key, value));
}

static cJSON *item(report *r, cJSON *list) {
    cJSON *object = list ? checked(r, cJSON_CreateObject()) : NULL;
    cJSON_AddItemToArray(list, object);
    return object;
}

static bool may_see(const report *r, uint32_t uid) {
    return r->administrator || uid == r->peer->uid;
}

static void add_latencies(report *r, cJSON *to, const etd_monitor *monitor) {
    static const struct {
        const char *key;
        double share;
    } percentiles[] = {{"p50", 0.5}, {"p90", 0.9}, {"p99", 0.99}};
    double below[ETD_LATENCY_BUCKETS], total = 0;
    for (unsigned i = 0; i < ETD_LATENCY_BUCKETS; i++)
        below[i] = total += (double)monitor->latencies[i];
    cJSON *latency = checked(r, cJSON_AddObjectToObject(to, "latency_ms"));
    for (unsigned p = 0, bucket = 0; total > 0 && p < ETD_COUNT(percentiles); p++) {
        while (bucket + 1 < ETD_LATENCY_BUCKETS && below[bucket] < total * percentiles[p].share)
            bucket++;
        number(r, latency, percentiles[p].key, etd_latency_ns(bucket) / 1e6);
    }
}

static void add_program(report *r, cJSON *programs, const etd_worker *worker) {
    const etd_monitor *monitor = etd_worker_monitor(worker);
    bool shared = worker->key.owner->uid == ETD_SHARED_UID;
    size_t contexts = 0, queued = monitor->queued;
    const etd_grant *grant;
    TAILQ_FOREACH (grant, &worker->grants, entry) {
        int unread = 0; /* what came during the running call, the worker has not seen yet */
        contexts += may_see(r, grant->user->uid);
        queued += monitor->running_since && !ioctl(grant->link.channel.fd, FIONREAD, &unread) && unread;
    }
    if (!contexts && !may_see(r, worker->key.owner->uid))
        return;

    cJSON *program = item(r, programs);
    text(r, program, "name", worker->label);
    number(r, program, "pid", worker->process.pid);
    if (!shared)
        number(r, program, "uid", worker->key.owner->uid);
    flag(r, program, "shared", shared);
    text(r, program, "state",
         worker->state == ETD_WORKER_LOADING ? "loading"
         : monitor->running_since            ? "running"
         : worker->n_grants                  ? "open"
                                             : "idle");
    if (*worker->key.backend)
        text(r, program, "backend", worker->key.backend);
    number(r, program, "load_ms", (double)worker->load_ns / 1e6);
    number(r, program, "memory_bytes", (double)worker->memory_bytes);
    number(r, program, "state_bytes", (double)(worker->state_bytes * contexts));
    number(r, program, "shared_bytes", (double)monitor->shared_bytes);
    number(r, program, "contexts", (double)contexts);
    number(r, program, "queued", (double)queued);
    number(r, program, "calls", (double)monitor->calls);
    number(r, program, "failures", (double)monitor->failures);
    add_latencies(r, program, monitor);
}

static void add_people(report *r, cJSON *root) {
    cJSON *clients = checked(r, cJSON_AddArrayToObject(root, "clients"));
    const etd_connection *connection;
    LIST_FOREACH (connection, &r->server->connections, entry)
        if (may_see(r, connection->peer.uid)) {
            cJSON *client = item(r, clients);
            number(r, client, "pid", connection->peer.pid);
            number(r, client, "uid", connection->peer.uid);
        }
    cJSON *users = checked(r, cJSON_AddArrayToObject(root, "users"));
    const etd_user *user;
    LIST_FOREACH (user, &r->server->users, link)
        if (may_see(r, user->uid)) {
            cJSON *entry = item(r, users);
            number(r, entry, "uid", user->uid);
            number(r, entry, "connections", (double)user->connections);
            number(r, entry, "descriptors", (double)user->descriptors);
            number(r, entry, "programs", (double)etd_registry_programs(r->server, user));
            number(r, entry, "contexts", (double)user->contexts);
            number(r, entry, "memory_bytes", (double)etd_registry_memory(r->server, user));
        }
}

static void add_models(report *r, cJSON *root) {
    const etd_config *config = r->server->config;
    cJSON *models = checked(r, cJSON_AddArrayToObject(root, "models"));
    for (size_t i = 0; i < config->n_models; i++)
        if (etd_peer_is_admitted(r->peer, &config->models[i].access, config)) {
            cJSON *model = item(r, models);
            text(r, model, "name", config->models[i].name);
            flag(r, model, "shared", config->models[i].shared);
            flag(r, model, "preload", config->models[i].preload);
        }
}

char *etd_status_json(etd_server *server, const etd_peer *peer) {
    report r = {server, peer, etd_peer_is_administrator(peer, server->config), true};
    cJSON *root = checked(&r, cJSON_CreateObject());
    text(&r, root, "version", ETD_VERSION);
    number(&r, root, "pid", getpid());
    number(&r, root, "uptime_s", (double)(etd_now_ns() - server->started_ns) / 1e9);
    flag(&r, root, "administrator", r.administrator);
    flag(&r, root, "sandbox", server->config->sandbox.enabled);
    if (server->config->sandbox.enabled && server->landlock >= 0)
        flag(&r, root, "landlock", server->landlock);
    number(&r, root, "memory_bytes", (double)etd_registry_memory(server, NULL));
    number(&r, root, "memory_budget_bytes", (double)server->config->memory_budget_mb * (1 << 20));
    number(&r, root, "loads", (double)server->loads);
    number(&r, root, "evictions", (double)server->evictions);
    number(&r, root, "worker_crashes", (double)server->crashes);
    number(&r, root, "worker_timeouts", (double)server->timeouts);
    cJSON *programs = checked(&r, cJSON_AddArrayToObject(root, "programs"));
    const etd_worker *worker;
    TAILQ_FOREACH (worker, &server->workers, entry)
        if (worker->state != ETD_WORKER_STOPPING && worker->key.n_files)
            add_program(&r, programs, worker);
    add_people(&r, root);
    add_models(&r, root);
    char *json = r.whole ? cJSON_PrintUnformatted(root) : NULL;
    cJSON_Delete(root);
    if (json)
        etd_text_clean(json);
    return json;
}
