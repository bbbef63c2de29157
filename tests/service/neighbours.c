/* How much a client that misbehaves slows another client of the same program.
 *
 *     neighbours [SECONDS]
 *
 * Prints the other client's 99th percentile beside each kind, and its ratio to that beside a well-behaved
 * busy client. The kinds alternate in short rounds, so that the machine's moods fall on all alike. */
#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <sys/wait.h>
#include <unistd.h>

#include "common/sizes.h"
#include "proto/channel.h"
#include "proto/shared.h"
#include "rig.h"

enum { ROUNDS = 5, MOST_CALLS = 1 << 18, ELEMENTS = 192, REGION_BYTES = 4096 };

static const char model[] = RIG_MODEL("work");
static rig daemon_rig;
static etd_scratch scratch;

/* The misbehaving clients speak the protocol themselves, and carry on whatever the answer. */
static bool tell(etd_channel *channel, const Etd__Request *request, int fd) {
    return etd_channel_send(channel, &request->base, &fd, fd >= 0, NULL) == ETD_OK;
}

static bool hear(etd_channel *channel) {
    while (!etd_channel_ready(channel))
        if (etd_channel_read(channel, NULL) != ETD_OK)
            return false;
    etd_scratch_reset(&scratch);
    return etd_channel_take(channel, &etd__reply__descriptor, &scratch, NULL);
}

static void connect_raw(etd_channel *daemon) {
    struct sockaddr_un address = {AF_UNIX};
    memcpy(address.sun_path, daemon_rig.socket, sizeof daemon_rig.socket);
    *daemon = (etd_channel){socket(AF_UNIX, SOCK_STREAM, 0), ETD_WIRE_REPLY};
    Etd__Hello hello = ETD__HELLO__INIT;
    hello.version = ETD_WIRE_VERSION;
    Etd__Request request = ETD__REQUEST__INIT;
    request.hello = &hello;
    if (connect(daemon->fd, (struct sockaddr *)&address, sizeof address) || !tell(daemon, &request, -1) ||
        !hear(daemon))
        rig_fail("cannot connect");
}

static void open_raw(etd_channel *daemon, etd_channel *worker) {
    connect_raw(daemon);
    Etd__Open program = ETD__OPEN__INIT;
    program.files = 1;
    Etd__Request request = ETD__REQUEST__INIT;
    request.open = &program;
    int fd = open(model, O_RDONLY);
    *worker = (etd_channel){.limit = ETD_WIRE_REPLY};
    if (!tell(daemon, &request, fd) || !hear(daemon) ||
        etd_channel_take_fds(daemon, &worker->fd, 1, NULL) != ETD_OK)
        rig_fail("cannot open %s", model);
    close(fd);
}

static bool ask_status(etd_channel *daemon, int fd) {
    Etd__Empty empty = ETD__EMPTY__INIT;
    Etd__Request request = ETD__REQUEST__INIT;
    request.status = &empty;
    return tell(daemon, &request, fd);
}

/* With its input in the message, or in region 1. */
static bool send_call(etd_channel *worker, bool in_place, int fd) {
    static uint8_t zeros[ELEMENTS * sizeof(float)];
    Etd__Place place = ETD__PLACE__INIT;
    place.region = 1;
    place.size = sizeof zeros;
    Etd__Value input = ETD__VALUE__INIT;
    input.type = ETD_WIRE_TENSOR;
    input.dtype = ETD_FLOAT32;
    input.n_shape = 1;
    input.shape = &(int64_t){ELEMENTS};
    input.place = in_place ? &place : NULL;
    input.data = (ProtobufCBinaryData){in_place ? 0 : sizeof zeros, zeros};
    Etd__Call call = ETD__CALL__INIT;
    call.n_inputs = 1;
    call.inputs = &(Etd__Value *){&input};
    Etd__Request request = ETD__REQUEST__INIT;
    request.call = &call;
    return tell(worker, &request, fd);
}

static bool send_region(etd_channel *worker, int fd) {
    Etd__Map map = ETD__MAP__INIT;
    map.region = 1;
    Etd__Request request = ETD__REQUEST__INIT;
    request.map = &map;
    return tell(worker, &request, fd);
}

static void behave(etd_channel *daemon, etd_channel *worker) {
    (void)daemon;
    while (send_call(worker, false, -1) && hear(worker))
        continue;
}

static void stall(etd_channel *daemon, etd_channel *worker) {
    static const char half[] = {100, 0, 0, 0, 50};
    if (write(daemon->fd, half, sizeof half) > 0 && write(worker->fd, half, sizeof half) > 0)
        pause();
}

static void never_read(etd_channel *daemon, etd_channel *worker) {
    while (send_call(worker, false, -1) && ask_status(daemon, -1))
        continue;
}

static void flood_worker(etd_channel *daemon, etd_channel *worker) {
    (void)daemon;
    for (int i = 0; i < 64; i++)
        send_call(worker, false, -1);
    behave(daemon, worker);
}

static void flood_daemon(etd_channel *daemon, etd_channel *worker) {
    (void)worker;
    for (int i = 0; i < 64; i++)
        ask_status(daemon, -1);
    while (ask_status(daemon, -1) && hear(daemon))
        continue;
}

static void send_strays(etd_channel *daemon, etd_channel *worker) {
    int fd = open(model, O_RDONLY);
    if (send_call(worker, false, fd) && ask_status(daemon, fd))
        while (hear(worker) || hear(daemon))
            continue;
    close(fd);
}

static void shrink(etd_channel *daemon, etd_channel *worker) {
    (void)daemon;
    int fd = etd_memfd("unsealed");
    if (!ftruncate(fd, REGION_BYTES) && send_region(worker, fd) && send_call(worker, true, -1) &&
        !ftruncate(fd, 0))
        while (hear(worker))
            continue;
    close(fd);
}

static void rewrite(etd_channel *daemon, etd_channel *worker) {
    (void)daemon;
    int fd;
    etd_mapping region;
    if (etd_mapping_create(REGION_BYTES, &region, &fd, NULL) != ETD_OK || !send_region(worker, fd))
        rig_fail("cannot share memory");
    for (unsigned turn = 0; send_call(worker, true, -1); turn++) {
        for (unsigned i = 0; i < 100; i++)
            memset(region.bytes, (int)(0x3c + (turn + i) % 4), REGION_BYTES);
        fallocate(fd, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, 0, REGION_BYTES);
        hear(worker);
    }
}

static const struct {
    const char *name;
    void (*act)(etd_channel *daemon, etd_channel *worker);
} kinds[] = {
    {"is busy, and behaves", behave},    {"stalls in mid-message", stall},
    {"never reads", never_read},         {"floods the worker", flood_worker},
    {"floods the daemon", flood_daemon}, {"sends stray descriptors", send_strays},
    {"shrinks shared memory", shrink},   {"rewrites shared memory", rewrite},
};

/* One that is thrown out comes straight back. */
static pid_t start_neighbour(size_t kind) {
    pid_t pid = rig_fork();
    if (pid)
        return pid;
    for (;;) {
        static etd_channel daemon, worker;
        open_raw(&daemon, &worker);
        kinds[kind].act(&daemon, &worker);
        etd_channel_close(&worker);
        etd_channel_close(&daemon);
    }
}

int main(int argc, char **argv) {
    enum { KINDS = ETD_COUNT(kinds) };
    static double times[KINDS][MOST_CALLS];
    size_t counts[KINDS] = {0};
    double slice = (argc > 1 ? strtod(argv[1], NULL) : 8) / (ROUNDS * KINDS);
    rig_start(&daemon_rig, NULL);
    etd_context *context = rig_open(&daemon_rig, model, NULL);
    etd_arg *inputs = rig_inputs(context, etd_method_at(context, 0));
    for (size_t turn = 0; turn < (size_t)ROUNDS * KINDS; turn++) {
        size_t kind = turn % KINDS;
        pid_t neighbour = start_neighbour(kind);
        rig_sleep(slice / 10);
        for (double end = rig_seconds() + slice;
             counts[kind] < MOST_CALLS && (!counts[kind] || rig_seconds() < end);) {
            etd_error err;
            const etd_result *result;
            rig_check(etd_run(context, NULL, inputs, 1, NULL, &result, &err), &err);
            times[kind][counts[kind]++] = (double)result->total_ns / 1e3;
        }
        int status;
        if (kill(neighbour, SIGKILL) || waitpid(neighbour, &status, 0) < 0 || status != SIGKILL)
            rig_fail("the client that %s ended by itself", kinds[kind].name);
    }
    free(inputs);
    etd_close(context);
    rig_stop(&daemon_rig);

    double base = rig_percentile(times[0], counts[0], 0.99);
    printf("%-26s %8s %10s %10s %6s\n", "beside a client that", "calls", "median us", "p99 us", "ratio");
    for (size_t kind = 0; kind < KINDS; kind++) {
        double p99 = rig_percentile(times[kind], counts[kind], 0.99);
        printf("%-26s %8zu %10.0f %10.0f %6.2f\n", kinds[kind].name, counts[kind],
               rig_percentile(times[kind], counts[kind], 0.5), p99, p99 / base);
    }
}
