/* Who is asking, what they may do, and what is being done for them. */
#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

#include "server/server.h"

etd_user *etd_user_hold(etd_server *server, uint32_t uid) {
    etd_user *user;
    LIST_FOREACH (user, &server->users, link)
        if (user->uid == uid)
            break;
    if (!user && (user = calloc(1, sizeof *user))) {
        user->server = server;
        user->uid = uid;
        STAILQ_INIT(&user->errands);
        LIST_INSERT_HEAD(&server->users, user, link);
    }
    if (user)
        user->holds++;
    return user;
}

void etd_user_release(etd_user *user) {
    if (--user->holds)
        return;
    LIST_REMOVE(user, link);
    free(user);
}

static void start_errand(etd_user *user);

static void run_errand(uv_work_t *work) {
    etd_errand *errand = work->data;
    errand->work(errand->data);
}

static void end_errand(uv_work_t *work, int status) {
    (void)status;
    etd_user *user = (etd_user *)((char *)work - offsetof(etd_user, running));
    etd_errand *errand = work->data;
    STAILQ_REMOVE_HEAD(&user->errands, link);
    if (!STAILQ_EMPTY(&user->errands))
        start_errand(user);
    errand->done(errand->data);
    etd_user_release(user);
}

static void start_errand(etd_user *user) {
    user->running.data = STAILQ_FIRST(&user->errands);
    uv_queue_work(user->server->loop, &user->running, run_errand, end_errand);
}

void etd_user_send_errand(etd_user *user, etd_errand *errand) {
    bool first = STAILQ_EMPTY(&user->errands);
    user->holds++;
    STAILQ_INSERT_TAIL(&user->errands, errand, link);
    if (first)
        start_errand(user);
}

const etd_quotas *etd_user_quotas_of(const etd_user *user) {
    return etd_config_quotas(user->server->config, user->uid);
}

etd_status etd_check_quota(const etd_user *user, const char *name, size_t used, size_t quota,
                           etd_error *err) {
    if (used > quota)
        return etd_fail(err, ETD_E_LIMIT, "user %u has reached the quota of %zu %s", user->uid, quota, name);
    return ETD_OK;
}

etd_status etd_peer_identify(int fd, etd_peer *peer, etd_error *err) {
    struct ucred who;
    if (getsockopt(fd, SOL_SOCKET, SO_PEERCRED, &who, &(socklen_t){sizeof who}) || who.uid == ETD_SHARED_UID)
        return etd_fail(err, ETD_E_DENIED, "the daemon cannot tell who is connecting");
    /* Asked with no room, the kernel says how much the supplementary groups need. */
    socklen_t size = 0;
    (void)getsockopt(fd, SOL_SOCKET, SO_PEERGROUPS, NULL, &size);
    *peer = (etd_peer){who.pid, who.uid, 1, malloc(size + sizeof(gid_t))};
    if (!peer->groups)
        return etd_no_memory(err);
    peer->groups[0] = who.gid;
    if (size && !getsockopt(fd, SOL_SOCKET, SO_PEERGROUPS, peer->groups + 1, &size))
        peer->n_groups += size / sizeof(gid_t);
    return ETD_OK;
}

static bool has_id(const etd_ids *ids, uint32_t id) {
    for (size_t i = 0; i < ids->count; i++)
        if (ids->items[i] == id)
            return true;
    return false;
}

static bool is_among(const etd_peer *peer, const etd_people *people) {
    for (size_t i = 0; i < peer->n_groups; i++)
        if (has_id(&people->groups, peer->groups[i]))
            return true;
    return has_id(&people->users, peer->uid);
}

bool etd_peer_is_administrator(const etd_peer *peer, const etd_config *config) {
    return peer->uid == 0 || peer->uid == geteuid() || is_among(peer, &config->administrators);
}

bool etd_peer_is_admitted(const etd_peer *peer, const etd_people *rule, const etd_config *config) {
    return (!rule->users.given && !rule->groups.given) || is_among(peer, rule) ||
           etd_peer_is_administrator(peer, config);
}
