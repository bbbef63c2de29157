#include "proto/text.h"

#include <stddef.h>
#include <stdint.h>

/* The length of the harmless character at `at`, or 0. */
static size_t character_length(const unsigned char *at) {
    static const uint32_t least[] = {[2] = 0xa0, [3] = 0x800, [4] = 0x10000};
    if (*at < 0x80)
        return (*at >= ' ' && *at != 0x7f) || *at == '\n';
    size_t length = *at >= 0xf8 ? 0 : *at >= 0xf0 ? 4 : *at >= 0xe0 ? 3 : *at >= 0xc0 ? 2 : 0;
    uint32_t code = *at & (0x7fU >> length);
    for (size_t i = 1; i < length; i++) {
        if ((at[i] & 0xc0) != 0x80)
            return 0;
        code = code << 6 | (at[i] & 0x3f);
    }
    return code >= least[length] && code <= 0x10ffff && (code < 0xd800 || code > 0xdfff) ? length : 0;
}

void etd_text_clean(char *text) {
    while (*text) {
        size_t length = character_length((unsigned char *)text);
        if (!length)
            *text++ = '?';
        text += length;
    }
}
