/* Which programs stay loaded: finding them, and making room within the quotas and the budget. */
#include "server/server.h"

static bool takes_contexts(const etd_worker *worker, const etd_key *key) {
    return worker->state != ETD_WORKER_STOPPING && !worker->retired &&
           etd_key_same_request(&worker->key, key);
}

etd_worker *etd_registry_find(const etd_key *key) {
    etd_worker *worker;
    TAILQ_FOREACH (worker, &key->owner->server->workers, entry)
        if (takes_contexts(worker, key) && (etd_key_same_files(&worker->key, key) ||
                                            (worker->refused && etd_key_same_files(worker->refused, key))))
            return worker;
    return NULL;
}

etd_worker *etd_registry_current(const etd_key *key) {
    etd_worker *worker;
    TAILQ_FOREACH (worker, &key->owner->server->workers, entry)
        if (*key->name && worker->state == ETD_WORKER_READY && takes_contexts(worker, key))
            return worker;
    return NULL;
}

void etd_registry_supersede(const etd_worker *worker) {
    if (!*worker->key.name || worker->retired)
        return;
    for (etd_worker *old = TAILQ_FIRST(&worker->key.owner->server->workers); old != worker;
         old = TAILQ_NEXT(old, entry))
        if (takes_contexts(old, &worker->key)) {
            old->retired = true;
            etd_registry_settle(old);
        }
}

static bool counts_for(const etd_worker *worker, const etd_user *user) {
    return worker->state != ETD_WORKER_STOPPING && (!user || worker->key.owner == user);
}

uint64_t etd_registry_memory(const etd_server *server, const etd_user *user) {
    uint64_t bytes = user ? user->state_bytes : 0;
    const etd_worker *worker;
    TAILQ_FOREACH (worker, &server->workers, entry)
        if (counts_for(worker, user))
            bytes += worker->memory_bytes + (user ? 0 : worker->n_grants * worker->state_bytes);
    return bytes;
}

size_t etd_registry_programs(const etd_server *server, const etd_user *user) {
    size_t count = 0;
    const etd_worker *worker;
    TAILQ_FOREACH (worker, &server->workers, entry)
        count += counts_for(worker, user);
    return count;
}

uint64_t etd_registry_memory_limit(const etd_user *user) {
    uint32_t budget = user->server->config->memory_budget_mb;
    return (uint64_t)(user->uid == ETD_SHARED_UID ? budget
                                                  : ETD_MIN(budget, etd_user_quotas_of(user)->memory_mb))
           << 20;
}

static bool is_evictable(const etd_worker *worker, const etd_user *user) {
    return counts_for(worker, user) && worker->idle_since_ns && !worker->pinned;
}

static bool evict_oldest(etd_server *server, const etd_user *user) {
    etd_worker *worker, *oldest = NULL;
    TAILQ_FOREACH (worker, &server->workers, entry)
        if (is_evictable(worker, user) && (!oldest || worker->idle_since_ns < oldest->idle_since_ns))
            oldest = worker;
    if (oldest) {
        server->evictions++;
        etd_worker_stop(oldest, "was evicted");
    }
    return oldest;
}

/* Evicts nothing for a request that cannot be met. */
static etd_status free_memory(etd_server *server, const etd_user *user, uint64_t bytes, uint32_t limit_mb,
                              etd_error *err) {
    uint64_t limit = (uint64_t)limit_mb << 20, in_use = etd_registry_memory(server, user);
    const etd_worker *worker;
    TAILQ_FOREACH (worker, &server->workers, entry)
        in_use -= is_evictable(worker, user) ? worker->memory_bytes : 0;
    if (!etd_within(in_use, bytes, limit))
        return etd_fail(err, ETD_E_LIMIT, "this would take the memory in use to %.1f MB, and %s is %u MB",
                        ((double)in_use + (double)bytes) / (1 << 20),
                        user ? "the user's quota" : "the daemon's budget", limit_mb);
    while (etd_registry_memory(server, user) + bytes > limit && evict_oldest(server, user))
        continue;
    return ETD_OK;
}

etd_status etd_registry_make_room(etd_user *user, uint64_t bytes, size_t programs, etd_error *err) {
    etd_server *server = user->server;
    const etd_quotas *quotas = etd_user_quotas_of(user);
    if (user->uid != ETD_SHARED_UID) {
        ETD_TRY(free_memory(server, user, bytes, quotas->memory_mb, err));
        while (programs && etd_registry_programs(server, user) + programs > quotas->programs)
            if (!evict_oldest(server, user))
                return etd_check_quota(user, "programs", SIZE_MAX, quotas->programs, err);
    }
    return free_memory(server, NULL, bytes, server->config->memory_budget_mb, err);
}

static void on_lingered(uv_timer_t *timer) {
    etd_worker *worker = timer->data;
    if (is_evictable(worker, NULL))
        etd_worker_stop(worker, "was idle");
}

void etd_registry_settle(etd_worker *worker) {
    etd_server *server = worker->key.owner->server;
    if (worker->state != ETD_WORKER_READY || worker->n_grants || !LIST_EMPTY(&worker->waiting))
        return;
    if (worker->retired) {
        etd_worker_stop(worker, "was no longer needed");
        return;
    }
    if (!worker->idle_since_ns)
        worker->idle_since_ns = etd_now_ns();
    uv_timer_start(&worker->timer, on_lingered, etd_milliseconds(server->config->idle_seconds), 0);
    size_t idle = 0;
    TAILQ_FOREACH (worker, &server->workers, entry)
        idle += is_evictable(worker, NULL);
    for (; idle > server->config->idle_programs; idle--)
        evict_oldest(server, NULL);
}
