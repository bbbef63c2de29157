/* Contexts: a socket from a client to a worker, counted against the client's quotas. */
#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

#include "server/server.h"

static void close_socket(void *data) {
    etd_grant *grant = data;
    etd_channel_close(&grant->link.channel);
}

static void free_grant(void *data) {
    etd_grant *grant = data;
    grant->user->descriptors--;
    etd_user_release(grant->user);
    free(grant);
}

static void on_closed(uv_handle_t *handle) {
    etd_grant *grant = handle->data;
    grant->closing = (etd_errand){.work = close_socket, .done = free_grant, .data = grant};
    etd_link_discard(&grant->link, grant->user, &grant->closing);
}

void etd_grant_end(etd_grant *grant, const etd_error *why) {
    etd_worker *worker = grant->worker;
    if (why)
        (void)etd_channel_send_failure(&grant->link.channel, why);
    TAILQ_REMOVE(&worker->grants, grant, entry);
    worker->n_grants--;
    grant->user->contexts--;
    grant->user->state_bytes -= worker->state_bytes;
    uv_close((uv_handle_t *)&grant->link.poll, on_closed);
    etd_registry_settle(worker);
}

static void on_hang_up(uv_poll_t *poll, int result, int events) {
    (void)result;
    (void)events;
    etd_grant_end(poll->data, NULL);
}

etd_status etd_grant_hand_over(etd_grant *grant) {
    const etd_quotas *quotas = etd_user_quotas_of(grant->user);
    Etd__Serve serve = ETD__SERVE__INIT;
    serve.uid = grant->user->uid;
    serve.queued_calls = quotas->queued_calls;
    serve.shared_bytes = (uint64_t)quotas->memory_mb << 20;
    serve.call_ns = (uint64_t)(quotas->call_seconds * 1e9);
    Etd__Order order = ETD__ORDER__INIT;
    order.serve = &serve;
    ETD_TRY(etd_channel_send(&grant->worker->link.channel, &order.base, &grant->link.channel.fd, 1, NULL));
    grant->handed_over = true;
    return ETD_OK;
}

static etd_status make_socket(etd_grant *grant, int *client_end, etd_error *err) {
    int ends[2];
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends))
        return etd_fail(err, ETD_E_LIMIT, "the daemon cannot make a socket: %s", strerror(errno));
    etd_status status = etd_link_init(&grant->link, grant->user->server->loop, ends[0], 0, grant, err);
    *client_end = ends[1];
    if (status != ETD_OK) {
        close(ends[0]);
        close(ends[1]);
    }
    return status;
}

etd_status etd_grant_create(etd_worker *worker, etd_user *user, int *fd, etd_error *err) {
    const etd_quotas *quotas = etd_user_quotas_of(user);
    if (worker->state != ETD_WORKER_READY)
        return etd_fail(err, ETD_E_REOPEN, "the worker has just gone");
    ETD_TRY(etd_check_quota(user, "contexts", user->contexts + 1, quotas->contexts, err));
    ETD_TRY(etd_check_quota(user, "descriptors", user->descriptors + 1, quotas->descriptors, err));
    worker->idle_since_ns = 0;
    if (worker->state_bytes && etd_registry_make_room(user, worker->state_bytes, 0, err) != ETD_OK)
        return etd_wrap(err, "the context's state");
    etd_grant *grant = calloc(1, sizeof *grant);
    if (!grant)
        return etd_no_memory(err);
    grant->worker = worker;
    grant->user = user;
    etd_status status = make_socket(grant, fd, err);
    if (status != ETD_OK) {
        free(grant);
        return status;
    }
    user->holds++;
    user->contexts++;
    user->descriptors++;
    user->state_bytes += worker->state_bytes;
    worker->n_grants++;
    TAILQ_INSERT_TAIL(&worker->grants, grant, entry);
    etd_link_watch(&grant->link, UV_DISCONNECT, on_hang_up);
    if (etd_worker_flush(worker))
        return ETD_OK;
    close(*fd);
    return etd_fail(err, ETD_E_REOPEN, "the worker has just gone");
}
