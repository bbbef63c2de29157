/* A worker's process, from its start to the news of its end. */
#include <errno.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

#include "server/server.h"

enum { REPORT_BYTES = ETD_WIRE_SIGNATURES + (8 << 10) };

static etd_server *server_of(const etd_worker *worker) {
    return worker->key.owner->server;
}

static void on_handle_closed(uv_handle_t *handle) {
    etd_worker *worker = handle->data;
    if (--worker->open_handles)
        return;
    etd_server *server = server_of(worker);
    etd_channel_close(&worker->link.channel);
    etd_mapping_free(&worker->monitor);
    etd_user_release(worker->key.owner);
    free(worker->signatures.data);
    free(worker->refused);
    free(worker);
    etd_server_tidy(server);
}

static void destroy(etd_worker *worker) {
    uv_handle_t *handles[] = {(uv_handle_t *)&worker->link.poll, (uv_handle_t *)&worker->timer,
                              (uv_handle_t *)&worker->process};
    for (size_t i = 0; i < ETD_COUNT(handles); i++)
        if (handles[i]->loop) {
            worker->open_handles++;
            uv_close(handles[i], on_handle_closed);
        }
}

void etd_worker_kill(etd_worker *worker, const char *fate) {
    (void)snprintf(worker->fate, sizeof worker->fate, "%s", fate);
    worker->state = ETD_WORKER_STOPPING;
    worker->killed = true;
    uv_timer_stop(&worker->timer);
    if (uv_is_active((uv_handle_t *)&worker->process)) /* or its pid may be another's by now */
        uv_process_kill(&worker->process, SIGKILL);
}

static void on_too_slow(uv_timer_t *timer) {
    etd_worker *worker = timer->data;
    const etd_config *config = server_of(worker)->config;
    bool loading = worker->state == ETD_WORKER_LOADING;
    char fate[128];
    (void)snprintf(fate, sizeof fate, "was killed, as it did not %s within %g s",
                   loading ? "load the program" : "stop",
                   loading ? config->load_seconds : config->shutdown_seconds);
    server_of(worker)->timeouts++;
    etd_log(ETD_LOG_WARNING, "the worker %d of %s %s", worker->process.pid, worker->label, fate);
    etd_worker_kill(worker, fate);
}

/* With no fate, the worker has gone by itself, and its exit will say how. */
static void await_exit(etd_worker *worker, const char *fate) {
    if (worker->state == ETD_WORKER_STOPPING)
        return;
    (void)snprintf(worker->fate, sizeof worker->fate, "%s", fate);
    worker->state = ETD_WORKER_STOPPING;
    shutdown(worker->link.channel.fd, SHUT_WR);
    double seconds = server_of(worker)->config->shutdown_seconds;
    uv_timer_start(&worker->timer, on_too_slow, etd_milliseconds(seconds), 0);
}

void etd_worker_stop(etd_worker *worker, const char *fate) {
    if (worker->state == ETD_WORKER_LOADING)
        etd_worker_kill(worker, fate);
    else
        await_exit(worker, fate);
}

static etd_status accept_program(etd_worker *worker, const Etd__Loaded *loaded, etd_error *err) {
    if (loaded->code != ETD_OK) {
        etd_status code =
            loaded->code > 0 && loaded->code < ETD_E_INTERNAL ? (etd_status)loaded->code : ETD_E_INTERNAL;
        return etd_fail(err, code, "%s", loaded->error);
    }
    if (!(worker->signatures.data = malloc(loaded->program.len + 1)))
        return etd_no_memory(err);
    if ((worker->signatures.len = loaded->program.len))
        memcpy(worker->signatures.data, loaded->program.data, loaded->program.len);
    worker->memory_bytes = 0;
    ETD_TRY(etd_registry_make_room(worker->key.owner, loaded->memory_bytes, 0, err));
    worker->memory_bytes = loaded->memory_bytes;
    worker->state_bytes = loaded->state_bytes;
    return ETD_OK;
}

static void on_loaded(etd_worker *worker, const Etd__Loaded *loaded) {
    etd_server *server = server_of(worker);
    etd_error err;
    if (accept_program(worker, loaded, &err) != ETD_OK) {
        await_exit(worker, "could not load its program");
        etd_openings_resume(worker, &err, loaded->file_changed);
        return;
    }
    if (server->config->sandbox.enabled) {
        if (!loaded->landlock && server->landlock)
            etd_log(ETD_LOG_WARNING,
                    "this kernel has no Landlock, so workers can open any file that etd can");
        server->landlock = loaded->landlock != 0;
    }
    server->loads += worker->key.n_files > 0;
    worker->state = ETD_WORKER_READY;
    worker->load_ns = etd_now_ns() - worker->started_ns;
    uv_timer_stop(&worker->timer);
    etd_log(*worker->key.name ? ETD_LOG_INFO : ETD_LOG_DEBUG, "worker %d loaded %s in %.1f ms",
            worker->process.pid, worker->label, (double)worker->load_ns / 1e6);
    etd_registry_supersede(worker);
    etd_openings_resume(worker, NULL, false);
}

static etd_status read_reports(etd_worker *worker) {
    etd_channel *channel = &worker->link.channel;
    etd_scratch *scratch = &server_of(worker)->scratch;
    ETD_TRY(etd_channel_read(channel, NULL));
    while (etd_channel_ready(channel)) {
        etd_scratch_reset(scratch);
        const Etd__Report *report = etd_channel_take(channel, &etd__report__descriptor, scratch, NULL);
        if (!report || channel->n_fds)
            return ETD_E_PROTOCOL;
        if (report->loaded && worker->state == ETD_WORKER_LOADING)
            on_loaded(worker, report->loaded);
        else if (report->busy)
            etd_watch_begin(worker);
        else if (report->device_failed)
            worker->retired = true;
        etd_registry_settle(worker);
    }
    return ETD_OK;
}

static void lose(etd_worker *worker, etd_status status) {
    etd_link_watch(&worker->link, 0, NULL);
    if (status == ETD_E_REOPEN)
        await_exit(worker, "");
    else if (status == ETD_E_MEMORY)
        await_exit(worker, "was stopped, as the daemon ran out of memory");
    else
        etd_worker_kill(worker, "was killed, as the daemon could not talk to it");
}

static void on_socket(uv_poll_t *poll, int result, int events) {
    etd_worker *worker = poll->data;
    /* A socket that has failed may still hold the worker's last words. */
    etd_status status = result < 0 || (events & UV_READABLE) ? read_reports(worker) : ETD_OK;
    if (status != ETD_OK || result < 0)
        lose(worker, status == ETD_OK ? ETD_E_REOPEN : status);
    else if (events & UV_WRITABLE)
        etd_worker_flush(worker);
}

bool etd_worker_flush(etd_worker *worker) {
    etd_status status = etd_channel_flush(&worker->link.channel, NULL);
    etd_grant *grant;
    TAILQ_FOREACH (grant, &worker->grants, entry)
        if (status == ETD_OK && !grant->handed_over)
            status = etd_grant_hand_over(grant);
    if (status != ETD_OK && status != ETD_E_LIMIT) {
        lose(worker, status);
        return false;
    }
    bool more = status == ETD_E_LIMIT || etd_channel_has_output(&worker->link.channel);
    etd_link_watch(&worker->link, UV_READABLE | (more ? UV_WRITABLE : 0), on_socket);
    return true;
}

/* Returns whether it crashed. */
static bool explain_exit(const etd_worker *worker, int64_t code, int signal, char *text, size_t size) {
    bool as_told = *worker->fate && !code && (!signal || (worker->killed && signal == SIGKILL));
    if (as_told || code == ETD_EXIT_NO_MEMORY)
        (void)snprintf(text, size, "%s", as_told ? worker->fate : "ran out of memory");
    else if (signal)
        (void)snprintf(text, size, "was killed by signal %d (%s)", signal,
                       signal == SIGKILL ? "from someone, or for want of memory" : strsignal(signal));
    else
        (void)snprintf(text, size, "exited with status %d", (int)code);
    return !as_told && code != ETD_EXIT_NO_MEMORY;
}

static void on_worker_exit(uv_process_t *process, int64_t code, int signal) {
    etd_worker *worker = process->data;
    etd_server *server = server_of(worker);
    if (worker->state == ETD_WORKER_LOADING)
        (void)read_reports(worker); /* its last words may not have been read yet */
    worker->state = ETD_WORKER_STOPPING;
    char how[sizeof worker->fate];
    bool crashed = explain_exit(worker, code, signal, how, sizeof how);
    server->crashes += crashed;
    const char *when = !crashed                                    ? ""
                       : !worker->load_ns                          ? " while it loaded the program"
                       : etd_worker_monitor(worker)->running_since ? " during a call"
                                                                   : "";
    etd_log(crashed || code ? ETD_LOG_ERROR : ETD_LOG_DEBUG, "the worker %d of %s %s%s", process->pid,
            worker->label, how, when);

    etd_error why;
    etd_error_set(&why, ETD_E_REOPEN, "the program's worker %s%s", how, when);
    etd_openings_resume(worker, &why, false);
    etd_error_set(&why, ETD_E_REOPEN, "the program's worker %s%s: open the program again", how, when);
    while (!TAILQ_EMPTY(&worker->grants))
        etd_grant_end(TAILQ_FIRST(&worker->grants), &why);
    TAILQ_REMOVE(&server->workers, worker, entry);
    destroy(worker);
}

static etd_status spawn(etd_worker *worker, const int *fds, etd_error *err) {
    etd_server *server = server_of(worker);
    int ends[2];
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends))
        return etd_fail(err, ETD_E_LIMIT, "the daemon cannot make a socket: %s", strerror(errno));
    etd_status status = etd_link_init(&worker->link, server->loop, ends[0], REPORT_BYTES, worker, err);
    if (status == ETD_OK)
        status = etd_worker_order_load(worker, fds, err);
    if (status == ETD_OK) {
        uv_stdio_container_t streams[] = {{UV_IGNORE},
                                          {UV_INHERIT_FD, .data.fd = STDERR_FILENO},
                                          {UV_INHERIT_FD, .data.fd = STDERR_FILENO},
                                          {UV_INHERIT_FD, .data.fd = ends[1]}};
        uv_process_options_t options = {.exit_cb = on_worker_exit,
                                        .file = server->worker_path,
                                        .args = (char *[]){(char *)server->worker_path, NULL},
                                        .stdio = streams,
                                        .stdio_count = ETD_COUNT(streams)};
        int result = uv_spawn(server->loop, &worker->process, &options);
        if (result)
            status = etd_fail(err, ETD_E_INTERNAL, "cannot start %s: %s", server->worker_path,
                              uv_strerror(result));
    }
    close(ends[1]);
    return status;
}

etd_status etd_worker_start(const etd_key *key, const char *label, const int *fds, etd_worker **result,
                            etd_error *err) {
    etd_server *server = key->owner->server;
    uint64_t bytes = 0; /* until it says what it needs */
    for (size_t i = 0; i < key->n_files; i++)
        bytes += ETD_MIN(key->stamps[i].size, UINT64_MAX / ETD_WIRE_MAX_FILES);
    ETD_TRY(etd_registry_make_room(key->owner, bytes, 1, err));
    etd_worker *worker = calloc(1, sizeof *worker);
    if (!worker)
        return etd_no_memory(err);
    worker->key = *key;
    key->owner->holds++;
    (void)snprintf(worker->label, sizeof worker->label, "%s", label);
    worker->retired = !key->trusted && !*key->name; /* as nothing could find it again */
    worker->memory_bytes = bytes;
    worker->started_ns = etd_now_ns();
    worker->link.channel.fd = -1;
    TAILQ_INIT(&worker->grants);
    uv_timer_init(server->loop, &worker->timer);
    worker->timer.data = worker->process.data = worker;
    etd_status status = spawn(worker, fds, err);
    if (status != ETD_OK) {
        destroy(worker);
        return status;
    }
    TAILQ_INSERT_TAIL(&server->workers, worker, entry);
    uv_timer_start(&worker->timer, on_too_slow, etd_milliseconds(server->config->load_seconds), 0);
    etd_worker_flush(worker);
    *result = worker;
    return ETD_OK;
}
