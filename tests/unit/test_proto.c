#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

#include "proto/channel.h"
#include "proto/monitor.h"
#include "proto/shared.h"
#include "proto/text.h"
#include "unit.h"

static etd_channel near, far;
static etd_scratch scratch;
static etd_error err;

static void connect_channels(void) {
    int ends[2];
    ck_assert_int_eq(socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, ends), 0);
    near = (etd_channel){ends[0], 4 << 20};
    far = (etd_channel){ends[1], 4 << 20};
}

static void close_channels(void) {
    etd_channel_close(&near);
    etd_channel_close(&far);
    etd_scratch_reset(&scratch);
}

static etd_status send_text(const char *text, int fd) {
    Etd__Reply reply = ETD__REPLY__INIT;
    reply.json = (char *)text;
    return etd_channel_send(&near, &reply.base, &fd, fd >= 0, &err);
}

static const Etd__Reply *receive(void) {
    while (!etd_channel_ready(&far)) {
        ck_assert_int_eq(etd_channel_flush(&near, &err), ETD_OK);
        ck_assert_int_eq(etd_channel_read(&far, &err), ETD_OK);
    }
    return etd_channel_take(&far, &etd__reply__descriptor, &scratch, &err);
}

START_TEST(test_a_message_may_come_a_byte_at_a_time) {
    static const char bytes[] = {4, 0, 0, 0, 5 << 3 | 2, 2, 'h', 'i'};
    for (size_t i = 0; i < sizeof bytes; i++) {
        ck_assert(!etd_channel_ready(&far));
        ck_assert_int_eq(write(near.fd, bytes + i, 1), 1);
        ck_assert_int_eq(etd_channel_read(&far, &err), ETD_OK);
    }
    ck_assert_str_eq(receive()->json, "hi");
}
END_TEST

START_TEST(test_a_large_message_waits_for_the_socket) {
    enum { SIZE = 3 << 20 };
    char *text = calloc(SIZE + 1, 1);
    ck_assert_int_eq(send_text(memset(text, 'x', SIZE), -1), ETD_OK);
    ck_assert(etd_channel_has_output(&near));
    ck_assert_int_eq(send_text("a descriptor cannot wait", STDERR_FILENO), ETD_E_LIMIT);
    ck_assert_int_eq(send_text("next", -1), ETD_OK);
    ck_assert(!strcmp(receive()->json, text));
    ck_assert_str_eq(receive()->json, "next");
    free(text);
}
END_TEST

START_TEST(test_descriptors_wait_for_their_message) {
    int fd;
    ck_assert_int_eq(send_text("first", -1), ETD_OK);
    ck_assert_int_eq(send_text("second", STDERR_FILENO), ETD_OK);
    ck_assert_str_eq(receive()->json, "first");
    ck_assert_int_eq(etd_channel_check_strays(&far, &err), ETD_OK);
    ck_assert_str_eq(receive()->json, "second");
    ck_assert_int_eq(etd_channel_check_strays(&far, &err), ETD_E_PROTOCOL);
    ck_assert_int_eq(etd_channel_take_fds(&far, &fd, 1, &err), ETD_OK);
    ck_assert_int_eq(fcntl(fd, F_GETFD), FD_CLOEXEC);
    ck_assert_int_eq(etd_channel_take_fds(&far, &fd, 1, &err), ETD_E_PROTOCOL);
    close(fd);
}
END_TEST

static const struct {
    const char *bytes, *message;
    size_t size;
} bad_frames[] = {{"\xff\xff\xff\xff", "the most is 4194304", 4},
                  {"\2\0\0\0\x2a\x7f", "not a valid etd.Reply", 6}};

START_TEST(test_bad_frames) {
    ck_assert_int_gt(write(near.fd, bad_frames[_i].bytes, bad_frames[_i].size), 0);
    ck_assert_ptr_null(receive());
    ck_assert_msg(strstr(err.text, bad_frames[_i].message), "%s", err.text);
}
END_TEST

START_TEST(test_shared_memory_must_be_sealed_and_within_the_limit) {
    etd_mapping mine, theirs;
    int fd = etd_memfd("unsealed");
    ck_assert_int_eq(ftruncate(fd, 100), 0);
    ck_assert_int_eq(etd_mapping_adopt(fd, 100, &theirs, &err), ETD_E_PROTOCOL);
    close(fd);
    ck_assert_int_eq(etd_mapping_create(100, &mine, &fd, &err), ETD_OK);
    ck_assert_int_eq(etd_mapping_adopt(fd, 99, &theirs, &err), ETD_E_LIMIT);
    ck_assert_int_eq(etd_mapping_adopt(fd, 100, &theirs, &err), ETD_OK);
    ck_assert_int_eq(ftruncate(fd, 0), -1);
    mine.bytes[99] = 7;
    ck_assert_int_eq(theirs.bytes[99], 7);
    etd_mapping_free(&mine);
    etd_mapping_free(&theirs);
    close(fd);
}
END_TEST

static const char *const texts[][2] = {
    {"modèle 模型 🙂\n", "modèle 模型 🙂\n"},
    {"\x1b[2J\r", "?[2J?"},
    {"caf\xe9", "caf?"},
    {"\xc0\xaf", "??"},
    {"\xed\xa0\x80", "???"},
    {"\xe6\xa8", "??"},
    {"\xc2\x9b", "??"},
};

START_TEST(test_text_is_cleaned) {
    char *text = strdup(texts[_i][0]);
    etd_text_clean(text);
    ck_assert_str_eq(text, texts[_i][1]);
    free(text);
}
END_TEST

START_TEST(test_latency_buckets_are_within_a_sixteenth) {
    for (uint64_t ns = 1; ns < UINT64_C(4000000000000); ns += ns / 7 + 1)
        ck_assert_double_eq_tol(etd_latency_ns(etd_latency_bucket(ns)) / (double)ns, 1, 0.0626);
    ck_assert_uint_eq(etd_latency_bucket(UINT64_MAX), ETD_LATENCY_BUCKETS - 1);
}
END_TEST

Suite *test_suite(void) {
    Suite *suite = suite_create("proto");
    TCase *tests = tcase_create("proto");
    tcase_add_checked_fixture(tests, connect_channels, close_channels);
    tcase_add_test(tests, test_a_message_may_come_a_byte_at_a_time);
    tcase_add_test(tests, test_a_large_message_waits_for_the_socket);
    tcase_add_test(tests, test_descriptors_wait_for_their_message);
    tcase_add_loop_test(tests, test_bad_frames, 0, ROWS(bad_frames));
    tcase_add_test(tests, test_shared_memory_must_be_sealed_and_within_the_limit);
    tcase_add_loop_test(tests, test_text_is_cleaned, 0, ROWS(texts));
    tcase_add_test(tests, test_latency_buckets_are_within_a_sixteenth);
    suite_add_tcase(suite, tests);
    return suite;
}
