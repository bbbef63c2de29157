#include <stdlib.h>

#include "array.h"
#include "fuzz.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    array a;
    etd_error err = {0};
    if (npy_parse(data, size, &a, &err) == ETD_OK) {
        if (npy_save("/dev/null", &a, false, &err) != ETD_OK)
            abort();
        free(a.data);
    } else if (!err.text[0]) {
        abort();
    }
    return 0;
}
