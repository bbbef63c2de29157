#include <stdlib.h>
#include <string.h>

#include "unit.h"

int main(int argc, char **argv) {
    /* Check's own four seconds are too few under sanitizers or emulation. */
    setenv("CK_DEFAULT_TIMEOUT", "120", 0);
    SRunner *runner = srunner_create(test_suite());
    int tap = argc > 1 && !strcmp(argv[1], "--tap");
    if (tap)
        srunner_set_tap(runner, "-");
    srunner_run_all(runner, tap ? CK_SILENT : CK_ENV);
    int failed = srunner_ntests_failed(runner);
    srunner_free(runner);
    return failed ? EXIT_FAILURE : EXIT_SUCCESS;
}
