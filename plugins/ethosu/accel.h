/* Runs streams on an NPU, through Linux's `ethosu` accel driver. */
#ifndef ETHOSU_ACCEL_H
#define ETHOSU_ACCEL_H

#include "accel_abi.h"
#include "stream.h"

typedef struct ethosu_accel {
    int fd; /* -1 when closed */
    const ethosu_npu *npu;
    uint32_t sram_size;
} ethosu_accel;

/* A stream and its buffers, which last from run to run. Starts as {0}. */
typedef struct ethosu_job {
    const ethosu_accel *device;
    struct accel_job handles;
    uint8_t *regions[ETHOSU_REGIONS]; /* mapped */
    size_t region_bytes[ETHOSU_REGIONS];
    size_t receipt; /* in the scratch region: a run's number, and room for the NPU's copy of it */
    uint64_t runs;
    bool busy; /* it timed out, and may still be running */
} ethosu_job;

/* The device must be closed even after a failure. */
etd_status ethosu_accel_open(const char *path, ethosu_accel *device, etd_error *err);
void ethosu_accel_close(ethosu_accel *device);

/* `bytes` is what each region must hold, inputs and outputs included. Release the job even after a failure.
 */
etd_status ethosu_job_create(const ethosu_accel *device, const ethosu_stream *stream, ethosu_bytes commands,
                             const uint64_t *bytes, ethosu_job *job, etd_error *err);
/* Returns once the NPU has let go of the buffers. Deadlines are times of etd_now_ns(). */
etd_status ethosu_job_wait(ethosu_job *job, uint64_t deadline, etd_error *err);
etd_status ethosu_job_run(ethosu_job *job, uint64_t deadline, etd_error *err);
void ethosu_job_release(ethosu_job *job);

#endif
