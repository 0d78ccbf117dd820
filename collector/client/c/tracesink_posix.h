/* A tracesink link over a TCP or Unix socket, for Linux, Android and other POSIX systems.
 *
 * SPDX-License-Identifier: Apache-2.0
 */
#ifndef TRACESINK_POSIX_H
#define TRACESINK_POSIX_H

#include "tracesink.h"

#ifdef __cplusplus
extern "C" {
#endif

struct addrinfo;

/* The fields are private. */
typedef struct tracesink_posix {
    int fd, is_connected, wants_to_write;
    struct addrinfo *addresses, *next_address;
    uint32_t resolved_at_ms, resolve_pause_ms;
    char host[256], port[6]; /* With no port, `host` is the path of a Unix socket. */
} tracesink_posix;

/* Fills in `link` for `host:port`, `[::1]:port`, `host` (port 7453) or `unix:PATH`, without
 * connecting. `posix` must outlive the client. Returns TRACESINK_OK or TRACESINK_INVALID. */
int tracesink_posix_init(tracesink_posix *posix, tracesink_link *link, const char *address);

/* Closes the socket and frees what looking up the host took. */
void tracesink_posix_close(tracesink_posix *posix);

#ifdef __cplusplus
}
#endif
#endif
