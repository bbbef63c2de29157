#ifndef ETD_CLIENT_INTERNAL_H
#define ETD_CLIENT_INTERNAL_H

#include "common/sizes.h"
#include "etd.h"
#include "proto/channel.h"
#include "proto/shared.h"

/* A tensor this small travels in the message, while the message's share lasts. */
enum { ETD_INLINE_TENSOR = 2 << 10, ETD_INLINE_MESSAGE = 8 << 10 };

/* Shared memory that the worker has been told of. */
typedef struct etd_client_region {
    struct etd_client_region *next;
    uint32_t id;
    etd_mapping mapping;
    size_t usable; /* the rest is slack */
} etd_client_region;

struct etd_context {
    etd_channel channel;
    unsigned generation;
    etd_error gone; /* why no request can work any more, once its code is set */

    etd_scratch signatures, request, reply;
    size_t n_methods, saved_bytes;
    etd_method_info *methods;

    etd_mapping control;
    etd_client_region *regions, *input_stage, *output_stage;
    uint32_t last_region, last_ticket;
    int poll_fd;
    _Atomic int timer_fd;

    /* The call in progress, if `method` is set. */
    const etd_method_info *method;
    void **output_data;
    uint64_t began_ns, sent_ns, deadline_ns;
    etd_result result;
};

/* client.c */

/* Changes in the child of a fork. */
unsigned etd_fork_generation(void);
/* Sends a request on a blocking channel, and waits for a reply that is no failure. */
etd_status etd_exchange(etd_channel *channel, const Etd__Request *request, const int *fds, size_t n_fds,
                        etd_scratch *scratch, Etd__Reply **reply, etd_error *err);
etd_status etd_await_reply(etd_channel *channel, etd_scratch *scratch, Etd__Reply **reply, etd_error *err);
etd_status etd_client_open(etd_client *client, Etd__Open *open, const int *fds, etd_context **context,
                           etd_error *err);
etd_status etd_copy_json(const Etd__Reply *reply, char **json, etd_error *err);

/* context.c */

/* Takes over `fd`, also when it fails. */
etd_status etd_context_create(int fd, ProtobufCBinaryData program, etd_context **result, etd_error *err);
/* Fails unless the context is this process's, alive, and between calls. */
etd_status etd_context_check(const etd_context *context, etd_error *err);
etd_status etd_context_send(etd_context *context, const Etd__Request *request, int fd, etd_error *err);
etd_status etd_context_receive(etd_context *context, Etd__Reply **reply, etd_error *err);
etd_status etd_context_ask(etd_context *context, const Etd__Request *request, Etd__Reply **reply,
                           etd_error *err);
etd_status etd_context_describe(etd_context *context, Etd__Describe__Topic topic, char **json,
                                etd_error *err);

/* regions.c */

etd_status etd_context_share(etd_context *context, uint32_t id, size_t size, etd_mapping *mapping,
                             etd_error *err);
etd_status etd_client_region_create(etd_context *context, size_t size, etd_client_region **result,
                                    etd_error *err);
/* Accepts a pointer to NULL, and leaves one. */
void etd_client_region_free(etd_context *context, etd_client_region **handle);
/* Whether the bytes lie in memory from etd_shared_alloc(), and where. */
bool etd_context_locate(const etd_context *context, const void *data, size_t size, Etd__Place *place);

/* values.c */

/* False if the tensor's dtype, rank or shape is impossible. */
bool etd_tensor_arg_bytes(const etd_arg *arg, size_t *bytes);
/* Gives each tensor its data in the message, wherever that lies and however large. */
etd_status etd_encode_args(const etd_arg *args, size_t count, etd_scratch *scratch, Etd__Value ***values,
                           size_t *n_values, etd_error *err);
/* A tensor that came with less data than it needs gets none. */
etd_status etd_decode_args(Etd__Value *const *values, size_t n_values, etd_scratch *scratch, etd_arg **args,
                           size_t *count, etd_error *err);

/* files.c */

etd_status etd_write_all(int fd, const void *bytes, size_t size, etd_error *err);
/* Reads to the end, or until `capacity` bytes have come. */
etd_status etd_read_all(int fd, void *bytes, size_t capacity, size_t *size, etd_error *err);

/* Copies as much of a caller's options as both sides know, over a zeroed `known`. */
etd_status etd_take_options(void *known, size_t size, const void *given, etd_error *err);

#endif
