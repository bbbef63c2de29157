/* Inserting or deleting a byte spoils every offset that spans it, so most changes are made in place. */
#include "mutate.h"

enum { WORD = 4, WIDEST = 8, TRIES = 12 };

/* Sizes, axes, indices and enums are small. Weights and most offsets are not, and a zero is often padding. */
static bool looks_like_a_count(unsigned *seed, const uint8_t *place) {
    int32_t word;
    memcpy(&word, place, sizeof word);
    return word > -8 && word < 256 && (word % WORD || !below(seed, 4));
}

size_t LLVMFuzzerCustomMutator(uint8_t *data, size_t size, size_t most, unsigned seed) {
    if (size < WIDEST || !below(&seed, 64))
        return LLVMFuzzerMutate(data, size, most);
    bool aimed = below(&seed, 4);
    size_t at, tries = 0;
    do
        at = below(&seed, size - WIDEST + 1) / WORD * WORD;
    while (++tries < TRIES &&
           !(aimed ? looks_like_a_count(&seed, data + at) : memchr(data + at, 0, WORD) != NULL));
    if (!aimed) {
        size_t width = (size_t)1 << below(&seed, 3);
        mutate_integer(&seed, data + at + below(&seed, WORD / width) * width, width);
    } else {
        bool wide = at % WIDEST == 0 && (!memcmp(data + at + WORD, "\0\0\0\0", WORD) ||
                                         !memcmp(data + at + WORD, "\xff\xff\xff\xff", WORD));
        mutate_integer(&seed, data + at, wide ? WIDEST : WORD);
    }
    return size;
}
