#include <math.h>

#include "common/arena.h"
#include "common/dtype.h"
#include "common/error.h"
#include "common/pages.h"
#include "common/poison.h"
#include "etd_plugin.h"
#include "unit.h"

static const struct {
    float value;
    uint16_t half, bfloat;
} narrowings[] = {
    {1.0f, 0x3c00, 0x3f80},
    {-0.0f, 0x8000, 0x8000},
    {65504.0f, 0x7bff, 0x4780},
    {65520.0f, 0x7c00, 0x4780},
    {0x1p-24f, 0x0001, 0x3380},
    {0x1p-25f, 0x0000, 0x3300},
    {1.0f + 0x1p-11f, 0x3c00, 0x3f80},
    {1.0f + 0x3p-11f, 0x3c02, 0x3f80},
    {1.0f + 0x3p-8f, 0x3c0c, 0x3f82},
    {INFINITY, 0x7c00, 0x7f80},
};

START_TEST(narrowing_rounds_to_even) {
    ck_assert_uint_eq(etd_float_to_half(narrowings[_i].value), narrowings[_i].half);
    ck_assert_uint_eq(etd_float_to_bfloat(narrowings[_i].value), narrowings[_i].bfloat);
}
END_TEST

START_TEST(every_half_survives_widening) {
    for (unsigned bits = 0; bits <= UINT16_MAX; bits++) {
        float wide = etd_half_to_float((uint16_t)bits);
        if (isnan(wide) ? (bits & 0x7fff) <= 0x7c00 : etd_float_to_half(wide) != bits)
            ck_abort_msg("half %#x came back changed", bits);
    }
}
END_TEST

START_TEST(errors_gain_context) {
    etd_error err;
    ck_assert_int_eq(etd_fail(&err, ETD_E_PROGRAM, "no value %d", 7), ETD_E_PROGRAM);
    ck_assert_int_eq(etd_wrap(&err, "method '%s'", "forward"), ETD_E_PROGRAM);
    ck_assert_str_eq(err.text, "method 'forward': no value 7");
}
END_TEST

#ifdef ETD_ADDRESS_SANITIZER
static const size_t sizes[] = {1, 16, 100, 4096, 70000, ETD_HUGE_PAGE + 1};

START_TEST(the_sanitizer_sees_where_allocations_end) {
    size_t size = sizes[_i];
    etd_arena arena = {0};
    for (int i = 0; i < 3; i++) {
        char *item = ETD_NEW(&arena, char, size);
        ck_assert(!__asan_region_is_poisoned(item, size) && __asan_address_is_poisoned(item + size));
    }
    etd_arena_free(&arena);

    char *pages = etd_pages_alloc(size), *end = pages + size + ETD_TENSOR_SLACK;
    ck_assert(!__asan_region_is_poisoned(pages, size + ETD_TENSOR_SLACK) && __asan_address_is_poisoned(end));
    etd_pages_free(pages, size);
    ck_assert(!__asan_address_is_poisoned(end)); /* or whatever is mapped there next would inherit it */
}
END_TEST
#endif

Suite *test_suite(void) {
    Suite *suite = suite_create("common");
    TCase *cases = tcase_create("common");
    tcase_add_loop_test(cases, narrowing_rounds_to_even, 0, ROWS(narrowings));
    tcase_add_test(cases, every_half_survives_widening);
    tcase_add_test(cases, errors_gain_context);
#ifdef ETD_ADDRESS_SANITIZER
    tcase_add_loop_test(cases, the_sanitizer_sees_where_allocations_end, 0, ROWS(sizes));
#endif
    suite_add_tcase(suite, cases);
    return suite;
}
