/* The load generator for every system. It sends a ring of messages, encoded beforehand, round and
 * round on connections that are already greeted, and counts the acknowledgements. `pump.py` loads
 * it and mirrors these structures. The host must be little-endian. */
#define _GNU_SOURCE
#include <errno.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/socket.h>
#include <time.h>
#include <unistd.h>

enum { SEND_BYTES = 512 << 10, FRAME_BYTES = 256 << 10, DRAIN_TIMEOUT_S = 60 };
enum { ACK = 3, ERROR = 4, HEADER_BYTES = 12, DATA_HEADER_BYTES = 28, RELP_DIGITS = 9 };
enum numbering { NONE, POSITIONS, RELP };

/* Where a message starts in the ring, and the payload and records that come before it. */
struct mark { uint64_t byte, payload, records; };

struct ring {
    uint8_t *bytes;
    const struct mark *marks; /* one more than there are messages */
    uint64_t messages;
    uint64_t group;           /* a link stops only after a multiple of this many messages */
    uint64_t numbering;
    const char *success;      /* is in each good reply once; NULL means tracesink's ACK frames */
};

struct link {
    const struct ring *ring;
    int64_t fd;
    uint64_t first;               /* the message of the ring that this link starts with */
    uint64_t window;              /* the most that is unacknowledged, in the unit of `acked` */
    uint64_t sent, acked, credit; /* tracesink counts bytes; the others, messages */
    uint64_t messages;            /* how many are wholly sent */
    uint64_t partial;             /* bytes sent of the next one */
    uint64_t held;                /* bytes of an unfinished reply: in `reply`, or of `success` */
    uint64_t events;
    uint8_t reply[256];
};

struct job {
    double seconds;        /* goes on for this long, */
    uint64_t least_bytes;  /* and until this much is sent, */
    uint64_t most_messages; /* but no link sends more than this, */
    volatile uint64_t stop; /* and another thread can end it. */
    volatile uint64_t sent_bytes;
    double elapsed_s;      /* from the first byte to the last acknowledgement */
    char error[512];
};

/* A CRC is linear, so a new position changes a frame's CRC by the CRC of the changed bits, carried
 * past the rest of the frame. With tables for both steps, the payload is never read. */
#define POLYNOMIAL 0xEDB88320u
#define ONE 0x80000000u
typedef uint32_t carry_table[8][16];
static uint32_t position_crc[16][256];
static __thread carry_table **carries; /* by frame size, made on first use */

static uint32_t multiply(uint32_t a, uint32_t b) {
    uint32_t product = 0;
    for (; a; a <<= 1, b = b >> 1 ^ (b & 1 ? POLYNOMIAL : 0))
        if (a & ONE) product ^= b;
    return product;
}

/* The factor that carries a CRC past this many zero bytes. */
static uint32_t past(uint64_t bytes) {
    uint32_t factor = ONE;
    for (uint32_t square = ONE >> 8; bytes; bytes >>= 1, square = multiply(square, square))
        if (bytes & 1) factor = multiply(factor, square);
    return factor;
}

__attribute__((constructor)) static void make_position_crc(void) {
    for (int place = 0; place < 16; place++)
        for (int byte = 0; byte < 256; byte++)
            position_crc[place][byte] = multiply(byte, past(16 - place));
}

static carry_table *carry_for(uint64_t size) {
    if (!carries[size]) {
        uint32_t factor = past(size - DATA_HEADER_BYTES - 4);
        if (!(carries[size] = malloc(sizeof(carry_table)))) abort();
        for (int place = 0; place < 8; place++)
            for (uint32_t nibble = 0; nibble < 16; nibble++)
                (*carries[size])[place][nibble] = multiply(nibble << 4 * place, factor);
    }
    return carries[size];
}

static void set_position(uint8_t *frame, uint64_t size, uint64_t offset, uint64_t record) {
    uint64_t old[2], new[2] = {offset, record};
    uint32_t change = 0, crc;
    memcpy(old, frame + HEADER_BYTES, sizeof old);
    memcpy(frame + HEADER_BYTES, new, sizeof new);
    for (int field = 0; field < 2; field++) {
        uint64_t bits = old[field] ^ new[field];
        for (int place = 8 * field; bits; place++, bits >>= 8)
            change ^= position_crc[place][bits & 255];
    }
    carry_table *carry = carry_for(size);
    memcpy(&crc, frame + size - 4, 4);
    for (int place = 0; place < 8; place++) crc ^= (*carry)[place][change >> 4 * place & 15];
    memcpy(frame + size - 4, &crc, 4);
}

static void set_transaction(uint8_t *message, uint64_t number) {
    for (int place = RELP_DIGITS; place--; number /= 10) message[place] = '0' + number % 10;
}

static double now_s(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec + time.tv_nsec / 1e9;
}

static uint64_t least(uint64_t a, uint64_t b) { return a < b ? a : b; }

static int fail(struct job *job, const char *what, const void *detail, size_t length) {
    snprintf(job->error, sizeof job->error, "%s: %.*s", what, (int)length, (const char *)detail);
    return -1;
}

static int fail_errno(struct job *job, const char *call) {
    return fail(job, call, strerror(errno), 200);
}

/* Sends one run of messages. Returns 1 if there may be more to send now, 0 if not, -1 on error.
 * Links share a ring, so a message is numbered again whenever any part of it is sent. */
static int send_some(struct job *job, struct link *link, bool stopping) {
    const struct ring *ring = link->ring;
    const struct mark *marks = ring->marks, *end = marks + ring->messages;
    uint64_t lap = (link->first + link->messages) / ring->messages;
    const struct mark *from = marks + (link->first + link->messages) % ring->messages, *to = from;
    uint64_t payload = lap * end->payload - marks[link->first].payload;
    uint64_t records = lap * end->records - marks[link->first].records;

    uint64_t last = job->most_messages, room_bytes = UINT64_MAX;
    if (stopping) {
        uint64_t begun = link->messages + (link->partial > 0);
        last = least(last, (begun + ring->group - 1) / ring->group * ring->group);
    }
    if (ring->success) last = least(last, link->acked + link->window);
    else room_bytes = least(link->credit, link->acked + link->window) - link->sent + link->partial;

    for (uint64_t number = link->messages; number < last && to < end; number++, to++) {
        if (to[1].byte - from->byte > room_bytes) break;
        if (to->byte - from->byte >= link->partial + SEND_BYTES) break;
        uint8_t *message = ring->bytes + to->byte;
        if (ring->numbering == POSITIONS)
            set_position(message, to[1].byte - to->byte, payload + to->payload,
                         records + to->records);
        else if (ring->numbering == RELP)
            set_transaction(message, number + 2); /* 1 was the greeting */
    }
    if (to == from) return 0;

    uint64_t at = from->byte + link->partial;
    ssize_t sent = send(link->fd, ring->bytes + at, to->byte - at, MSG_DONTWAIT | MSG_NOSIGNAL);
    if (sent < 0) return errno == EAGAIN ? 1 : fail_errno(job, "send");
    for (at += sent; from < to && from[1].byte <= at; from++) link->messages++;
    link->partial = at - from->byte;
    link->sent = ring->success ? link->messages : link->sent + sent;
    job->sent_bytes += sent;
    return 1;
}

static int take_frames(struct job *job, struct link *link, const uint8_t *bytes, size_t length) {
    for (size_t at = 0; at < length; at++) {
        uint32_t size;
        link->reply[link->held++] = bytes[at];
        if (link->held < HEADER_BYTES) continue;
        memcpy(&size, link->reply, 4);
        if (size < HEADER_BYTES + 4 || size > sizeof link->reply)
            return fail(job, "the reply is not a frame", bytes, length);
        if (link->held < size) continue;
        link->held = 0;
        if (link->reply[4] == ERROR)
            return fail(job, "refused", link->reply + HEADER_BYTES, size - HEADER_BYTES - 4);
        if (link->reply[4] == ACK) {
            memcpy(&link->acked, link->reply + HEADER_BYTES, 8);
            memcpy(&link->credit, link->reply + HEADER_BYTES + 8, 8);
        }
    }
    return 0;
}

static int receive(struct job *job, struct link *link) {
    uint8_t bytes[64 << 10];
    const char *success = link->ring->success;
    ssize_t length = recv(link->fd, bytes, sizeof bytes, MSG_DONTWAIT);
    if (length < 0) return errno == EAGAIN ? 0 : fail_errno(job, "recv");
    if (length == 0) return fail(job, "recv", "the server closed the connection", 200);
    if (!success) return take_frames(job, link, bytes, length);
    for (ssize_t at = 0; at < length; at++) {
        link->held = bytes[at] == success[link->held] ? link->held + 1 : bytes[at] == success[0];
        if (!success[link->held]) link->acked++, link->held = 0;
    }
    return link->acked > link->sent ? fail(job, "too many acknowledgements", bytes, length) : 0;
}

static int watch(struct job *job, int poller, struct link *link, uint32_t events) {
    struct epoll_event event = {.events = events, .data.ptr = link};
    int change = !events ? EPOLL_CTL_DEL : link->events ? EPOLL_CTL_MOD : EPOLL_CTL_ADD;
    if (events != link->events && epoll_ctl(poller, change, link->fd, &event))
        return fail_errno(job, "epoll_ctl");
    link->events = events;
    return 0;
}

static int run(struct job *job, int poller, struct link *links, uint64_t count) {
    for (uint64_t index = 0; index < count; index++)
        if (watch(job, poller, links + index, EPOLLIN | EPOLLOUT)) return -1;
    double start_s = now_s();
    for (uint64_t running = count; running;) {
        struct epoll_event events[64];
        int ready = epoll_wait(poller, events, 64, DRAIN_TIMEOUT_S * 1000);
        if (ready < 0 && errno != EINTR) return fail_errno(job, "epoll_wait");
        if (ready == 0) return fail(job, "timed out", "messages were never acknowledged", 200);
        bool stopping =
            job->stop || (now_s() - start_s >= job->seconds && job->sent_bytes >= job->least_bytes);
        for (int index = 0; index < ready; index++) {
            struct link *link = events[index].data.ptr;
            if (events[index].events & ~EPOLLOUT && receive(job, link)) return -1;
            int more = send_some(job, link, stopping);
            if (more < 0) return -1;
            bool done = !more && link->acked == link->sent;
            if (watch(job, poller, link, done ? 0 : more ? EPOLLIN | EPOLLOUT : EPOLLIN)) return -1;
            running -= done;
        }
    }
    job->elapsed_s = now_s() - start_s;
    return 0;
}

/* Returns 0 once all that was sent is acknowledged, or -1 with `job->error` set. */
int pump(struct job *job, struct link *links, uint64_t count) {
    int poller = epoll_create1(EPOLL_CLOEXEC);
    if (poller < 0) return fail_errno(job, "epoll_create1");
    if (!(carries = calloc(FRAME_BYTES + 1, sizeof *carries))) abort();
    int status = run(job, poller, links, count);
    for (int size = 0; size <= FRAME_BYTES; size++) free(carries[size]);
    free(carries);
    close(poller);
    return status;
}
