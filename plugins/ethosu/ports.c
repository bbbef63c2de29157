#include "ports.h"

#include "common/value.h"

/* Vela packs 4-bit results, which ExecuTorch holds as int8. */
static bool has_nibbles(const ethosu_port *port, const etd_tensor *t) {
    return t->dtype == ETD_INT8 && etd_nbytes(t) == 2 * port->rows * port->row_bytes;
}

static bool fits(const ethosu_port *port, const etd_tensor *t, bool is_input) {
    size_t bytes = etd_nbytes(t);
    if (etd_dtype_size(t->dtype) != port->element_bytes || etd_dtype_is_float(t->dtype))
        return false;
    if (is_input)
        return bytes == port->rows * port->row_bytes;
    return has_nibbles(port, t) ||
           (bytes && bytes % port->rows == 0 && bytes / port->rows <= port->row_bytes);
}

static etd_status check(const ethosu_ports *ports, etd_value *const *values, size_t count, bool are_inputs,
                        etd_error *err) {
    const char *what = are_inputs ? "input" : "output";
    if (count != ports->count)
        return etd_fail(err, ETD_E_PROGRAM, "the Vela stream has %zu %ss, and its call %zu", ports->count,
                        what, count);
    for (size_t i = 0; i < count; i++) {
        const ethosu_port *port = &ports->items[i];
        if (port->unused)
            continue;
        if (!etd_is_tensor(values[i]))
            return etd_fail(err, ETD_E_PROGRAM, "Ethos-U %s %zu is not a tensor", what, i);
        const etd_tensor *t = &values[i]->tensor;
        if (!fits(port, t, are_inputs))
            return etd_fail(err, etd_is_dynamic(values[i]) ? ETD_E_INPUT : ETD_E_PROGRAM,
                            "Ethos-U %s %zu is %s%s, but was compiled as %zu integers of %zu bits", what, i,
                            etd_dtype_name(t->dtype), ETD_SHAPE(t),
                            port->rows * port->row_bytes / port->element_bytes, 8 * port->element_bytes);
    }
    return ETD_OK;
}

etd_status ethosu_check_ports(const ethosu_payload *payload, const etd_node *node, etd_error *err) {
    const etd_value *inputs = node->args[ETD_DELEGATE_INPUTS];
    ETD_TRY(check(&payload->inputs, inputs->list.items, inputs->list.count, true, err));
    return check(&payload->outputs, node->outs, node->n_outs, false, err);
}

void ethosu_write_inputs(const ethosu_payload *payload, const etd_node *node, uint8_t *const *regions) {
    for (size_t i = 0; i < payload->inputs.count; i++) {
        const ethosu_port *port = &payload->inputs.items[i];
        const etd_tensor *t = &node->args[ETD_DELEGATE_INPUTS]->list.items[i]->tensor;
        if (!port->unused)
            memcpy(regions[port->region] + port->offset, t->data, etd_nbytes(t));
    }
}

static void read_output(const ethosu_port *port, const uint8_t *from, const etd_tensor *t) {
    uint8_t *to = t->data;
    size_t bytes = etd_nbytes(t);
    if (has_nibbles(port, t)) {
        for (size_t i = 0; i < bytes; i++)
            to[i] = (uint8_t)ethosu_signed((uint64_t)from[i / 2] >> i % 2 * 4, 4);
        return;
    }
    size_t row_bytes = bytes / port->rows;
    if (row_bytes == port->row_bytes)
        memcpy(to, from, bytes);
    else
        for (size_t row = 0; row < port->rows; row++)
            memcpy(to + row * row_bytes, from + row * port->row_bytes, row_bytes);
    for (size_t i = 0; t->dtype == ETD_BOOL && i < bytes; i++)
        to[i] = to[i] != 0;
}

void ethosu_read_outputs(const ethosu_payload *payload, const etd_node *node, uint8_t *const *regions) {
    for (size_t i = 0; i < payload->outputs.count; i++) {
        const ethosu_port *port = &payload->outputs.items[i];
        read_output(port, regions[port->region] + port->offset, etd_out_tensor(node, i));
    }
}
