/* A tracesink link over a non-blocking TCP or Unix socket.
 *
 * SPDX-License-Identifier: Apache-2.0
 */
#if !defined(_POSIX_C_SOURCE) && !defined(__APPLE__)
#define _POSIX_C_SOURCE 200809L
#endif

#include "tracesink_posix.h"

#include <errno.h>
#include <fcntl.h>
#include <netdb.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <time.h>
#include <unistd.h>

#ifndef MSG_NOSIGNAL
#define MSG_NOSIGNAL 0 /* Such systems have SO_NOSIGPIPE. */
#endif

/* A name lookup blocks, so lookups are spaced to take at most this share of the time. */
#define LOOKUP_SHARE 32u

static uint32_t posix_now_ms(void *context) {
    struct timespec time;
    (void)context;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return (uint32_t)time.tv_sec * 1000u + (uint32_t)(time.tv_nsec / 1000000);
}

static void posix_disconnect(void *context) {
    tracesink_posix *posix = (tracesink_posix *)context;
    if (posix->fd >= 0) close(posix->fd);
    posix->fd = -1;
    posix->is_connected = 0;
}

/* If a lookup fails, the addresses from the last one stay. */
static void look_up(tracesink_posix *posix) {
    struct addrinfo hints, *found;
    uint32_t began_ms = posix_now_ms(NULL);
    if (began_ms - posix->resolved_at_ms < posix->resolve_pause_ms) return;
    memset(&hints, 0, sizeof hints);
    hints.ai_socktype = SOCK_STREAM;
    hints.ai_flags = AI_NUMERICSERV;
    if (getaddrinfo(posix->host, posix->port, &hints, &found) == 0) {
        if (posix->addresses) freeaddrinfo(posix->addresses);
        posix->addresses = found;
    }
    posix->resolved_at_ms = posix_now_ms(NULL);
    posix->resolve_pause_ms = (posix->resolved_at_ms - began_ms) * LOOKUP_SHARE;
}

static void dial(tracesink_posix *posix, const struct sockaddr *address, socklen_t size) {
    int on = 1;
    posix->fd = socket(address->sa_family, SOCK_STREAM, 0);
    if (posix->fd < 0) return;
    posix->wants_to_write = 1;
    fcntl(posix->fd, F_SETFD, FD_CLOEXEC);
    fcntl(posix->fd, F_SETFL, O_NONBLOCK);
#ifdef SO_NOSIGPIPE
    setsockopt(posix->fd, SOL_SOCKET, SO_NOSIGPIPE, &on, sizeof on);
#endif
    /* The client batches by itself, and then waits for the answer. */
    if (posix->port[0]) setsockopt(posix->fd, IPPROTO_TCP, TCP_NODELAY, &on, sizeof on);
    if (connect(posix->fd, address, size) < 0 && errno != EINPROGRESS && errno != EINTR) {
        posix_disconnect(posix);
    }
}

static int dialled(tracesink_posix *posix) {
    struct pollfd writable = {posix->fd, POLLOUT, 0};
    int error = 0;
    socklen_t size = sizeof error;
    if (posix->fd < 0) return -1;
    if (poll(&writable, 1, 0) <= 0) return 0;
    if (getsockopt(posix->fd, SOL_SOCKET, SO_ERROR, &error, &size) < 0 || error) {
        posix_disconnect(posix);
        return -1;
    }
    posix->wants_to_write = 0;
    posix->is_connected = 1;
    return 1;
}

static int connect_unix(tracesink_posix *posix) {
    if (posix->fd < 0) {
        struct sockaddr_un address;
        memset(&address, 0, sizeof address);
        address.sun_family = AF_UNIX;
        memcpy(address.sun_path, posix->host, strlen(posix->host));
        dial(posix, (const struct sockaddr *)&address, sizeof address);
    }
    return dialled(posix);
}

/* Tries a host's addresses in turn. One that never answers is passed over by the next attempt. */
static int connect_tcp(tracesink_posix *posix) {
    int result;
    if (posix->fd < 0 && !posix->next_address) {
        look_up(posix);
        posix->next_address = posix->addresses;
    }
    while ((result = dialled(posix)) < 0 && posix->next_address) {
        dial(posix, posix->next_address->ai_addr, posix->next_address->ai_addrlen);
        posix->next_address = posix->next_address->ai_next;
    }
    if (result > 0) posix->next_address = NULL;
    return result;
}

static int posix_connect(void *context) {
    tracesink_posix *posix = (tracesink_posix *)context;
    /* A client that was initialised again must not greet on its old connection. */
    if (posix->is_connected) posix_disconnect(posix);
    return posix->port[0] ? connect_tcp(posix) : connect_unix(posix);
}

static int may_retry(void) { return errno == EAGAIN || errno == EWOULDBLOCK || errno == EINTR; }

static ptrdiff_t posix_send(void *context, const void *data, size_t size) {
    tracesink_posix *posix = (tracesink_posix *)context;
    ssize_t sent = send(posix->fd, data, size, MSG_NOSIGNAL);
    posix->wants_to_write = sent < (ssize_t)size;
    return sent < 0 && may_retry() ? 0 : sent;
}

static ptrdiff_t posix_receive(void *context, void *data, size_t size) {
    ssize_t got = recv(((tracesink_posix *)context)->fd, data, size, 0);
    if (got > 0) return got;
    return got < 0 && may_retry() ? 0 : -1;
}

static void posix_wait(void *context, uint32_t timeout_ms) {
    tracesink_posix *posix = (tracesink_posix *)context;
    struct pollfd news = {posix->fd, POLLIN, 0};
    if (posix->wants_to_write) news.events |= POLLOUT;
    poll(&news, 1, (int)timeout_ms);
}

static int parse_tcp(tracesink_posix *posix, const char *address) {
    int bracketed = address[0] == '[';
    const char *host = address + bracketed;
    size_t host_bytes = strcspn(host, bracketed ? "]" : ":");
    const char *port = host + host_bytes;
    if (bracketed && *port++ != ']') return 0;
    if (!*port) port = ":7453";
    if (*port++ != ':' || !host_bytes || host_bytes >= sizeof posix->host ||
        strlen(port) >= sizeof posix->port || port[strspn(port, "0123456789")] ||
        atol(port) < 1 || atol(port) > 65535) {
        return 0;
    }
    memcpy(posix->host, host, host_bytes);
    strcpy(posix->port, port);
    return 1;
}

static int parse_unix(tracesink_posix *posix, const char *path) {
    struct sockaddr_un address;
    if (!*path || strlen(path) >= sizeof address.sun_path) return 0;
    strcpy(posix->host, path);
    return 1;
}

int tracesink_posix_init(tracesink_posix *posix, tracesink_link *link, const char *address) {
    int is_unix = address && !strncmp(address, "unix:", 5);
    memset(posix, 0, sizeof *posix);
    memset(link, 0, sizeof *link);
    posix->fd = -1;
    if (!address || !(is_unix ? parse_unix(posix, address + 5) : parse_tcp(posix, address))) {
        return TRACESINK_INVALID;
    }
    link->context = posix;
    link->connect = posix_connect;
    link->disconnect = posix_disconnect;
    link->send = posix_send;
    link->receive = posix_receive;
    link->now_ms = posix_now_ms;
    link->wait = posix_wait;
    return TRACESINK_OK;
}

void tracesink_posix_close(tracesink_posix *posix) {
    posix_disconnect(posix);
    if (posix->addresses) freeaddrinfo(posix->addresses);
    posix->addresses = posix->next_address = NULL;
    posix->resolve_pause_ms = 0;
}
