#ifndef ETD_CPU_TUNED_MEAN_H
#define ETD_CPU_TUNED_MEAN_H

#include "common/value.h"

/* The axes [first, end) that an aten::mean.dim reduces; false if they are not neighbours. */
static inline bool mean_axes(const etd_node *node, int *first, int *end) {
    int rank = etd_arg_tensor(node, 0)->rank;
    size_t count = etd_arg_count(node, 1);
    *first = count ? rank : 0;
    *end = count ? 0 : rank;
    for (size_t i = 0; i < count; i++) {
        int64_t dim = etd_arg_item(node, 1, i);
        if (dim < -rank || dim >= rank)
            return false;
        int axis = (int)(dim < 0 ? dim + rank : dim);
        *first = ETD_MIN(*first, axis);
        *end = ETD_MAX(*end, axis + 1);
    }
    return !count || (size_t)(*end - *first) == count;
}

#endif
