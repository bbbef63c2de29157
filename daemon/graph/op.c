#include "graph/op.h"

#include "graph/ops/rules.h"

const etd_op_info etd_ops[ETD_OP_COUNT] = {
#define ETD_OP(id, name, overloads, signature, rule, flags) {name, overloads, signature, rule, flags},
#include "graph/ops/all.def"
#undef ETD_OP
};

typedef struct word {
    const char *text;
    size_t length;
} word;

static bool word_is(word w, const char *text) {
    return strlen(text) == w.length && !memcmp(w.text, text, w.length);
}

static bool drop_suffix(word *w, const char *suffix) {
    size_t length = strlen(suffix);
    bool found = w->length >= length && !memcmp(w->text + w->length - length, suffix, length);
    w->length -= found ? length : 0;
    return found;
}

static word next_word(const char **cursor) {
    *cursor += strspn(*cursor, ", ");
    word w = {*cursor, strcspn(*cursor, ", ")};
    *cursor += w.length;
    return w;
}

/* False at the arrow, after which the cursor is at the results. */
static bool next_argument(const char **cursor, word *type, word *name) {
    *type = next_word(cursor);
    if (!type->length || word_is(*type, "->"))
        return false;
    *name = next_word(cursor);
    return true;
}

etd_op etd_op_by_name(const char *name) {
    for (int op = 0; op < ETD_OP_COUNT; op++)
        if (!strcmp(etd_ops[op].name, name))
            return (etd_op)op;
    return ETD_OP_CUSTOM;
}

static bool names_overload(const etd_op_info *info, word w, const char *name, const char *overload) {
    word base = {info->name, strcspn(info->name, ".")};
    if (memchr(w.text, ':', w.length)) {
        const char *dot = memchr(w.text, '.', w.length);
        base = (word){w.text, dot ? (size_t)(dot - w.text) : w.length};
        w = dot ? (word){dot + 1, w.length - base.length - 1} : (word){"default", strlen("default")};
    }
    return word_is(base, name) && word_is(w, *overload ? overload : "default");
}

etd_op etd_op_by_overload(const char *name, const char *overload) {
    for (int op = 0; op < ETD_OP_COUNT; op++) {
        const char *cursor = etd_ops[op].overloads;
        for (word w = next_word(&cursor); w.length; w = next_word(&cursor))
            if (names_overload(&etd_ops[op], w, name, overload))
                return (etd_op)op;
    }
    return ETD_OP_CUSTOM;
}

size_t etd_op_arg_count(etd_op op) {
    const char *cursor = etd_ops[op].signature;
    size_t count = 0;
    for (word type, name; next_argument(&cursor, &type, &name);)
        count++;
    return count;
}

int etd_op_arg_index(etd_op op, const char *name) {
    const char *cursor = etd_ops[op].signature;
    int index = 0;
    for (word type, found; next_argument(&cursor, &type, &found); index++)
        if (word_is(found, name))
            return index;
    return -1;
}

static bool item_fits(word type, const etd_value *v) {
    if (word_is(type, "any") || (drop_suffix(&type, "?") && etd_is_none(v)))
        return true;
    switch (v->kind) {
    case ETD_KIND_TENSOR:
        return word_is(type, "Tensor");
    case ETD_KIND_STRING:
        return word_is(type, "str");
    case ETD_KIND_BOOL:
    case ETD_KIND_INT:
    case ETD_KIND_DOUBLE:
        /* Exporters mix the three, and a computed scalar's kind can change. Kernels convert. */
        return word_is(type, "Scalar") || word_is(type, "int") || word_is(type, "float") ||
               word_is(type, "bool");
    default:
        return false;
    }
}

static bool fits(word type, const etd_value *v) {
    bool optional_list = drop_suffix(&type, "[]?");
    if (!optional_list && !drop_suffix(&type, "[]"))
        return item_fits(type, v);
    if (v->kind != ETD_KIND_LIST)
        return optional_list && etd_is_none(v);
    for (size_t i = 0; i < v->list.count; i++)
        if (!item_fits(type, v->list.items[i]))
            return false;
    return true;
}

static etd_status check_results(const char *cursor, const etd_node *node, etd_error *err) {
    size_t index = 0;
    for (word type = next_word(&cursor); type.length; type = next_word(&cursor)) {
        size_t end = drop_suffix(&type, "...") ? node->n_outs : index + 1;
        if (end > node->n_outs)
            return etd_fail(err, ETD_E_PROGRAM, "has too few results: %zu", node->n_outs);
        for (; index < end; index++)
            if (!item_fits(type, node->outs[index]))
                return etd_fail(err, ETD_E_PROGRAM, "result %zu is not a %.*s", index, (int)type.length,
                                type.text);
    }
    if (index != node->n_outs)
        return etd_fail(err, ETD_E_PROGRAM, "has %zu results, expected %zu", node->n_outs, index);
    return ETD_OK;
}

etd_status etd_op_check_signature(etd_op op, const etd_node *node, etd_error *err) {
    if (op == ETD_OP_CUSTOM)
        return ETD_OK;
    size_t expected = etd_op_arg_count(op), index = 0;
    if (node->n_args != expected)
        return etd_fail(err, ETD_E_PROGRAM, "has %zu arguments, expected %zu", node->n_args, expected);
    const char *cursor = etd_ops[op].signature;
    for (word type, name; next_argument(&cursor, &type, &name); index++)
        if (!fits(type, node->args[index]))
            return etd_fail(err, ETD_E_PROGRAM, "argument '%.*s' is not of type %.*s", (int)name.length,
                            name.text, (int)type.length, type.text);
    return check_results(cursor, node, err);
}
