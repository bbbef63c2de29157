/* The daemon: it admits clients, keeps the register of loaded programs, and watches their workers. All of it
 * runs on one libuv loop, but for the `work` of an errand. */
#ifndef ETD_SERVER_SERVER_H
#define ETD_SERVER_SERVER_H

#include <sys/queue.h>
#include <uv.h>

#include "common/sizes.h"
#include "proto/channel.h"
#include "proto/monitor.h"
#include "proto/shared.h"
#include "proto/stamp.h"
#include "server/config.h"
#include "worker.pb-c.h"

typedef struct etd_server etd_server;
typedef struct etd_user etd_user;
typedef struct etd_connection etd_connection;
typedef struct etd_opening etd_opening;
typedef struct etd_worker etd_worker;

/* Stands for the daemon itself, which owns the shared programs. */
#define ETD_SHARED_UID UINT32_MAX

/* Something that may block. It runs on a thread, one at a time for each user, so that a user whose files hang
 * holds up nobody else. */
typedef struct etd_errand etd_errand;
struct etd_errand {
    STAILQ_ENTRY(etd_errand) link;
    void (*work)(void *data);
    void (*done)(void *data); /* back on the loop */
    void *data;
};

/* Lasts while anything holds it. */
struct etd_user {
    LIST_ENTRY(etd_user) link;
    etd_server *server;
    uint32_t uid;
    size_t holds, connections, contexts;
    size_t descriptors; /* all that the daemon has open for this user */
    uint64_t state_bytes;
    size_t busy_workers; /* at the last look */
    STAILQ_HEAD(, etd_errand) errands;
    uv_work_t running;
};

typedef struct etd_peer {
    pid_t pid;
    uint32_t uid;
    size_t n_groups;
    gid_t *groups;
} etd_peer;

/* A socket on the loop. */
typedef struct etd_link {
    etd_channel channel;
    uv_poll_t poll;
    int events;
} etd_link;

struct etd_connection {
    LIST_ENTRY(etd_connection) entry;
    etd_link link;
    etd_user *user;
    etd_peer peer;
    size_t counted_fds;   /* of the channel's, in the user's count */
    etd_opening *opening; /* the request that it waits on */
    bool greeted, granted;
    etd_errand closing;
};

/* The daemon's side of a context. It keeps a copy of the worker's end of the socket, to see the client leave
 * and to say why a worker has gone. */
typedef struct etd_grant {
    TAILQ_ENTRY(etd_grant) entry;
    etd_link link;
    etd_worker *worker;
    etd_user *user;
    bool handed_over;
    etd_errand closing;
} etd_grant;

/* Two opens with the same key get the same worker. */
typedef struct etd_key {
    etd_user *owner;
    char name[128]; /* or empty */
    char backend[64];
    bool strict, no_optimise, describe_only;
    uint32_t threads;
    bool trusted; /* a change to a file would show in its stamp */
    size_t n_files;
    etd_stamp stamps[ETD_WIRE_MAX_FILES];
} etd_key;

enum { ETD_LABEL_BYTES = 260 };

typedef enum etd_worker_state { ETD_WORKER_LOADING, ETD_WORKER_READY, ETD_WORKER_STOPPING } etd_worker_state;

struct etd_worker {
    TAILQ_ENTRY(etd_worker) entry;
    etd_key key;
    char label[ETD_LABEL_BYTES];
    etd_worker_state state;
    bool retired;     /* it gets no new contexts, and stops with its last */
    bool pinned;      /* preloaded: it stays when idle */
    etd_key *refused; /* a newer version of its files, which would not load */
    char fate[256];   /* why the daemon ended it, if it did */
    bool killed;

    uv_process_t process;
    uv_timer_t timer; /* for loading, lingering or stopping */
    etd_link link;
    int open_handles;
    etd_mapping monitor;
    bool watched;
    int busy_looks;        /* for how many more looks it counts as busy */
    uint64_t work_seen_ns; /* at the last look */

    ProtobufCBinaryData signatures;
    uint64_t memory_bytes, state_bytes;
    uint64_t started_ns, load_ns, idle_since_ns;
    size_t n_grants;
    TAILQ_HEAD(, etd_grant) grants;
    LIST_HEAD(, etd_opening) waiting;
};

typedef struct etd_listener {
    int fd;
    char path[108]; /* empty if the socket is not the daemon's to remove */
    dev_t device;
    ino_t inode;
} etd_listener;

struct etd_server {
    uv_loop_t *loop;
    etd_config *config;
    const char *worker_path, *plugin_directory;
    etd_scratch scratch; /* for the message in hand */
    LIST_HEAD(, etd_user) users;
    LIST_HEAD(, etd_connection) connections;
    TAILQ_HEAD(, etd_worker) workers; /* oldest first */
    etd_user shared;

    uv_timer_t watch_timer;
    uint64_t watched_at_ns, started_ns;
    uint64_t loads, evictions, crashes, timeouts;
    int landlock; /* -1 until a worker has said */
    bool stopping;
};

static inline uint64_t etd_milliseconds(double seconds) {
    return (uint64_t)(seconds * 1e3);
}

static inline etd_monitor *etd_worker_monitor(const etd_worker *worker) {
    return (etd_monitor *)worker->monitor.bytes;
}

/* server.c. The server takes over the configurations. */
void etd_server_init(etd_server *server, uv_loop_t *loop, etd_config *config, const char *worker_path,
                     const char *plugin_directory);
void etd_server_reconfigure(etd_server *server, etd_config *config);
/* The loop ends once running calls have finished. */
void etd_server_stop(etd_server *server);
/* Gives freed memory back to the system, if no client or worker is left. */
void etd_server_tidy(etd_server *server);
void etd_server_free(etd_server *server);

/* listener.c. The path appears only once the socket accepts, and a live socket is never replaced. */
etd_status etd_listen(const char *path, etd_listener *listener, etd_error *err);
void etd_listener_close(etd_listener *listener);

/* manager.c: systemd, or Android's init. The socket is -1 if they passed none. */
int etd_manager_socket(void);
void etd_manager_notify(const char *state);
/* How often to send WATCHDOG=1; 0 for never. */
uint64_t etd_manager_watchdog_ms(void);

/* link.c */
etd_status etd_link_init(etd_link *link, uv_loop_t *loop, int fd, size_t limit, void *data, etd_error *err);
void etd_link_watch(etd_link *link, int events, uv_poll_cb callback);
/* Closes a client's socket without blocking the loop, and then calls the errand's `done`. */
void etd_link_discard(etd_link *link, etd_user *user, etd_errand *errand);

/* users.c */
etd_user *etd_user_hold(etd_server *server, uint32_t uid); /* NULL with no memory */
void etd_user_release(etd_user *user);
void etd_user_send_errand(etd_user *user, etd_errand *errand);
const etd_quotas *etd_user_quotas_of(const etd_user *user);
/* Fails, naming the quota, if `used` is above `quota`. */
etd_status etd_check_quota(const etd_user *user, const char *name, size_t used, size_t quota, etd_error *err);
etd_status etd_peer_identify(int fd, etd_peer *peer, etd_error *err);
bool etd_peer_is_administrator(const etd_peer *peer, const etd_config *config);
/* Anyone is admitted by a rule that names neither users nor groups. */
bool etd_peer_is_admitted(const etd_peer *peer, const etd_people *rule, const etd_config *config);

/* connection.c */
void etd_connection_accept(etd_server *server, int fd);
void etd_connection_close(etd_connection *connection);
/* Each ends the request that the connection waits on. */
void etd_connection_grant(etd_connection *connection, const etd_worker *worker, int fd);
void etd_connection_refuse(etd_connection *connection, const etd_error *why);

/* opening.c */
etd_status etd_opening_begin(etd_connection *connection, const Etd__Open *open, etd_error *err);
void etd_opening_abandon(etd_opening *opening);
void etd_preload(etd_server *server);
/* Tells those who wait on a worker how its load ended: `failure` is NULL if it is ready. */
void etd_openings_resume(etd_worker *worker, const etd_error *failure, bool try_again);

/* key.c. Examining may block. */
etd_status etd_key_examine(etd_key *key, const int *fds, etd_error *err);
bool etd_key_same_request(const etd_key *a, const etd_key *b);
bool etd_key_same_files(const etd_key *a, const etd_key *b);

/* registry.c */
etd_worker *etd_registry_find(const etd_key *key);
/* The worker that serves a named model now, whatever has become of its files. */
etd_worker *etd_registry_current(const etd_key *key);
/* Of one user, or of all for NULL. */
uint64_t etd_registry_memory(const etd_server *server, const etd_user *user);
size_t etd_registry_programs(const etd_server *server, const etd_user *user);
uint64_t etd_registry_memory_limit(const etd_user *user);
/* Evicts idle programs, oldest first, until the user can have so much more. */
etd_status etd_registry_make_room(etd_user *user, uint64_t bytes, size_t programs, etd_error *err);
/* To be called when a worker may have become idle, or has been retired. */
void etd_registry_settle(etd_worker *worker);
/* Retires the workers that held older versions of this one's named model. */
void etd_registry_supersede(const etd_worker *worker);

/* process.c */
etd_status etd_worker_start(const etd_key *key, const char *label, const int *fds, etd_worker **result,
                            etd_error *err);
/* `fate` completes "the worker ...". Stopping lets it finish its calls. */
void etd_worker_stop(etd_worker *worker, const char *fate);
void etd_worker_kill(etd_worker *worker, const char *fate);
/* Sends what waits to be sent. False if the worker turns out to have gone. */
bool etd_worker_flush(etd_worker *worker);

/* order.c */
etd_status etd_worker_order_load(etd_worker *worker, const int *files, etd_error *err);

/* grant.c. Gives the client's end of the socket. ETD_E_REOPEN says that the worker has just gone. */
etd_status etd_grant_create(etd_worker *worker, etd_user *user, int *fd, etd_error *err);
/* ETD_E_LIMIT says that the worker's socket is full for now. */
etd_status etd_grant_hand_over(etd_grant *grant);
/* `why` may be NULL. */
void etd_grant_end(etd_grant *grant, const etd_error *why);

/* watch.c: looks at a busy worker from time to time, until it is idle. */
void etd_watch_begin(etd_worker *worker);

/* status.c: what the peer may see, as text for cJSON_free(); NULL with no memory. */
char *etd_status_json(etd_server *server, const etd_peer *peer);

#endif
