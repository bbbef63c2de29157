/* Preloaded into the daemon and its workers: fails one chosen allocation of etd's, and counts those that are
 * live. The counters are in the file $FAILING_MALLOC, which the test maps too. An allocation is etd's if the
 * call comes from the build directory, or from cJSON. */
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#define EXPORT __attribute__((visibility("default")))
#define CALLER __builtin_return_address(0)
#define REPLACED(X) X(malloc) X(calloc) X(aligned_alloc) X(strdup) X(realloc) X(free) X(mmap64)

/* The C library's versions, or a sanitizer's. */
#define DECLARE(name) static __typeof__(name) *next_##name;
REPLACED(DECLARE)

/* All at the first call: a later dlsym() could itself call free(), for the text of an earlier error. */
static void find_next(void) {
    if (next_mmap64)
        return;
#define FIND(name) next_##name = (__typeof__(name) *)dlsym(RTLD_NEXT, #name);
    REPLACED(FIND)
}

static struct {
    _Atomic int64_t countdown; /* the allocation that takes this to 0 fails */
    _Atomic int64_t live;
} * counters;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static void *blocks[1 << 14];
static size_t n_blocks;

__attribute__((constructor)) static void map_counters(void) {
    const char *path = getenv("FAILING_MALLOC");
    int fd = path ? open(path, O_RDWR | O_CLOEXEC) : -1;
    if (fd < 0)
        abort();
    counters = mmap(NULL, sizeof *counters, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
    close(fd);
}

static bool is_ours(void *caller) {
    Dl_info object;
    return counters && dladdr(caller, &object) &&
           (!strncmp(object.dli_fname, BUILD, strlen(BUILD)) || strstr(object.dli_fname, "libcjson"));
}

static bool fails(bool ours) {
    if (!ours || --counters->countdown)
        return false;
    errno = ENOMEM;
    return true;
}

static void *remember(bool ours, void *block) {
    if (!ours || !block)
        return block;
    pthread_mutex_lock(&lock);
    if (n_blocks == sizeof blocks / sizeof *blocks)
        abort();
    blocks[n_blocks++] = block;
    counters->live++;
    pthread_mutex_unlock(&lock);
    return block;
}

static void forget(const void *block) {
    if (!counters)
        return;
    pthread_mutex_lock(&lock);
    for (size_t i = n_blocks; i-- > 0;)
        if (blocks[i] == block) {
            blocks[i] = blocks[--n_blocks];
            counters->live--;
            break;
        }
    pthread_mutex_unlock(&lock);
}

/* NOLINTBEGIN(readability-inconsistent-declaration-parameter-name): the C library's names are reserved */
EXPORT void *malloc(size_t size) {
    find_next();
    bool ours = is_ours(CALLER);
    return fails(ours) ? NULL : remember(ours, next_malloc(size));
}

EXPORT void *calloc(size_t count, size_t size) {
    find_next();
    bool ours = is_ours(CALLER);
    return fails(ours) ? NULL : remember(ours, next_calloc(count, size));
}

EXPORT void *aligned_alloc(size_t alignment, size_t size) {
    find_next();
    bool ours = is_ours(CALLER);
    return fails(ours) ? NULL : remember(ours, next_aligned_alloc(alignment, size));
}

EXPORT char *strdup(const char *text) {
    find_next();
    bool ours = is_ours(CALLER);
    return fails(ours) ? NULL : remember(ours, next_strdup(text));
}

EXPORT void *realloc(void *block, size_t size) {
    find_next();
    bool ours = is_ours(CALLER);
    if (fails(ours))
        return NULL;
    forget(block);
    return remember(ours, next_realloc(block, size));
}

EXPORT void free(void *block) {
    find_next();
    forget(block);
    next_free(block);
}

/* Mappings fail too, but are not counted, since they may be unmapped in parts. */
EXPORT void *mmap64(void *address, size_t size, int protection, int flags, int fd, off64_t offset) {
    find_next();
    return fails(is_ours(CALLER)) ? MAP_FAILED : next_mmap64(address, size, protection, flags, fd, offset);
}
/* NOLINTEND(readability-inconsistent-declaration-parameter-name) */
