/* Sends one trace of a thousand log lines.
 *
 *   cc -I. examples/hello.c tracesink.c tracesink_posix.c -o hello
 *   ./hello 127.0.0.1:7453
 */
#include <stdio.h>
#include <stdlib.h>

#include "tracesink_posix.h"

static uint8_t array[4096];

int main(int argc, char **argv) {
    const char *address = argc > 1 ? argv[1] : "127.0.0.1:7453";
    const tracesink_tag tags[] = {{"example", "hello"}};
    tracesink_posix posix;
    tracesink_link link;
    tracesink_client client;
    tracesink_status status;
    int log, line, result;

    if (tracesink_posix_init(&posix, &link, address) != TRACESINK_OK) {
        fprintf(stderr, "usage: %s [HOST:PORT | unix:PATH]\n", argv[0]);
        return 2;
    }
    tracesink_init(&client, &link, array, sizeof array, "my-board", getenv("TRACESINK_TOKEN"));

    tracesink_open(&client, tags, 1);
    log = tracesink_stream(&client, "log", "text/plain", 0);
    for (line = 1; line <= 1000; line++) {
        char text[32];
        int size = snprintf(text, sizeof text, "line %d\n", line);
        tracesink_write(&client, log, text, (size_t)size);
    }
    result = tracesink_close(&client);

    tracesink_get_status(&client, &status);
    tracesink_posix_close(&posix);
    if (result != TRACESINK_OK) {
        fprintf(stderr, "%s\n", status.refusal ? status.refusal : tracesink_describe(result));
        return 1;
    }
    printf("%s\n", status.trace_id);
    return 0;
}
