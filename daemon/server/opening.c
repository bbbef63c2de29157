/* An open, from the request to the context: examine the files, find or start a worker, wait for it to load.
 */
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "proto/text.h"
#include "server/server.h"

enum { MOST_TRIES = 3, MOST_THREADS = 1024 };

struct etd_opening {
    LIST_ENTRY(etd_opening) link;
    etd_errand errand;
    etd_user *user;
    etd_connection *connection; /* NULL for a preload, and once the client has left */
    etd_worker *worker;         /* that it waits for */
    bool preload;
    int tries;
    char label[ETD_LABEL_BYTES];
    etd_key key;
    /* A named model's files come first, and are opened here. */
    size_t n_paths;
    char *paths[ETD_WIRE_MAX_FILES];
    int fds[ETD_WIRE_MAX_FILES];
    etd_error failure; /* of examining them */
};

static void close_files(void *data) {
    etd_opening *opening = data;
    for (size_t i = 0; i < opening->key.n_files; i++)
        if (opening->fds[i] >= 0)
            close(opening->fds[i]);
}

static void free_opening(void *data) {
    etd_opening *opening = data;
    for (size_t i = 0; i < opening->n_paths; i++)
        free(opening->paths[i]);
    opening->user->descriptors -= opening->key.n_files;
    etd_user_release(opening->user);
    free(opening);
}

static void end(etd_opening *opening) {
    opening->errand = (etd_errand){.work = close_files, .done = free_opening, .data = opening};
    etd_user_send_errand(opening->user, &opening->errand);
}

static void refuse(etd_opening *opening, const etd_error *why) {
    if (opening->connection)
        etd_connection_refuse(opening->connection, why);
    etd_log(opening->preload ? ETD_LOG_WARNING : ETD_LOG_DEBUG, "cannot load %s: %s", opening->label,
            why->text);
    end(opening);
}

static void examine(etd_opening *opening);

static void grant(etd_opening *opening, etd_worker *worker) {
    int fd = -1;
    etd_error err;
    const etd_model *model = etd_config_model(opening->user->server->config, worker->key.name);
    worker->pinned = model && model->preload && worker->key.owner->uid == ETD_SHARED_UID;
    etd_status status = opening->connection ? etd_grant_create(worker, opening->user, &fd, &err) : ETD_OK;
    if (status == ETD_E_REOPEN && opening->tries < MOST_TRIES) {
        examine(opening);
    } else if (status != ETD_OK) {
        refuse(opening, &err);
    } else {
        if (opening->connection) {
            etd_connection_grant(opening->connection, worker, fd);
            close(fd);
        }
        end(opening);
    }
}

static void grant_now(etd_opening *opening, etd_worker *worker) {
    grant(opening, worker);
    etd_registry_settle(worker);
}

/* A named model whose new files are bad goes on being served from the old ones. */
static void fall_back(etd_opening *opening, const etd_error *why) {
    etd_worker *old = etd_registry_current(&opening->key);
    if (!old) {
        refuse(opening, why);
        return;
    }
    bool may_pass = why->code == ETD_E_LIMIT || why->code == ETD_E_MEMORY;
    bool said = old->refused && opening->failure.code != ETD_OK && !old->refused->trusted; /* still missing */
    etd_log(said ? ETD_LOG_DEBUG : ETD_LOG_WARNING,
            "%s keeps its old version, as the new one does not load: %s", opening->label, why->text);
    if (!may_pass && (old->refused || (old->refused = malloc(sizeof *old->refused))))
        *old->refused = opening->key;
    grant_now(opening, old);
}

static void find_worker(void *data) {
    etd_opening *opening = data;
    if ((!opening->connection && !opening->preload) || opening->user->server->stopping) {
        end(opening);
        return;
    }
    if (opening->failure.code != ETD_OK) {
        fall_back(opening, &opening->failure);
        return;
    }
    etd_error err;
    etd_worker *worker = etd_registry_find(&opening->key);
    if (!worker && etd_worker_start(&opening->key, opening->label, opening->fds, &worker, &err) != ETD_OK) {
        fall_back(opening, &err);
    } else if (worker->state == ETD_WORKER_READY) {
        grant_now(opening, worker);
    } else {
        opening->worker = worker;
        LIST_INSERT_HEAD(&worker->waiting, opening, link);
    }
}

static void examine_files(void *data) {
    etd_opening *opening = data;
    opening->failure.code = ETD_OK;
    opening->key.trusted = false;
    for (size_t i = 0; i < opening->n_paths; i++) {
        if (opening->fds[i] >= 0)
            close(opening->fds[i]);
        opening->fds[i] = open(opening->paths[i], O_RDONLY | O_CLOEXEC | O_NONBLOCK | O_NOCTTY);
        if (opening->fds[i] < 0) {
            etd_error_set(&opening->failure, ETD_E_IO, "the daemon cannot open %s: %s", opening->paths[i],
                          strerror(errno));
            return;
        }
    }
    if (etd_key_examine(&opening->key, opening->fds, &opening->failure) != ETD_OK)
        opening->key.trusted = false;
}

static void examine(etd_opening *opening) {
    opening->tries++;
    opening->errand = (etd_errand){.work = examine_files, .done = find_worker, .data = opening};
    etd_user_send_errand(opening->user, &opening->errand);
}

void etd_openings_resume(etd_worker *worker, const etd_error *failure, bool try_again) {
    for (etd_opening *opening; (opening = LIST_FIRST(&worker->waiting));) {
        LIST_REMOVE(opening, link);
        opening->worker = NULL;
        if (!failure)
            grant(opening, worker);
        else if (try_again && opening->tries < MOST_TRIES)
            examine(opening);
        else
            fall_back(opening, failure);
    }
}

void etd_opening_abandon(etd_opening *opening) {
    etd_worker *worker = opening->worker;
    opening->connection = NULL;
    if (!worker)
        return; /* an errand has it */
    LIST_REMOVE(opening, link);
    end(opening);
    if (LIST_EMPTY(&worker->waiting) && worker->state == ETD_WORKER_LOADING)
        etd_worker_kill(worker, "was no longer wanted");
}

static etd_status copy_name(char *to, size_t size, const char *name, const char *what, etd_error *err) {
    if ((size_t)snprintf(to, size, "%s", name) >= size)
        return etd_fail(err, ETD_E_USAGE, "the name of a %s may have %zu bytes at most", what, size - 1);
    return ETD_OK;
}

static etd_status add_path(etd_opening *opening, const char *path, etd_error *err) {
    if (!(opening->paths[opening->n_paths] = strdup(path)))
        return etd_no_memory(err);
    opening->fds[opening->n_paths++] = -1;
    opening->key.n_files++;
    opening->user->descriptors++;
    return ETD_OK;
}

static etd_status use_model(etd_opening *opening, const etd_model *model, etd_error *err) {
    etd_key *key = &opening->key;
    (void)snprintf(opening->label, sizeof opening->label, "@%s", model->name);
    ETD_TRY(copy_name(key->name, sizeof key->name, model->name, "model", err));
    ETD_TRY(copy_name(key->backend, sizeof key->backend, model->backend, "backend", err));
    key->strict = model->strict;
    key->no_optimise = !model->optimise;
    key->threads = model->threads;
    key->owner = model->shared ? &opening->user->server->shared : opening->user;
    ETD_TRY(add_path(opening, model->path, err));
    for (size_t i = 0; i < model->data.count; i++)
        ETD_TRY(add_path(opening, model->data.items[i], err));
    return ETD_OK;
}

static etd_status use_name(etd_opening *opening, const etd_peer *peer, const char *name, etd_error *err) {
    const etd_config *config = opening->user->server->config;
    const etd_model *model = etd_config_model(config, name);
    if (!model)
        return etd_fail(err, ETD_E_NOT_FOUND, "the daemon's configuration names no model '%s'", name);
    if (!etd_peer_is_admitted(peer, &model->access, config))
        return etd_fail(err, ETD_E_DENIED, "the daemon's configuration gives user %u no access to this model",
                        peer->uid);
    return use_model(opening, model, err);
}

/* What a client asks for is added to what the configuration says. */
static etd_status use_options(etd_key *key, const Etd__Options *options, etd_error *err) {
    if (options->threads > MOST_THREADS)
        return etd_fail(err, ETD_E_LIMIT, "%u threads were asked for, and the most is %d", options->threads,
                        MOST_THREADS);
    if (*options->backend)
        ETD_TRY(copy_name(key->backend, sizeof key->backend, options->backend, "backend", err));
    key->strict |= options->strict != 0;
    key->no_optimise |= options->no_optimise != 0;
    key->describe_only = options->describe_only;
    key->threads = options->threads ? options->threads : key->threads;
    return ETD_OK;
}

static etd_status read_request(etd_opening *opening, etd_connection *connection, const Etd__Open *open,
                               etd_error *err) {
    etd_key *key = &opening->key;
    (void)snprintf(opening->label, sizeof opening->label, "%s", open->files ? open->label : "(no program)");
    if (*open->name)
        ETD_TRY(use_name(opening, &connection->peer, open->name, err));
    etd_text_clean(opening->label);
    if (open->files > ETD_WIRE_MAX_FILES - key->n_files)
        return etd_fail(err, ETD_E_PROTOCOL, "a program may have %d files at most", ETD_WIRE_MAX_FILES);
    ETD_TRY(etd_channel_take_fds(&connection->link.channel, opening->fds + key->n_files, open->files, err));
    key->n_files += open->files;
    opening->user->descriptors += open->files;

    etd_key configured = *key;
    if (open->options)
        ETD_TRY(use_options(key, open->options, err));
    /* Others share a model only as the configuration has it, and with a client's files it is that no more. */
    if (open->files || !etd_key_same_request(key, &configured))
        key->owner = opening->user;
    if (open->files)
        key->name[0] = 0;
    return ETD_OK;
}

static etd_opening *create(etd_user *user) {
    etd_opening *opening = calloc(1, sizeof *opening);
    if (opening) {
        opening->user = opening->key.owner = user;
        user->holds++;
    }
    return opening;
}

etd_status etd_opening_begin(etd_connection *connection, const Etd__Open *open, etd_error *err) {
    etd_opening *opening = create(connection->user);
    if (!opening)
        return etd_no_memory(err);
    etd_status status = read_request(opening, connection, open, err);
    if (status != ETD_OK) {
        end(opening);
        return status;
    }
    opening->connection = connection;
    connection->opening = opening;
    examine(opening);
    return ETD_OK;
}

void etd_preload(etd_server *server) {
    for (size_t i = 0; i < server->config->n_models; i++) {
        const etd_model *model = &server->config->models[i];
        etd_opening *opening = model->preload ? create(&server->shared) : NULL;
        if (!opening)
            continue;
        etd_error err;
        opening->preload = true;
        if (use_model(opening, model, &err) == ETD_OK)
            examine(opening);
        else
            refuse(opening, &err);
    }
}
