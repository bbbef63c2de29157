/* What a new worker is told. */
#include <limits.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "server/server.h"

static void name_cache(const etd_user *owner, char *path, size_t size) {
    const char *root = owner->server->config->cache_directory;
    if (!root)
        *path = 0;
    else if (owner->uid == ETD_SHARED_UID)
        (void)snprintf(path, size, "%s/shared", root);
    else
        (void)snprintf(path, size, "%s/%u", root, owner->uid);
}

static etd_status send_load(etd_worker *worker, const int *fds, size_t n_fds, etd_scratch *scratch,
                            etd_error *err) {
    const etd_key *key = &worker->key;
    const etd_server *server = key->owner->server;
    const etd_config *config = server->config;

    Etd__Options options = ETD__OPTIONS__INIT;
    options.backend = (char *)key->backend;
    options.strict = key->strict;
    options.no_optimise = key->no_optimise;
    options.describe_only = key->describe_only;
    options.threads = key->threads ? key->threads : config->threads;
    if (config->threads)
        options.threads = ETD_MIN(options.threads, config->threads);

    Etd__Sandbox sandbox = ETD__SANDBOX__INIT;
    sandbox.n_readable = config->sandbox.readable.count;
    sandbox.readable = (char **)config->sandbox.readable.items;
    sandbox.n_devices = config->sandbox.devices.count;
    sandbox.devices = (char **)config->sandbox.devices.items;

    ProtobufCBinaryData stamps[ETD_WIRE_MAX_FILES];
    for (size_t i = 0; i < key->n_files; i++)
        stamps[i] = (ProtobufCBinaryData){sizeof key->stamps[i], (uint8_t *)&key->stamps[i]};

    size_t n_configured = config->plugin_directories.count;
    const char **directories = etd_scratch_alloc(scratch, n_configured + 1, sizeof *directories);
    if (!directories)
        return etd_no_memory(err);
    for (size_t i = 0; i < n_configured; i++)
        directories[i] = config->plugin_directories.items[i];
    directories[n_configured] = server->plugin_directory;

    char cache[PATH_MAX];
    name_cache(key->owner, cache, sizeof cache);
    Etd__Load load = ETD__LOAD__INIT;
    load.n_stamps = key->n_files;
    load.stamps = stamps;
    load.options = &options;
    load.n_plugin_directories = n_configured + 1;
    load.plugin_directories = (char **)directories;
    load.plugin_settings = (char *)config->plugin_settings;
    load.cache_directory = cache;
    load.memory_limit = etd_registry_memory_limit(key->owner);
    load.sandbox = config->sandbox.enabled ? &sandbox : NULL;
    Etd__Order order = ETD__ORDER__INIT;
    order.load = &load;
    return etd_channel_send(&worker->link.channel, &order.base, fds, n_fds, err);
}

etd_status etd_worker_order_load(etd_worker *worker, const int *files, etd_error *err) {
    int fds[1 + ETD_WIRE_MAX_FILES];
    ETD_TRY(etd_mapping_create(sizeof(etd_monitor), &worker->monitor, &fds[0], err));
    memcpy(fds + 1, files, worker->key.n_files * sizeof *fds);
    etd_scratch *scratch = &worker->key.owner->server->scratch;
    etd_scratch_reset(scratch);
    etd_status status = send_load(worker, fds, 1 + worker->key.n_files, scratch, err);
    close(fds[0]);
    return status;
}
