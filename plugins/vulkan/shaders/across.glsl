// Sums and maxima of type ACROSS over a whole workgroup, whose size is a power of two. Every thread gets the result.
shared ACROSS across_partial[LANES];

#define ACROSS_ADD(a, b) ((a) + (b))

#ifdef SUBGROUPS
#define DEFINE_ACROSS(name, combine, in_subgroup)           \
    ACROSS name(ACROSS x) {                                 \
        x = in_subgroup(x);                                 \
        if (gl_NumSubgroups == 1)                           \
            return x;                                       \
        barrier();                                          \
        if (subgroupElect())                                \
            across_partial[gl_SubgroupID] = x;              \
        barrier();                                          \
        x = across_partial[0];                              \
        for (uint i = 1; i < gl_NumSubgroups; i++)          \
            x = combine(x, across_partial[i]);              \
        return x;                                           \
    }
#else
#define DEFINE_ACROSS(name, combine, in_subgroup)                           \
    ACROSS name(ACROSS x) {                                                 \
        [[unroll]] for (uint apart = LANES / 2; apart > 0; apart /= 2) {    \
            barrier();                                                      \
            across_partial[gl_LocalInvocationID.x] = x;                     \
            barrier();                                                      \
            x = combine(x, across_partial[gl_LocalInvocationID.x ^ apart]); \
        }                                                                   \
        return x;                                                           \
    }
#endif

DEFINE_ACROSS(sum_across, ACROSS_ADD, subgroupAdd)
DEFINE_ACROSS(max_across, max, subgroupMax)
