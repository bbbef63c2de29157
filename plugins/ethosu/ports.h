/* Moves a delegate's tensors to and from their places in the regions. */
#ifndef ETHOSU_PORTS_H
#define ETHOSU_PORTS_H

#include "payload.h"

/* Whether the node's tensors, at their present shapes, are what the payload expects. */
etd_status ethosu_check_ports(const ethosu_payload *payload, const etd_node *node, etd_error *err);
/* Both only after that check. */
void ethosu_write_inputs(const ethosu_payload *payload, const etd_node *node, uint8_t *const *regions);
void ethosu_read_outputs(const ethosu_payload *payload, const etd_node *node, uint8_t *const *regions);

#endif
