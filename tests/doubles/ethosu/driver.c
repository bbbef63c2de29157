/* A fake of Linux's `ethosu` accel driver, linked into a copy of the plugin in place of ioctl(). It makes the
 * driver's checks, and runs jobs on the functional model.
 *
 * The device is a regular file, so mmap() is the real one. The file begins with a `control`, through which
 * tests/e2e/test_ethosu.py sets the fake up and watches it, and the buffers follow. */
#include <errno.h>
#include <string.h>
#include <sys/mman.h>

#include "common/sizes.h"
#include "ethosu/accel_abi.h"
#include "execute.h"

enum { DEVICE_BYTES = 64 << 20, PAGE = 64 << 10, MAX_OBJECTS = 256, PATIENCE_MS = 100000 };
enum { HEALTHY, FAULTING, HANGING, NO_MEMORY, OTHER_DRIVER };

typedef struct control {
    uint32_t config, sram_size, trouble;
    uint32_t created, submitted, sram_used, pages_used;
} control;

typedef struct object {
    bool open;
    uint64_t offset, size;
    ethosu_stream stream; /* of a command buffer */
} object;

static control *device;
static object objects[MAX_OBJECTS]; /* by handle */
static struct accel_job queued;     /* it runs only when something waits for it */

static object *find(uint32_t handle) {
    return handle < MAX_OBJECTS && objects[handle].open ? &objects[handle] : NULL;
}

static void *pointer(uint64_t address) {
    return (void *)(uintptr_t)address;
}

static int add(object made, uint32_t *handle) {
    for (*handle = 1; *handle < MAX_OBJECTS; ++*handle) {
        if (!objects[*handle].open) {
            objects[*handle] = made;
            objects[*handle].open = true;
            device->created++;
            return 0;
        }
    }
    return ENOMEM;
}

static int version(struct accel_version *request) {
    const char *name = device->trouble == OTHER_DRIVER ? "rocket" : "ethosu";
    memcpy(request->name.text, name, ETD_MIN(request->name.length, strlen(name)));
    request->name.length = strlen(name);
    return 0;
}

static int query(const struct accel_query *request) {
    uint32_t info[] = {0, device->config, device->sram_size, 8};
    if (request->type)
        return EINVAL;
    memcpy(pointer(request->pointer), info, ETD_MIN(request->size, sizeof info));
    return 0;
}

static int create(struct accel_create *request) {
    if (!request->size || request->flags)
        return EINVAL;
    uint64_t offset = ((uint64_t)device->pages_used + 1) * PAGE;
    if (device->trouble == NO_MEMORY || !etd_within(offset, request->size, DEVICE_BYTES))
        return ENOMEM;
    device->pages_used += (uint32_t)etd_divide_up(request->size, PAGE);
    return add((object){.offset = offset, .size = request->size}, &request->handle);
}

static int map_offset(struct accel_map_offset *request) {
    const object *buffer = find(request->handle);
    if (request->pad || !buffer)
        return request->pad ? EINVAL : ENOENT;
    request->offset = buffer->offset;
    return 0;
}

static int create_commands(struct accel_create_commands *request) {
    uint64_t limits[ETHOSU_REGIONS];
    for (int region = 0; region < ETHOSU_REGIONS; region++)
        limits[region] = ETHOSU_MAX_REGION_BYTES;
    const ethosu_npu *npu = NULL;
    ethosu_bytes commands = {pointer(request->data), request->size};
    object made = {0};
    bool valid = !request->flags && !request->pad &&
                 ethosu_npu_from_config(device->config, &npu, NULL) == ETD_OK &&
                 ethosu_stream_decode(npu, commands, limits, &made.stream, NULL) == ETD_OK;
    for (size_t i = 0; valid && i < made.stream.n_ops; i++)
        valid = made.stream.ops[i].code != NPU_OP_RESIZE;
    int error = valid ? add(made, &request->handle) : EINVAL;
    if (error)
        ethosu_stream_free(&made.stream);
    return error;
}

static int check_region(const struct accel_job *job, int region, uint64_t extent) {
    if (!job->regions[region] && region == ETHOSU_FAST_SCRATCH)
        return extent <= job->sram_size ? 0 : EINVAL;
    if (!extent)
        return job->regions[region] ? EINVAL : 0;
    const object *buffer = find(job->regions[region]);
    if (!buffer)
        return ENOENT;
    if (buffer->stream.ops)
        return EINVAL;
    return extent > buffer->size ? EOVERFLOW : 0;
}

static int submit(const struct accel_submit *request) {
    const struct accel_job *job = pointer(request->jobs);
    if (request->count != 1 || request->pad || queued.commands)
        return EINVAL;
    if (job->sram_size > device->sram_size || (job->sram_size && job->regions[ETHOSU_FAST_SCRATCH]))
        return EINVAL;
    const object *commands = find(job->commands);
    if (!commands || !commands->stream.ops)
        return commands ? EINVAL : ENOENT;
    for (int region = 0; region < ETHOSU_REGIONS; region++) {
        int error = check_region(job, region, commands->stream.extent[region]);
        if (error)
            return error;
    }
    queued = *job;
    device->submitted++;
    device->sram_used = job->sram_size;
    return 0;
}

/* As with the real driver, a job that faults just ends. */
static void run_queued(void) {
    uint8_t *regions[ETHOSU_REGIONS] = {0};
    uint8_t *sram = calloc(1, queued.sram_size + 1);
    regions[ETHOSU_FAST_SCRATCH] = sram;
    for (int region = 0; region < ETHOSU_REGIONS; region++)
        if (queued.regions[region])
            regions[region] = (uint8_t *)device + objects[queued.regions[region]].offset;
    if (sram && device->trouble != FAULTING)
        execute_stream(&objects[queued.commands].stream, regions, PATIENCE_MS, NULL);
    free(sram);
    queued = (struct accel_job){0};
}

static int wait_for(const struct accel_wait *request) {
    if (request->pad || !find(request->handle))
        return request->pad ? EINVAL : ENOENT;
    bool written = false; /* the driver fences only these */
    for (int region = ETHOSU_SCRATCH; region < ETHOSU_REGIONS; region++)
        written |= region != ETHOSU_INPUTS && queued.regions[region] == request->handle;
    if (!written)
        return 0;
    if (request->deadline_ns <= (int64_t)etd_now_ns())
        return EBUSY;
    if (device->trouble == HANGING)
        return ETIMEDOUT;
    run_queued();
    return 0;
}

static int close_object(const struct accel_close *request) {
    object *closed = find(request->handle);
    if (!closed)
        return EINVAL;
    if (queued.commands == request->handle)
        queued = (struct accel_job){0};
    ethosu_stream_free(&closed->stream);
    closed->open = false;
    return 0;
}

/* The numbers are spelled out, as they check the sizes of the plugin's structures. */
static int dispatch(uint32_t request, void *argument) {
    switch (request) {
    case 0xc0006400 | (sizeof(void *) == 8 ? 64 : 36) << 16:
        return version(argument);
    case 0x40086409:
        return close_object(argument);
    case 0xc0106440:
        return query(argument);
    case 0xc0106441:
        return create(argument);
    case 0xc0106442:
        return wait_for(argument);
    case 0xc0106443:
        return map_offset(argument);
    case 0xc0186444:
        return create_commands(argument);
    case 0xc0106445:
        return submit(argument);
    default:
        return ENOTTY;
    }
}

int __real_ioctl(int fd, unsigned long request, ...);
int __wrap_ioctl(int fd, unsigned long request, void *argument);

int __wrap_ioctl(int fd, unsigned long request, void *argument) {
    /* The kernel hears of it too, and so the sandbox must let it pass. qemu-user answers ENOSYS for it. */
    if (__real_ioctl(fd, request, argument) == 0 || (errno != ENOTTY && errno != ENOSYS))
        return -1;
    if (!device) {
        void *file = mmap(NULL, DEVICE_BYTES, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
        if (file == MAP_FAILED)
            return -1;
        device = file;
    }
    errno = dispatch((uint32_t)request, argument);
    return errno ? -1 : 0;
}
