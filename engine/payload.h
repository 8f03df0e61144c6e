/* The caller's bytes: in one piece, or behind a function that copies them. */
#ifndef ENGINE_PAYLOAD_H
#define ENGINE_PAYLOAD_H

#include <transport/provider.h>

struct payload {
    char *bytes; /* NULL with `copy` */
    size_t length;
    void (*copy)(void *state, size_t offset, void *bytes, size_t count);
    void *state;
};

/* Describes a layout. Fails through error_set(); payload_free() undoes success. */
int payload_from_layout(struct payload *payload, const tp_layout *layout, bool receiving);
void payload_free(struct payload *payload);
/* Whether the payload's bytes are behind the caller's own copy function. */
bool payload_needs_caller(const struct payload *payload);
void payload_read(const struct payload *payload, size_t offset, void *bytes, size_t count);
/* Drops the bytes that lie beyond the payload. */
void payload_write(const struct payload *payload, size_t offset, const void *bytes, size_t count);

#endif
