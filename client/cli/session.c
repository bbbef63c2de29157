#include "session.h"

#include <errno.h>
#include <ftw.h>
#include <limits.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include "common/sizes.h"
#include "progress.h"

#define START_LIMIT_NS 30000000000

/* The daemon that belongs with this etctl, in a build tree or an installation; else the one on the PATH. */
static void exec_daemon(char *socket) {
    static const char *const places[] = {"../daemon/etd", "etd", "../sbin/etd"};
    char self[PATH_MAX] = "", path[PATH_MAX + 16];
    char *argv[] = {"etd", "--socket", socket, NULL};
    char *slash = readlink("/proc/self/exe", self, sizeof self - 1) > 0 ? strrchr(self, '/') : NULL;
    for (size_t i = 0; slash && i < ETD_COUNT(places); i++) {
        snprintf(path, sizeof path, "%.*s/%s", (int)(slash - self), self, places[i]);
        argv[0] = path;
        execv(path, argv);
    }
    execvp(argv[0] = "etd", argv);
    fprintf(stderr, "cannot run etd: %s\n", strerror(errno));
}

static etd_status await_daemon(session *s, const char *socket, FILE *log, etd_error *err) {
    for (uint64_t start = etd_now_ns(); etd_now_ns() - start < START_LIMIT_NS; usleep(1000)) {
        etd_status status = etd_connect(socket, &s->client, err);
        if (status != ETD_E_NOT_FOUND)
            return status;
        if (waitpid(s->private_daemon, NULL, WNOHANG) > 0) {
            char said[512] = "";
            rewind(log);
            size_t length = fread(said, 1, sizeof said - 1, log);
            s->private_daemon = 0;
            return etd_fail(err, ETD_E_IO, "it ended at once: %.*s", (int)(length ? length - 1 : 0), said);
        }
    }
    return etd_fail(err, ETD_E_IO, "it does not answer");
}

static int remove_entry(const char *path, const struct stat *about, int type, struct FTW *walk) {
    (void)about, (void)type, (void)walk;
    return remove(path);
}

static etd_status start_private_daemon(session *s, etd_error *err) {
    const char *temporary = getenv("TMPDIR");
    char folder[96], socket[sizeof folder + 8];
    snprintf(folder, sizeof folder, "%s/etctl-XXXXXX",
             temporary && *temporary && strlen(temporary) < 80 ? temporary : "/tmp");
    if (!mkdtemp(folder))
        return etd_fail(err, ETD_E_IO, "cannot make %s: %s", folder, strerror(errno));
    snprintf(socket, sizeof socket, "%s/socket", folder);
    FILE *log = tmpfile();
    pid_t parent = getpid(), child = log ? fork() : -1;
    if (child == 0) {
        dup2(fileno(log), STDOUT_FILENO);
        dup2(fileno(log), STDERR_FILENO);
        if (!prctl(PR_SET_PDEATHSIG, SIGKILL) && getppid() == parent)
            exec_daemon(socket);
        _exit(EXIT_FAILURE);
    }
    s->private_daemon = ETD_MAX(child, 0);
    etd_status status =
        child < 0 ? etd_fail(err, ETD_E_IO, "%s", strerror(errno)) : await_daemon(s, socket, log, err);
    if (log)
        fclose(log);
    /* The connection outlives the socket's name, so nothing is left behind however etctl ends. */
    nftw(folder, remove_entry, 4, FTW_DEPTH | FTW_PHYS);
    return status;
}

etd_status session_connect(session *s, bool may_start, etd_error *err) {
    if (!s->options->private_daemon) {
        const char *named = s->options->socket ? s->options->socket : getenv("ETD_SOCKET");
        etd_status status = etd_connect(s->options->socket, &s->client, err);
        if (status != ETD_E_NOT_FOUND || (named && *named) || !may_start)
            return status;
        fputs("etctl: no daemon at " ETD_DEFAULT_SOCKET ", so a private one serves this command\n", stderr);
    }
    return start_private_daemon(s, err) == ETD_OK ? ETD_OK : etd_wrap(err, "starting a private daemon");
}

void session_end(session *s) {
    etd_close(s->context);
    etd_disconnect(s->client);
    if (s->private_daemon) {
        kill(s->private_daemon, SIGTERM);
        waitpid(s->private_daemon, NULL, 0);
    }
}

etd_open_options session_open_options(const session *s) {
    const options *o = s->options;
    etd_open_options how = ETD_OPEN_OPTIONS_INIT;
    how.flags = (o->strict ? ETD_OPEN_STRICT : 0) | (o->no_optimise ? ETD_OPEN_NO_OPTIMISE : 0);
    how.threads = (uint32_t)o->threads;
    how.backend = o->backend;
    how.data_paths = o->data.items;
    how.n_data_paths = o->data.count;
    return how;
}

etd_status session_open(const session *s, const char *model, const etd_open_options *how,
                        etd_context **context, etd_error *err) {
    progress_begin("loading", 0);
    etd_status status = etd_open(s->client, model, how, context, err);
    progress_end();
    return status;
}

etd_status find_method(const etd_context *context, const char *name, const etd_method_info **method,
                       etd_error *err) {
    etd_error why;
    etd_status status = etd_method_find(context, name, method, &why);
    if (status == ETD_OK)
        return ETD_OK;
    suggestion guess = {.word = name, .length = name ? strlen(name) : 0};
    for (size_t i = 0; name && i < etd_method_count(context); i++)
        suggestion_offer(&guess, etd_method_at(context, i)->name);
    return etd_fail(err, status, "%s%s", why.text, name ? guess.text : "; choose one with --method");
}

etd_status describe_program(etd_context *context, const char *method, cJSON **description, etd_error *err) {
    char *text;
    ETD_TRY(etd_inspect(context, &text, err));
    ETD_TRY(json_take(text, description, err));
    cJSON *methods = json_at(*description, "methods");
    for (cJSON *item = method && methods ? methods->child : NULL, *next; item; item = next) {
        next = item->next;
        if (strcmp(json_text(item, "name"), method) != 0)
            cJSON_Delete(cJSON_DetachItemViaPointer(methods, item));
    }
    return ETD_OK;
}
