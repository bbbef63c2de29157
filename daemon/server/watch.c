/* Looking in on busy workers: ending one that is stuck in a call, and sharing the processors among users.
 * Nothing here runs while all are idle. */
#include <sched.h>
#include <stdio.h>

#include "server/server.h"

enum { INTERVAL_MS = 100 };

/* A worker ends a late call itself, between steps. This is how long one step may then go on. */
static const double grace_seconds = 1;

static void check_call_time(etd_worker *worker, uint64_t running_ns) {
    etd_server *server = worker->key.owner->server;
    uint32_t uid = worker->key.owner->uid;
    if (uid == ETD_SHARED_UID)
        uid = etd_worker_monitor(worker)->running_uid;
    double allowed = etd_config_quotas(server->config, uid)->call_seconds;
    if ((double)running_ns / 1e9 < allowed + grace_seconds || worker->killed)
        return;
    char fate[128];
    (void)snprintf(fate, sizeof fate, "was killed, as a call ran past the quota of %g s", allowed);
    server->timeouts++;
    etd_log(ETD_LOG_WARNING, "the worker %d of %s %s", worker->process.pid, worker->label, fate);
    etd_worker_kill(worker, fate);
}

static void look_at(etd_worker *worker, uint64_t now, uint64_t elapsed) {
    etd_monitor *monitor = etd_worker_monitor(worker);
    uint64_t finished = monitor->busy_ns, since = monitor->running_since;
    uint64_t running = since && since < now ? now - since : 0;
    check_call_time(worker, running);

    /* One that rests is as busy as before, though its rest is only counted afterwards. */
    int64_t worked = (int64_t)(finished + running - worker->work_seen_ns);
    worker->work_seen_ns = finished + running;
    if (worked > (int64_t)elapsed / 2 || monitor->resting)
        worker->busy_looks = 3;
    else if (worker->busy_looks)
        worker->busy_looks--;
    if (since || worked || worker->busy_looks)
        return;
    monitor->watched = false;
    if (monitor->running_since) /* a call began just now, and may have seen it still set */
        monitor->watched = true;
    else
        worker->watched = false;
}

static size_t processors(void) {
    cpu_set_t set;
    return sched_getaffinity(0, sizeof set, &set) ? 1 : (size_t)CPU_COUNT(&set);
}

/* The kernel shares processors among threads, which would reward a user for keeping many programs busy. When
 * there are too few to go round, each user's workers rest enough to weigh what the lightest user's do. */
static void set_paces(etd_server *server) {
    size_t cores = processors(), threads = 0, fewest = SIZE_MAX;
    etd_worker *worker;
    TAILQ_FOREACH (worker, &server->workers, entry)
        worker->key.owner->busy_workers = 0;
    TAILQ_FOREACH (worker, &server->workers, entry)
        if (worker->busy_looks) {
            size_t asked = worker->key.threads ? worker->key.threads : server->config->threads;
            threads += asked ? asked : cores;
            worker->key.owner->busy_workers++;
        }
    TAILQ_FOREACH (worker, &server->workers, entry)
        if (worker->busy_looks && worker->key.owner != &server->shared)
            fewest = ETD_MIN(fewest, worker->key.owner->busy_workers);
    TAILQ_FOREACH (worker, &server->workers, entry) {
        bool held_back = worker->busy_looks && threads > cores && worker->key.owner != &server->shared;
        etd_worker_monitor(worker)->pace =
            (uint32_t)(held_back ? ETD_FULL_PACE * worker->key.owner->busy_workers / fewest : ETD_FULL_PACE);
    }
}

static void on_interval(uv_timer_t *timer) {
    etd_server *server = timer->data;
    uint64_t now = etd_now_ns(), elapsed = now - server->watched_at_ns;
    server->watched_at_ns = now;
    bool any = false;
    etd_worker *worker;
    TAILQ_FOREACH (worker, &server->workers, entry) {
        if (worker->watched)
            look_at(worker, now, elapsed);
        any |= worker->watched;
    }
    set_paces(server);
    if (!any)
        uv_timer_stop(timer);
}

void etd_watch_begin(etd_worker *worker) {
    etd_server *server = worker->key.owner->server;
    worker->watched = true;
    if (server->stopping || uv_is_active((uv_handle_t *)&server->watch_timer))
        return;
    server->watched_at_ns = etd_now_ns();
    server->watch_timer.data = server;
    uv_timer_start(&server->watch_timer, on_interval, INTERVAL_MS, INTERVAL_MS);
}
