/* What every unit test includes. The build defines FIXTURES as the path of tests/fixtures,
 * and PLUGIN_DIRECTORY as that of its plugins. */
#ifndef ETD_TESTS_UNIT_H
#define ETD_TESTS_UNIT_H

#include <check.h>

/* For tcase_add_loop_test over a table. */
#define ROWS(table) ((int)(sizeof(table) / sizeof *(table)))

/* Each test_NAME.c defines this, and main.c runs it. */
Suite *test_suite(void);

#endif
