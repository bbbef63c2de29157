/* etd-worker. Only etd starts it, with a socket as descriptor 3. */
#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "worker/worker.h"

enum { DAEMON_FD = 3, SCRATCH_LIMIT = 64 << 20 };

/* Static, as they last as long as the process. */
static etd_channel daemon_channel = {.fd = DAEMON_FD, .limit = ETD_WIRE_REPLY};
static etd_service service = {.daemon = &daemon_channel, .scratch.overflow.limit = SCRATCH_LIMIT};
static etd_scratch first_order;
static cJSON *settings;

static void close_inherited(void) {
    if (!syscall(SYS_close_range, DAEMON_FD + 1, ~0U, 0))
        return;
    for (long fd = sysconf(_SC_OPEN_MAX); fd > DAEMON_FD; fd--) /* before Linux 5.9 */
        close((int)fd);
}

static void join_daemon(void) {
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    /* A terminal sends these to the whole group, and they are the daemon's to act on. */
    (void)signal(SIGINT, SIG_IGN);
    (void)signal(SIGHUP, SIG_IGN);
    (void)signal(SIGPIPE, SIG_IGN);
    close_inherited();
    /* When memory runs out, a worker is the one to go. */
    int fd = open("/proc/self/oom_score_adj", O_WRONLY | O_CLOEXEC);
    if (fd >= 0) {
        (void)!write(fd, "500", 3);
        close(fd);
    }
}

static etd_status receive_load(const Etd__Load **load, int *fds, etd_error *err) {
    while (!etd_channel_ready(&daemon_channel))
        ETD_TRY(etd_channel_read(&daemon_channel, err));
    const Etd__Order *order = etd_channel_take(&daemon_channel, &etd__order__descriptor, &first_order, err);
    if (!order || !order->load || !order->load->options || order->load->n_stamps > ETD_WIRE_MAX_FILES)
        return etd_fail(err, ETD_E_PROTOCOL, "the daemon's first order makes no sense");
    *load = order->load;

    int fd;
    etd_mapping monitor;
    ETD_TRY(etd_channel_take_fds(&daemon_channel, &fd, 1, err));
    ETD_TRY(etd_mapping_adopt(fd, sizeof(etd_monitor), &monitor, err));
    close(fd);
    if (monitor.size != sizeof(etd_monitor))
        return etd_fail(err, ETD_E_PROTOCOL, "the daemon and its worker are of different releases");
    service.monitor = (etd_monitor *)monitor.bytes;
    return etd_channel_take_fds(&daemon_channel, fds, order->load->n_stamps, err);
}

/* A program that will not load is the client's error, and none of the worker's. */
static etd_status work(bool *sandboxed, etd_error *err) {
    const Etd__Load *load = NULL;
    int fds[ETD_WIRE_MAX_FILES];
    Etd__Loaded loaded = ETD__LOADED__INIT;
    etd_status status = receive_load(&load, fds, err);
    if (status == ETD_OK) {
        *sandboxed = load->sandbox;
        status = etd_service_load(&service, load, fds, &settings, &loaded, err);
    }
    loaded.code = (int32_t)status;
    loaded.error = status == ETD_OK ? NULL : err->text;
    Etd__Report report = ETD__REPORT__INIT;
    report.loaded = &loaded;
    ETD_TRY(etd_channel_send(&daemon_channel, &report.base, NULL, 0, err));
    return status == ETD_OK ? etd_serve(&service, err) : ETD_OK;
}

int main(int argc, char **argv) {
    (void)argv;
    int type;
    if (argc > 1 || getsockopt(DAEMON_FD, SOL_SOCKET, SO_TYPE, &type, &(socklen_t){sizeof type})) {
        (void)fputs("etd-worker is started by etd: see etd(8)\n", stderr);
        return 2;
    }
    join_daemon();
    etd_error err = {0};
    bool sandboxed = false;
    etd_status status = work(&sandboxed, &err);
    int exit_status =
        status == ETD_E_MEMORY ? ETD_EXIT_NO_MEMORY : status != ETD_OK && status != ETD_E_REOPEN;
    if (exit_status)
        (void)fprintf(stderr, "etd-worker: %s\n", err.text);
    etd_program_free(service.program);
    etd_plugins_free(service.plugins);
    cJSON_Delete(settings);
    etd_scratch_reset(&service.scratch);
    etd_scratch_reset(&first_order);
    etd_channel_close(&daemon_channel);
    /* Exit handlers, a leak checker's among them, expect rights that the sandbox has taken away. */
    if (sandboxed)
        _exit(exit_status);
    return exit_status;
}
