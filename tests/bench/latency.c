/* What going through the daemon costs.
 *
 *     latency                  a warm call, beside a bare round trip on a socket
 *     latency MODEL            opening MODEL again, beside loading it
 *     latency MODEL OTHER      two busy programs at once, beside one after the other */
#include <stdio.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include "rig.h"

enum { ROUNDS = 20, TRIPS = 1000, OPENS = 200, SHIFTS = 3 };

static rig daemon_rig;

static int start_echo(void) {
    int ends[2];
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends))
        rig_fail("cannot make a socket");
    if (!rig_fork()) {
        char message[64];
        while (read(ends[1], message, sizeof message) > 0 && write(ends[1], message, sizeof message) > 0)
            continue;
        _exit(0);
    }
    return ends[0];
}

static double time_trip(int echo) {
    char message[64] = {0};
    double start = rig_seconds();
    if (write(echo, message, sizeof message) < 0 || read(echo, message, sizeof message) < 0)
        rig_fail("the echo has gone");
    return rig_seconds() - start;
}

static double time_call(etd_context *context, const etd_method_info *method, const etd_arg *inputs) {
    etd_error err;
    double start = rig_seconds();
    rig_check(etd_run(context, method->name, inputs, method->n_inputs, NULL, NULL, &err), &err);
    return rig_seconds() - start;
}

static const etd_method_info *method_of(etd_context *context, const char *name) {
    etd_error err;
    const etd_method_info *method;
    rig_check(etd_method_find(context, name, &method, &err), &err);
    return method;
}

static void compare_calls(void) {
    static double times[3][ROUNDS * TRIPS];
    static const char *const names[] = {"bare round trip", "call, 4 B input", "call, 4 MB input"};
    int echo = start_echo();
    etd_context *context = rig_open(&daemon_rig, RIG_MODEL("peek"), NULL);
    const etd_method_info *methods[] = {method_of(context, "small"), method_of(context, "large")};
    etd_arg *inputs[] = {rig_inputs(context, methods[0]), rig_inputs(context, methods[1])};
    for (int round = 0; round < ROUNDS; round++)
        for (int kind = 0; kind < 3; kind++)
            for (int i = round * TRIPS; i < (round + 1) * TRIPS; i++)
                times[kind][i] =
                    kind ? time_call(context, methods[kind - 1], inputs[kind - 1]) : time_trip(echo);
    double bare = rig_percentile(times[0], (size_t)ROUNDS * TRIPS, 0.5);
    for (int kind = 0; kind < 3; kind++) {
        double median = rig_percentile(times[kind], (size_t)ROUNDS * TRIPS, 0.5);
        printf("%-18s %6.1f us  %.2f\n", names[kind], median * 1e6, median / bare);
    }
    free(inputs[0]);
    free(inputs[1]);
    etd_close(context);
}

static void compare_opens(const char *model) {
    double times[OPENS];
    for (int i = 0; i < OPENS; i++) {
        double start = rig_seconds();
        etd_context *context = rig_open(&daemon_rig, model, NULL);
        times[i] = rig_seconds() - start;
        etd_close(context);
    }
    double cold = times[0], warm = rig_percentile(times + 1, OPENS - 1, 0.5);
    printf("first open %.2f ms, later ones %.3f ms, each with its connection: 1/%.0f\n", cold * 1e3,
           warm * 1e3, cold / warm);
}

/* Calls per second of each program that is named, while they all run. */
static void measure_rates(const char *first, const char *second, double *rates) {
    const char *models[] = {first, second};
    double start = rig_seconds() + 0.1, length = 0.7;
    pid_t children[2] = {0};
    for (int i = 0; i < 2; i++) {
        if (!models[i] || (children[i] = rig_fork()))
            continue;
        etd_context *context = rig_open(&daemon_rig, models[i], NULL);
        const etd_method_info *method = method_of(context, NULL);
        etd_arg *inputs = rig_inputs(context, method);
        for (double from = rig_seconds(); from < start + length;) {
            /* A call counts by the part of it that falls within the time. */
            double to = from + time_call(context, method, inputs);
            double within = (to < start + length ? to : start + length) - (from > start ? from : start);
            rates[i] += within > 0 ? within / (to - from) / length / SHIFTS : 0;
            from = to;
        }
        _exit(0);
    }
    for (int i = 0, status = 0; i < 2; i++)
        if (children[i] && (waitpid(children[i], &status, 0) < 0 || status))
            rig_fail("a client failed");
}

static void compare_throughput(const char *first, const char *second) {
    double *alone = rig_share(4 * sizeof *alone), *together = alone + 2;
    etd_context *kept[] = {rig_open(&daemon_rig, first, NULL), rig_open(&daemon_rig, second, NULL)};
    for (int shift = 0; shift < SHIFTS; shift++) {
        measure_rates(first, NULL, alone);
        measure_rates(NULL, second, alone);
        measure_rates(first, second, together);
    }
    printf("calls per second alone %.1f and %.1f, together %.1f and %.1f: %.2f of running them in turn\n",
           alone[0], alone[1], together[0], together[1], together[0] / alone[0] + together[1] / alone[1]);
    etd_close(kept[0]);
    etd_close(kept[1]);
}

int main(int argc, char **argv) {
    if (argc > 3)
        rig_fail("usage: latency [MODEL [OTHER]]");
    rig_start(&daemon_rig, NULL);
    if (argc == 1)
        compare_calls();
    else if (argc == 2)
        compare_opens(argv[1]);
    else
        compare_throughput(argv[1], argv[2]);
    rig_stop(&daemon_rig);
}
