#include <stdlib.h>

#include "fuzz.h"
#include "server/config.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    etd_config *config;
    etd_error err = {0};
    if (etd_config_parse((const char *)data, size, "/", &config, &err) != ETD_OK) {
        if (!err.text[0])
            abort();
        return 0;
    }
    if (!etd_config_same_workers(config, config) || !etd_config_quotas(config, 1000))
        abort();
    for (size_t i = 0; i < config->n_models; i++)
        if (etd_config_model(config, config->models[i].name) != &config->models[i])
            abort();
    etd_config_free(config);
    return 0;
}
