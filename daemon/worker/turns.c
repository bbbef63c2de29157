/* The worker's loop. Users take turns, and so do each user's contexts. A turn is one request, and no client
 * is ever waited for: one that stalls, or does not read its reply, only loses its own turns. */
#include <errno.h>
#include <poll.h>
#include <pthread.h>
#include <stdlib.h>
#include <sys/epoll.h>
#include <unistd.h>

#include "worker/worker.h"

enum { EVENTS = 64, MESSAGES_PER_TURN = 8, BILLION = 1000000000, LONGEST_REST = 2 * BILLION };

typedef struct loop {
    etd_service *service;
    int epoll;
    LIST_HEAD(, etd_tenant) tenants;
    LIST_HEAD(, etd_session) sessions;
    uint32_t n_queued;
    uint64_t turns, rest_until;
    bool stopping;
} loop;

static atomic_uint sessions_closing;

static void *close_and_free(void *data) {
    etd_session *session = data;
    etd_channel_close(&session->channel);
    free(session);
    sessions_closing--;
    return NULL;
}

/* The session must not be queued. */
static void end_session(loop *l, etd_session *session) {
    etd_session_clear(l->service, session);
    LIST_REMOVE(session, link);
    if (!--session->tenant->n_sessions) {
        LIST_REMOVE(session->tenant, link);
        free(session->tenant);
    }
    epoll_ctl(l->epoll, EPOLL_CTL_DEL, session->channel.fd, NULL);
    /* When stopping, the socket stays up, so that the daemon can tell the client why. */
    pthread_t closer;
    sessions_closing++;
    if (!l->stopping && !etd_channel_hang_up(&session->channel) &&
        !pthread_create(&closer, NULL, close_and_free, session))
        pthread_detach(closer);
    else
        close_and_free(session);
}

static void expel(loop *l, etd_session *session, etd_error *why) {
    etd_error_prefix(why, "the worker closed this context");
    why->code = ETD_E_REOPEN;
    (void)etd_channel_send_failure(&session->channel, why);
    end_session(l, session);
}

static void enqueue(loop *l, etd_session *session) {
    LIST_INSERT_HEAD(&session->tenant->queue, session, queue_link);
    session->queued = true;
    session->tenant->n_queued++;
    atomic_store_explicit(&l->service->monitor->queued, ++l->n_queued, memory_order_relaxed);
}

/* Of the user who was served longest ago, the context that was. */
static etd_session *dequeue(loop *l) {
    etd_tenant *tenant, *next = NULL;
    LIST_FOREACH (tenant, &l->tenants, link)
        if (tenant->n_queued && (!next || tenant->last_turn < next->last_turn))
            next = tenant;
    if (!next)
        return NULL;
    etd_session *session = LIST_FIRST(&next->queue), *other;
    LIST_FOREACH (other, &next->queue, queue_link)
        if (other->last_turn <= session->last_turn)
            session = other;
    LIST_REMOVE(session, queue_link);
    session->queued = false;
    next->n_queued--;
    next->last_turn = session->last_turn = ++l->turns;
    atomic_store_explicit(&l->service->monitor->queued, --l->n_queued, memory_order_relaxed);
    return session;
}

/* Queues the session, or listens for whatever it now waits on. */
static void settle(loop *l, etd_session *session) {
    bool writing = etd_channel_has_output(&session->channel);
    if (writing != session->writing) {
        struct epoll_event event = {.events = writing ? EPOLLOUT : EPOLLIN, .data.ptr = session};
        epoll_ctl(l->epoll, EPOLL_CTL_MOD, session->channel.fd, &event);
        session->writing = writing;
    }
    if (!writing && !l->stopping && etd_channel_ready(&session->channel))
        enqueue(l, session);
}

static uint64_t begin_work(loop *l, const etd_tenant *tenant) {
    etd_monitor *monitor = l->service->monitor;
    uint64_t now = etd_now_ns();
    atomic_store_explicit(&monitor->running_uid, tenant->uid, memory_order_relaxed);
    monitor->running_since = now;
    if (!monitor->watched) {
        monitor->watched = true;
        Etd__Empty busy = ETD__EMPTY__INIT;
        Etd__Report report = ETD__REPORT__INIT;
        report.busy = &busy;
        (void)etd_channel_send(l->service->daemon, &report.base, NULL, 0, NULL);
    }
    return now;
}

static void end_work(loop *l, uint64_t began) {
    etd_monitor *monitor = l->service->monitor;
    uint64_t now = etd_now_ns(), pace = monitor->pace;
    if (pace > ETD_FULL_PACE) {
        uint64_t rest = (now - began) * (pace - ETD_FULL_PACE) / ETD_FULL_PACE;
        l->rest_until = now + ETD_MIN(rest, LONGEST_REST);
    }
    monitor->busy_ns += now - began;
    atomic_store_explicit(&monitor->running_since, 0, memory_order_release);
}

static void rest(loop *l) {
    uint64_t now = etd_now_ns(), until = l->rest_until;
    l->rest_until = 0;
    if (until <= now)
        return;
    struct timespec wake = {(time_t)(until / BILLION), (long)(until % BILLION)};
    l->service->monitor->resting = true;
    clock_nanosleep(CLOCK_MONOTONIC, TIMER_ABSTIME, &wake, NULL);
    l->service->monitor->resting = false;
    l->service->monitor->busy_ns += etd_now_ns() - now;
}

/* The regions that a request brings with it come in the same turn. */
static etd_status handle_request(loop *l, etd_session *session, etd_error *err) {
    etd_channel *channel = &session->channel;
    for (int i = 0; i < MESSAGES_PER_TURN && etd_channel_ready(channel); i++) {
        etd_scratch_reset(&l->service->scratch);
        const Etd__Request *request =
            etd_channel_take(channel, &etd__request__descriptor, &l->service->scratch, err);
        if (!request)
            return ETD_E_PROTOCOL;
        ETD_TRY(etd_session_handle(l->service, session, request, err));
        ETD_TRY(etd_channel_check_strays(channel, err));
        if (!request->map && !request->unmap)
            break;
        ETD_TRY(etd_channel_read(channel, err));
    }
    return ETD_OK;
}

static void take_turn(loop *l, etd_session *session) {
    etd_error err;
    uint64_t began = begin_work(l, session->tenant);
    etd_status status = handle_request(l, session, &err);
    end_work(l, began);
    if (status == ETD_OK)
        settle(l, session);
    else
        expel(l, session, &err);
}

static void on_session(loop *l, etd_session *session, uint32_t events) {
    session->hung_up |= (events & EPOLLHUP) != 0;
    if (session->queued)
        return;
    etd_error err;
    etd_channel *channel = &session->channel;
    const etd_tenant *tenant = session->tenant;
    if ((session->writing ? etd_channel_flush(channel, &err) : etd_channel_read(channel, &err)) != ETD_OK)
        expel(l, session, &err);
    else if (tenant->n_queued >= tenant->queue_quota && !session->writing && etd_channel_ready(channel))
        take_turn(l, session); /* which refuses a call at once */
    else
        settle(l, session);
}

static etd_tenant *find_tenant(loop *l, uint32_t uid) {
    etd_tenant *tenant;
    LIST_FOREACH (tenant, &l->tenants, link)
        if (tenant->uid == uid)
            return tenant;
    tenant = calloc(1, sizeof *tenant);
    if (tenant) {
        tenant->uid = uid;
        tenant->last_turn = l->turns;
        LIST_INSERT_HEAD(&l->tenants, tenant, link);
    }
    return tenant;
}

static void begin_session(loop *l, const Etd__Serve *serve, int fd) {
    etd_error err;
    (void)etd_no_memory(&err);
    etd_session *session = calloc(1, sizeof *session);
    etd_tenant *tenant = session ? find_tenant(l, serve->uid) : NULL;
    if (!tenant) {
        etd_channel channel = {.fd = fd};
        err.code = ETD_E_REOPEN;
        (void)etd_channel_send_failure(&channel, &err);
        (void)etd_channel_hang_up(&channel);
        etd_channel_close(&channel);
        free(session);
        return;
    }
    tenant->queue_quota = serve->queued_calls;
    tenant->shared_quota = serve->shared_bytes;
    tenant->call_ns = serve->call_ns;
    tenant->n_sessions++;
    session->tenant = tenant;
    session->last_turn = l->turns; /* so that opening anew does not jump the queue */
    session->channel.fd = fd;
    session->channel.limit = ETD_WIRE_WORKER_REQUEST;
    LIST_INSERT_HEAD(&l->sessions, session, link);
    if (epoll_ctl(l->epoll, EPOLL_CTL_ADD, fd, &(struct epoll_event){.events = EPOLLIN, .data.ptr = session}))
        expel(l, session, &err);
}

static etd_status take_orders(loop *l, etd_error *err) {
    while (etd_channel_ready(l->service->daemon)) {
        etd_scratch_reset(&l->service->scratch);
        const Etd__Order *order =
            etd_channel_take(l->service->daemon, &etd__order__descriptor, &l->service->scratch, err);
        if (!order || !order->serve)
            return etd_fail(err, ETD_E_PROTOCOL, "the daemon sent an order that makes no sense");
        int fd;
        ETD_TRY(etd_channel_take_fds(l->service->daemon, &fd, 1, err));
        begin_session(l, order->serve, fd);
    }
    return ETD_OK;
}

static etd_status wait_for_events(loop *l, etd_error *err) {
    struct epoll_event events[EVENTS];
    int count = epoll_wait(l->epoll, events, EVENTS, l->n_queued ? 0 : -1);
    if (count < 0 && errno != EINTR)
        return etd_fail(err, ETD_E_IO, "epoll_wait: %s", strerror(errno));
    etd_status status = ETD_OK;
    for (int i = 0; i < count; i++) {
        if (events[i].data.ptr)
            on_session(l, events[i].data.ptr, events[i].events);
        else if ((status = etd_channel_read(l->service->daemon, err)) == ETD_OK)
            status = take_orders(l, err);
    }
    return status;
}

/* Answers the calls that have been received, and gives each reply a moment to leave. */
static void finish(loop *l) {
    l->stopping = true;
    for (etd_session *session; (session = dequeue(l));)
        take_turn(l, session);
    for (etd_session *session = LIST_FIRST(&l->sessions), *next; session; session = next) {
        next = LIST_NEXT(session, link);
        struct pollfd writable = {.fd = session->channel.fd, .events = POLLOUT};
        while (etd_channel_has_output(&session->channel) && poll(&writable, 1, 1000) > 0 &&
               etd_channel_flush(&session->channel, NULL) == ETD_OK)
            continue;
        end_session(l, session);
    }
    for (int waited_ms = 0; sessions_closing && waited_ms < 1000; waited_ms++)
        poll(NULL, 0, 1);
}

etd_status etd_serve(etd_service *service, etd_error *err) {
    loop l = {.service = service, .epoll = epoll_create1(EPOLL_CLOEXEC)};
    etd_status status = ETD_OK;
    if (l.epoll < 0 ||
        epoll_ctl(l.epoll, EPOLL_CTL_ADD, service->daemon->fd, &(struct epoll_event){.events = EPOLLIN}))
        status = etd_fail(err, ETD_E_IO, "cannot watch the daemon's socket: %s", strerror(errno));
    while (status == ETD_OK && (status = wait_for_events(&l, err)) == ETD_OK) {
        etd_session *session = dequeue(&l);
        if (session && l.rest_until)
            rest(&l);
        if (session)
            take_turn(&l, session);
    }
    finish(&l);
    if (l.epoll >= 0)
        close(l.epoll);
    return status == ETD_E_REOPEN ? ETD_OK : status;
}
