/* What the mutate_NAME.c share. Each teaches libFuzzer the structure of one target's inputs. */
#ifndef ETD_TESTS_MUTATE_H
#define ETD_TESTS_MUTATE_H

#include <stdint.h>
#include <stdlib.h>
#include <string.h>

#include "common/sizes.h"

size_t LLVMFuzzerMutate(uint8_t *data, size_t size, size_t most);
size_t LLVMFuzzerCustomMutator(uint8_t *data, size_t size, size_t most, unsigned seed);

static inline size_t below(unsigned *seed, size_t bound) {
    return (size_t)rand_r(seed) % bound;
}

/* Changes a little-endian integer, mostly to a neighbour, a small number, or one where arithmetic overflows.
 */
static inline void mutate_integer(unsigned *seed, uint8_t *place, size_t width) {
    uint64_t value = 0;
    memcpy(&value, place, width);
    size_t bits = 8 * width;
    switch (below(seed, 8)) {
    case 0:
        LLVMFuzzerMutate(place, width, width);
        return;
    case 1:
        value = ((uint64_t)1 << below(seed, bits)) - below(seed, 2);
        break;
    case 2:
        value = ((uint64_t)1 << (bits - 1 - below(seed, 2))) + below(seed, 3) - 1;
        break;
    case 3:
    case 4:
        value += below(seed, 9) - 4;
        break;
    default:
        value = below(seed, 2) ? below(seed, 4) - 1 : below(seed, 24) - 4;
    }
    memcpy(place, &value, width);
}

#endif
