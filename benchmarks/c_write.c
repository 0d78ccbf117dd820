/* The cost of one 256-byte write of the C client.
 *
 *   cc -std=c99 -O2 -Icollector/client/c benchmarks/c_write.c collector/client/c/tracesink.c \
 *     collector/client/c/tracesink_posix.c -o /tmp/c_write
 *   /tmp/c_write                          the client alone
 *   /tmp/c_write ADDRESS [ARRAY_BYTES]    through a socket to a running daemon
 *
 * Alone, the link acknowledges at once, so the time is that of copying, framing, checksums and
 * acknowledgements. With a daemon, the wall time includes waiting for its syncs.
 */
#define _POSIX_C_SOURCE 200809L
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#include "tracesink_posix.h"

enum { RECORD_BYTES = 256, ROUNDS = 5, WRITES_IN_ROUND = 200000 };

static uint64_t sent_bytes, acknowledged_bytes;
static int greeting; /* 1 once HELLO has come, and 2 once it is answered. */

static void store(uint8_t *p, uint64_t value, int bytes) {
    while (bytes--) p[bytes] = (uint8_t)(value >> 8 * bytes);
}

static ptrdiff_t finish_frame(uint8_t *frame, uint8_t type, int size) {
    uint32_t crc = ~0x2144DF1Cu;
    int i;
    frame[0] = (uint8_t)size;
    frame[4] = type;
    for (i = 0; i < 8 * (size - 4); i++) {
        if (i % 8 == 0) crc ^= frame[i / 8];
        crc = crc >> 1 ^ (0xEDB88320u & -(crc & 1));
    }
    store(frame + size - 4, ~crc, 4);
    return size;
}

static int instant_connect(void *context) { return !context; }

static uint32_t instant_now_ms(void *context) { return context != NULL; }

static ptrdiff_t instant_send(void *context, const void *data, size_t size) {
    (void)context, (void)data;
    if (greeting) sent_bytes += size;
    else greeting = 1;
    return (ptrdiff_t)size;
}

static ptrdiff_t instant_receive(void *context, void *data, size_t size) {
    uint8_t *frame = data;
    (void)context, (void)size;
    if (greeting != 1 && acknowledged_bytes == sent_bytes) return 0;
    memset(frame, 0, 68);
    if (greeting == 1) {
        greeting = 2;
        store(frame + 12, 1, 4);
        store(frame + 20, 10000, 4);
        store(frame + 24, INT64_MAX, 8);
        return finish_frame(frame, 2, 68);
    }
    store(frame + 12, acknowledged_bytes = sent_bytes, 8);
    store(frame + 20, INT64_MAX, 8);
    return finish_frame(frame, 3, 32);
}

static double clock_ns(clockid_t clock) {
    struct timespec time;
    clock_gettime(clock, &time);
    return (double)time.tv_sec * 1e9 + (double)time.tv_nsec;
}

static int ascending(const void *a, const void *b) {
    return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

int main(int argc, char **argv) {
    tracesink_link link = {NULL,           instant_connect, NULL, instant_send,
                           instant_receive, instant_now_ms,  NULL};
    tracesink_posix posix;
    tracesink_client client;
    size_t array_bytes = argc > 2 ? strtoul(argv[2], NULL, 10) : 1 << 20;
    uint8_t record[RECORD_BYTES];
    double wall_ns[ROUNDS], cpu_ns[ROUNDS];
    int round, i, stream, result;

    if ((argc > 1 && tracesink_posix_init(&posix, &link, argv[1]) != TRACESINK_OK) ||
        tracesink_init(&client, &link, malloc(array_bytes), array_bytes, "c-write", NULL)) {
        fprintf(stderr, "usage: %s [ADDRESS [ARRAY_BYTES]]\n", argv[0]);
        return 2;
    }
    for (i = 0; i < RECORD_BYTES; i++) record[i] = (uint8_t)rand();
    for (round = 0; round < ROUNDS; round++) {
        wall_ns[round] = -clock_ns(CLOCK_MONOTONIC);
        cpu_ns[round] = -clock_ns(CLOCK_PROCESS_CPUTIME_ID);
        tracesink_open(&client, NULL, 0);
        stream = tracesink_stream(&client, "records", NULL, 0);
        for (i = 0; i < WRITES_IN_ROUND; i++) {
            tracesink_write(&client, stream, record, RECORD_BYTES);
        }
        result = tracesink_close(&client);
        wall_ns[round] += clock_ns(CLOCK_MONOTONIC);
        cpu_ns[round] += clock_ns(CLOCK_PROCESS_CPUTIME_ID);
        if (result != TRACESINK_OK) {
            fprintf(stderr, "no result: %s\n", tracesink_describe(result));
            return 1;
        }
    }
    qsort(wall_ns, ROUNDS, sizeof *wall_ns, ascending);
    qsort(cpu_ns, ROUNDS, sizeof *cpu_ns, ascending);
    printf("%d B write, %zu B array, median of %d traces of %d writes: %.0f ns CPU, %.0f ns wall\n",
           RECORD_BYTES, array_bytes, ROUNDS, WRITES_IN_ROUND, cpu_ns[ROUNDS / 2] / WRITES_IN_ROUND,
           wall_ns[ROUNDS / 2] / WRITES_IN_ROUND);
    return 0;
}
