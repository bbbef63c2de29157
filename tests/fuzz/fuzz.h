/* What each fuzz_NAME.c defines. libFuzzer calls it, or else replay.c does. */
#ifndef ETD_TESTS_FUZZ_H
#define ETD_TESTS_FUZZ_H

#include <stddef.h>
#include <stdint.h>

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

#endif
