/* The connection to the daemon. */
#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include "internal.h"

enum { GREETING_SECONDS = 20 };

struct etd_client {
    pthread_mutex_t lock;
    unsigned generation;
    struct sockaddr_un address; /* with no path if it was given a descriptor */
    etd_channel channel;
    etd_scratch scratch;
};

static atomic_uint generation;

static void count_fork(void) {
    generation++;
}

static void watch_forks(void) {
    (void)pthread_atfork(NULL, NULL, count_fork);
}

unsigned etd_fork_generation(void) {
    return generation;
}

static etd_status receive(etd_channel *channel, etd_scratch *scratch, Etd__Reply **reply, etd_error *err) {
    while (!etd_channel_ready(channel))
        ETD_TRY(etd_channel_read(channel, err));
    etd_scratch_reset(scratch);
    *reply = etd_channel_take(channel, &etd__reply__descriptor, scratch, err);
    return *reply ? ETD_OK : ETD_E_PROTOCOL;
}

etd_status etd_await_reply(etd_channel *channel, etd_scratch *scratch, Etd__Reply **reply, etd_error *err) {
    *reply = NULL;
    etd_status status = receive(channel, scratch, reply, err);
    if (status == ETD_E_REOPEN)
        return etd_fail(err, status, "the daemon has stopped: open the program again");
    if (status != ETD_OK)
        return status;
    status = (etd_status)(*reply)->code;
    return status == ETD_OK ? ETD_OK : etd_fail(err, status, "%s", (*reply)->error);
}

etd_status etd_exchange(etd_channel *channel, const Etd__Request *request, const int *fds, size_t n_fds,
                        etd_scratch *scratch, Etd__Reply **reply, etd_error *err) {
    *reply = NULL;
    etd_status status = etd_channel_send(channel, &request->base, fds, n_fds, err);
    /* A peer that has hung up may have left its reason. */
    if (status != ETD_OK && status != ETD_E_REOPEN)
        return status;
    return etd_await_reply(channel, scratch, reply, err);
}

static etd_status greet(etd_client *client, etd_error *err) {
    Etd__Hello hello = ETD__HELLO__INIT;
    hello.version = ETD_WIRE_VERSION;
    Etd__Request request = ETD__REQUEST__INIT;
    request.hello = &hello;
    etd_status status = etd_channel_send(&client->channel, &request.base, NULL, 0, err);
    if (status != ETD_OK && status != ETD_E_REOPEN)
        return status;

    int ready;
    do
        ready =
            poll(&(struct pollfd){.fd = client->channel.fd, .events = POLLIN}, 1, GREETING_SECONDS * 1000);
    while (ready < 0 && errno == EINTR);
    if (!ready)
        return etd_fail(err, ETD_E_IO, "the daemon gave no answer in %d s", GREETING_SECONDS);
    Etd__Reply *reply;
    ETD_TRY(etd_await_reply(&client->channel, &client->scratch, &reply, err));
    if (!reply->hello || reply->hello->version != ETD_WIRE_VERSION)
        return etd_fail(err, ETD_E_PROTOCOL, "the daemon does not speak version %d of the protocol",
                        ETD_WIRE_VERSION);
    return ETD_OK;
}

static etd_status dial(etd_client *client, etd_error *err) {
    int fd = client->channel.fd = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);
    int result = -1;
    while (fd >= 0 && (result = connect(fd, (struct sockaddr *)&client->address, sizeof client->address)) &&
           errno == EINTR)
        continue;
    if (!result)
        return greet(client, err);
    etd_status status = errno == ENOENT || errno == ECONNREFUSED ? ETD_E_NOT_FOUND
                        : errno == EACCES                        ? ETD_E_DENIED
                                                                 : ETD_E_IO;
    return etd_fail(err, status, "cannot reach etd at %s: %s", client->address.sun_path, strerror(errno));
}

static etd_status create(int fd, const char *path, etd_client **result, etd_error *err) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, watch_forks);
    etd_client *client = calloc(1, sizeof *client);
    if (!client) {
        if (fd >= 0)
            close(fd);
        return etd_no_memory(err);
    }
    pthread_mutex_init(&client->lock, NULL);
    client->generation = generation;
    client->channel.fd = fd;
    client->channel.limit = ETD_WIRE_REPLY;
    client->address.sun_family = AF_UNIX;
    memcpy(client->address.sun_path, path, strlen(path) + 1);
    etd_status status = fd < 0 ? dial(client, err) : greet(client, err);
    if (status == ETD_OK)
        *result = client;
    else
        etd_disconnect(client);
    return status;
}

etd_status etd_connect(const char *socket_path, etd_client **client, etd_error *err) {
    if (!client)
        return etd_fail(err, ETD_E_USAGE, "etd_connect() needs a place for the client");
    *client = NULL;
    if (!socket_path)
        socket_path = getenv("ETD_SOCKET");
    if (!socket_path || !*socket_path)
        socket_path = ETD_DEFAULT_SOCKET;
    size_t longest = sizeof(*client)->address.sun_path - 1;
    if (strlen(socket_path) > longest)
        return etd_fail(err, ETD_E_USAGE, "the socket's path is longer than %zu bytes: %s", longest,
                        socket_path);
    return create(-1, socket_path, client, err);
}

etd_status etd_connect_fd(int fd, etd_client **client, etd_error *err) {
    int flags = fcntl(fd, F_GETFL);
    if (flags < 0)
        return etd_fail(err, ETD_E_USAGE, "descriptor %d is not open", fd);
    if (!client) {
        close(fd);
        return etd_fail(err, ETD_E_USAGE, "etd_connect_fd() needs a place for the client");
    }
    *client = NULL;
    (void)fcntl(fd, F_SETFL, flags & ~O_NONBLOCK);
    (void)fcntl(fd, F_SETFD, FD_CLOEXEC);
    return create(fd, "", client, err);
}

void etd_disconnect(etd_client *client) {
    if (!client)
        return;
    etd_channel_close(&client->channel);
    etd_scratch_reset(&client->scratch);
    if (client->generation == generation)
        pthread_mutex_destroy(&client->lock);
    free(client);
}

static etd_status lock(etd_client *client, etd_error *err) {
    if (!client)
        return etd_fail(err, ETD_E_USAGE, "the client is NULL");
    if (client->generation != generation)
        return etd_fail(err, ETD_E_USAGE, "this client belongs to the parent process: connect again");
    pthread_mutex_lock(&client->lock);
    return ETD_OK;
}

static etd_status ask_once(etd_client *client, const Etd__Request *request, const int *fds, size_t n_fds,
                           Etd__Reply **reply, etd_error *err) {
    *reply = NULL;
    if (client->channel.fd < 0 && !*client->address.sun_path)
        return etd_fail(err, ETD_E_REOPEN, "the daemon has stopped: connect again");
    etd_status status = client->channel.fd < 0 ? dial(client, err) : ETD_OK;
    if (status == ETD_OK)
        status = etd_exchange(&client->channel, request, fds, n_fds, &client->scratch, reply, err);
    /* Without a reply, there is no telling where the stream stands. */
    if (!*reply || status == ETD_E_PROTOCOL)
        etd_channel_close(&client->channel);
    return status;
}

/* Every request to the daemon can safely be made twice, so one that finds it restarted goes to the new one.
 */
static etd_status ask(etd_client *client, const Etd__Request *request, const int *fds, size_t n_fds,
                      Etd__Reply **reply, etd_error *err) {
    etd_status status = ask_once(client, request, fds, n_fds, reply, err);
    if (status == ETD_E_REOPEN && !*reply)
        status = ask_once(client, request, fds, n_fds, reply, err);
    return status;
}

etd_status etd_client_open(etd_client *client, Etd__Open *open, const int *fds, etd_context **context,
                           etd_error *err) {
    ETD_TRY(lock(client, err));
    Etd__Request request = ETD__REQUEST__INIT;
    request.open = open;
    Etd__Reply *reply;
    int fd;
    etd_status status = ask(client, &request, fds, open->files, &reply, err);
    if (status == ETD_OK)
        status = etd_channel_take_fds(&client->channel, &fd, 1, err);
    if (status == ETD_OK)
        status = etd_context_create(fd, reply->program, context, err);
    pthread_mutex_unlock(&client->lock);
    return status;
}

etd_status etd_copy_json(const Etd__Reply *reply, char **json, etd_error *err) {
    *json = strdup(reply->json);
    return *json ? ETD_OK : etd_no_memory(err);
}

static etd_status query_status(etd_client *client, char **json, etd_error *err) {
    ETD_TRY(lock(client, err));
    Etd__Empty empty = ETD__EMPTY__INIT;
    Etd__Request request = ETD__REQUEST__INIT;
    request.status = &empty;
    Etd__Reply *reply;
    etd_status status = ask(client, &request, NULL, 0, &reply, err);
    if (status == ETD_OK)
        status = etd_copy_json(reply, json, err);
    pthread_mutex_unlock(&client->lock);
    return status;
}

/* Only a worker loads plugins, so one with no program is asked. */
static etd_status query_worker(etd_client *client, Etd__Describe__Topic topic, char **json, etd_error *err) {
    Etd__Open open = ETD__OPEN__INIT;
    etd_context *context = NULL;
    ETD_TRY(etd_client_open(client, &open, NULL, &context, err));
    etd_status status = etd_context_describe(context, topic, json, err);
    etd_close(context);
    return status;
}

etd_status etd_query(etd_client *client, etd_topic topic, char **json, etd_error *err) {
    if (!json)
        return etd_fail(err, ETD_E_USAGE, "etd_query() needs a place for the text");
    *json = NULL;
    switch (topic) {
    case ETD_TOPIC_STATUS:
        return query_status(client, json, err);
    case ETD_TOPIC_BACKENDS:
        return query_worker(client, ETD__DESCRIBE__TOPIC__BACKENDS, json, err);
    case ETD_TOPIC_OPS:
        return query_worker(client, ETD__DESCRIBE__TOPIC__OPS, json, err);
    }
    return etd_fail(err, ETD_E_USAGE, "there is no topic %d", (int)topic);
}
