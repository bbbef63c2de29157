#include "accel.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "common/sizes.h"

enum { DMA_ALIGNMENT = 16 };

/* Returns 0 or an errno. */
static int call(const ethosu_accel *device, unsigned request, void *argument) {
    while (ioctl(device->fd, request, argument) < 0)
        if (errno != EINTR)
            return errno;
    return 0;
}

static etd_status must(const ethosu_accel *device, unsigned request, void *argument, const char *what,
                       etd_error *err) {
    int error = call(device, request, argument);
    if (!error)
        return ETD_OK;
    return etd_fail(err, error == ENOMEM ? ETD_E_MEMORY : ETD_E_DEVICE, "the Ethos-U driver refused %s: %s",
                    what, strerror(error));
}

etd_status ethosu_accel_open(const char *path, ethosu_accel *device, etd_error *err) {
    *device = (ethosu_accel){.fd = open(path, O_RDWR | O_CLOEXEC | O_NOCTTY)};
    if (device->fd < 0)
        return etd_fail(err, ETD_E_DEVICE, "cannot open %s: %s", path, strerror(errno));
    /* Other accel drivers give the same numbers to other requests. */
    char name[16] = {0};
    struct accel_version version = {.name = {sizeof name - 1, name}};
    if (call(device, ACCEL_VERSION, &version) || strcmp(name, "ethosu") != 0)
        return etd_fail(err, ETD_E_DEVICE, "%s is not a device of Linux's ethosu accel driver", path);
    struct accel_npu_info info = {0};
    struct accel_query query = {.size = sizeof info, .pointer = (uintptr_t)&info};
    ETD_TRY(must(device, ACCEL_QUERY, &query, "to describe its NPU", err));
    device->sram_size = info.sram_size;
    return ethosu_npu_from_config(info.config, &device->npu, err);
}

void ethosu_accel_close(ethosu_accel *device) {
    if (device->fd >= 0)
        close(device->fd);
    device->fd = -1;
}

static void close_handle(const ethosu_accel *device, uint32_t handle) {
    if (handle)
        call(device, ACCEL_CLOSE, &(struct accel_close){.handle = handle});
}

static etd_status create_region(ethosu_job *job, int region, size_t bytes, etd_error *err) {
    struct accel_create create = {.size = bytes};
    ETD_TRY(must(job->device, ACCEL_CREATE, &create, "a buffer", err));
    job->handles.regions[region] = create.handle;
    struct accel_map_offset where = {.handle = create.handle};
    ETD_TRY(must(job->device, ACCEL_MAP_OFFSET, &where, "to map a buffer", err));
    void *data = mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_SHARED, job->device->fd, (off_t)where.offset);
    if (data == MAP_FAILED)
        return etd_fail(err, ETD_E_DEVICE, "cannot map an Ethos-U buffer: %s", strerror(errno));
    job->regions[region] = data;
    job->region_bytes[region] = bytes;
    return ETD_OK;
}

/* The driver reports no faults: it resets the NPU, and the job then looks finished. So the stream is made to
 * end by copying the run's number, which only a run that got to the end has done. */
static etd_status create_commands(ethosu_job *job, ethosu_bytes commands, etd_error *err) {
    const uint32_t ending[] = {
        NPU_OP_KERNEL_WAIT,
        NPU_OP_DMA_WAIT,
        NPU_DMA_SRC_REGION | ETHOSU_SCRATCH << 16,
        NPU_DMA_DST_REGION | ETHOSU_SCRATCH << 16,
        NPU_DMA_SIZE0 | 1 << 16,
        NPU_DMA_SRC,
        (uint32_t)job->receipt,
        NPU_DMA_DST,
        (uint32_t)job->receipt + DMA_ALIGNMENT,
        NPU_DMA_LEN,
        DMA_ALIGNMENT,
        NPU_OP_DMA_START,
        NPU_OP_DMA_WAIT,
        NPU_OP_STOP | 0xffffU << 16,
    };
    size_t kept = commands.size - 4; /* all but its STOP */
    uint8_t *data = malloc(kept + sizeof ending);
    if (!data)
        return etd_no_memory(err);
    memcpy(data, commands.data, kept);
    memcpy(data + kept, ending, sizeof ending);
    struct accel_create_commands create = {.size = (uint32_t)(kept + sizeof ending), .data = (uintptr_t)data};
    etd_status status = must(job->device, ACCEL_CREATE_COMMANDS, &create, "the command stream", err);
    job->handles.commands = status == ETD_OK ? create.handle : 0;
    free(data);
    return status;
}

static bool resizes(const ethosu_stream *stream) {
    for (size_t i = 0; i < stream->n_ops; i++)
        if (stream->ops[i].code == NPU_OP_RESIZE)
            return true;
    return false;
}

etd_status ethosu_job_create(const ethosu_accel *device, const ethosu_stream *stream, ethosu_bytes commands,
                             const uint64_t *bytes, ethosu_job *job, etd_error *err) {
    job->device = device;
    job->receipt = etd_round_up(bytes[ETHOSU_SCRATCH], DMA_ALIGNMENT);
    if (create_commands(job, commands, err) != ETD_OK)
        return resizes(stream) ? etd_wrap(err, "the stream has a RESIZE, which some kernels do not accept")
                               : etd_failure_code(err);
    for (int region = 0; region < ETHOSU_REGIONS; region++) {
        if (region == ETHOSU_SCRATCH) {
            ETD_TRY(create_region(job, region, job->receipt + (size_t)2 * DMA_ALIGNMENT, err));
        } else if (region == ETHOSU_FAST_SCRATCH && bytes[region] <= device->sram_size) {
            job->handles.sram_size = (uint32_t)bytes[region];
        } else if (bytes[region]) {
            ETD_TRY(create_region(job, region, bytes[region], err));
            if (!stream
                     ->extent[region]) { /* the driver takes no handle for a region that the stream ignores */
                close_handle(device, job->handles.regions[region]);
                job->handles.regions[region] = 0;
            }
        }
    }
    return ETD_OK;
}

etd_status ethosu_job_wait(ethosu_job *job, uint64_t deadline, etd_error *err) {
    if (!job->busy)
        return ETD_OK;
    struct accel_wait wait = {.handle = job->handles.regions[ETHOSU_SCRATCH],
                              .deadline_ns = (int64_t)deadline};
    int error = call(job->device, ACCEL_WAIT, &wait);
    if (error == ETIMEDOUT || error == EBUSY)
        return etd_fail(err, ETD_E_DEVICE, "the Ethos-U NPU timed out");
    if (error)
        return etd_fail(err, ETD_E_DEVICE, "cannot wait for the Ethos-U NPU: %s", strerror(error));
    job->busy = false;
    return ETD_OK;
}

etd_status ethosu_job_run(ethosu_job *job, uint64_t deadline, etd_error *err) {
    uint8_t *receipt = job->regions[ETHOSU_SCRATCH] + job->receipt;
    job->runs++;
    memcpy(receipt, &job->runs, sizeof job->runs);
    struct accel_submit submit = {.jobs = (uintptr_t)&job->handles, .count = 1};
    ETD_TRY(must(job->device, ACCEL_SUBMIT, &submit, "the job", err));
    job->busy = true;
    ETD_TRY(ethosu_job_wait(job, deadline, err));
    if (memcmp(receipt + DMA_ALIGNMENT, &job->runs, sizeof job->runs) != 0)
        return etd_fail(err, ETD_E_DEVICE,
                        "the Ethos-U NPU faulted or stalled, and was reset: see the kernel's log");
    return ETD_OK;
}

void ethosu_job_release(ethosu_job *job) {
    for (int region = 0; region < ETHOSU_REGIONS; region++) {
        if (job->regions[region])
            munmap(job->regions[region], job->region_bytes[region]);
        close_handle(job->device, job->handles.regions[region]);
    }
    close_handle(job->device, job->handles.commands);
    *job = (ethosu_job){0};
}
