#include "npu.h"

#include <strings.h>

#include "common/sizes.h"

static const ethosu_npu npus[] = {
    {ETHOSU_U55, 32, 1, 16 << 10, "ethos-u55-32"},    {ETHOSU_U55, 64, 1, 16 << 10, "ethos-u55-64"},
    {ETHOSU_U55, 128, 1, 24 << 10, "ethos-u55-128"},  {ETHOSU_U55, 256, 1, 48 << 10, "ethos-u55-256"},
    {ETHOSU_U65, 256, 1, 48 << 10, "ethos-u65-256"},  {ETHOSU_U65, 512, 2, 48 << 10, "ethos-u65-512"},
    {ETHOSU_U85, 128, 1, 2 << 10, "ethos-u85-128"},   {ETHOSU_U85, 256, 1, 2 << 10, "ethos-u85-256"},
    {ETHOSU_U85, 512, 2, 2 << 10, "ethos-u85-512"},   {ETHOSU_U85, 1024, 4, 2 << 10, "ethos-u85-1024"},
    {ETHOSU_U85, 2048, 4, 2 << 10, "ethos-u85-2048"},
};

etd_status ethosu_npu_from_config(uint32_t config, const ethosu_npu **npu, etd_error *err) {
    unsigned product = config >> 28;
    int macs = 1 << (config & 15);
    for (size_t i = 0; i < ETD_COUNT(npus); i++) {
        if (npus[i].product == product && npus[i].macs == macs) {
            *npu = &npus[i];
            return ETD_OK;
        }
    }
    return etd_fail(err, ETD_E_UNSUPPORTED, "unknown Ethos-U NPU: product %u with %d MACs", product, macs);
}

const ethosu_npu *ethosu_npu_named(const char *name) {
    for (size_t i = 0; i < ETD_COUNT(npus); i++)
        if (!strcasecmp(npus[i].name, name))
            return &npus[i];
    return NULL;
}
