/* Sends one trace over TLS, by putting OpenSSL between the client and the POSIX link.
 *
 *   cc -I. examples/hello_tls.c tracesink.c tracesink_posix.c -lssl -lcrypto -o hello_tls
 *   ./hello_tls lab-host:7453 lab-host ca.pem
 */
#include <openssl/err.h>
#include <openssl/ssl.h>
#include <openssl/x509v3.h>
#include <stdio.h>
#include <stdlib.h>

#include "tracesink_posix.h"

typedef struct {
    tracesink_link below; /* Any link will do. */
    const char *server_name;
    SSL_CTX *settings;
    BIO_METHOD *bio_method;
    SSL *session;
} tls_link;

static int bio_write(BIO *bio, const char *data, int size) {
    const tracesink_link *below = BIO_get_data(bio);
    ptrdiff_t sent = below->send(below->context, data, (size_t)size);
    BIO_clear_retry_flags(bio);
    if (!sent) BIO_set_retry_write(bio);
    return sent ? (int)sent : -1;
}

static int bio_read(BIO *bio, char *data, int size) {
    const tracesink_link *below = BIO_get_data(bio);
    ptrdiff_t got = below->receive(below->context, data, (size_t)size);
    BIO_clear_retry_flags(bio);
    if (!got) BIO_set_retry_read(bio);
    return got ? (int)got : -1;
}

static long bio_control(BIO *bio, int command, long number, void *pointer) {
    (void)bio, (void)number, (void)pointer;
    return command == BIO_CTRL_FLUSH;
}

/* Turns OpenSSL's result into a link's: progress, 0 for not yet, or -1. */
static int outcome(const tls_link *tls, int result) {
    int error = SSL_get_error(tls->session, result);
    if (result > 0) return result;
    ERR_clear_error();
    return error == SSL_ERROR_WANT_READ || error == SSL_ERROR_WANT_WRITE ? 0 : -1;
}

static int start_session(tls_link *tls) {
    BIO *bio;
    if (!(tls->session = SSL_new(tls->settings)) || !(bio = BIO_new(tls->bio_method))) return 0;
    BIO_set_data(bio, &tls->below);
    BIO_set_init(bio, 1);
    SSL_set_bio(tls->session, bio, bio);
    /* The certificate must be for this address or this name. */
    return X509_VERIFY_PARAM_set1_ip_asc(SSL_get0_param(tls->session), tls->server_name) ||
           (SSL_set1_host(tls->session, tls->server_name) &&
            SSL_set_tlsext_host_name(tls->session, tls->server_name));
}

static int tls_connect(void *context) {
    tls_link *tls = context;
    if (!tls->session) {
        int result = tls->below.connect(tls->below.context);
        if (result <= 0) return result;
        if (!start_session(tls)) return -1;
    }
    return outcome(tls, SSL_connect(tls->session));
}

static void tls_disconnect(void *context) {
    tls_link *tls = context;
    long verdict = tls->session ? SSL_get_verify_result(tls->session) : X509_V_OK;
    if (verdict != X509_V_OK) fprintf(stderr, "%s\n", X509_verify_cert_error_string(verdict));
    SSL_free(tls->session);
    tls->session = NULL;
    tls->below.disconnect(tls->below.context);
}

static ptrdiff_t tls_send(void *context, const void *data, size_t size) {
    tls_link *tls = context;
    return outcome(tls, SSL_write(tls->session, data, (int)size));
}

static ptrdiff_t tls_receive(void *context, void *data, size_t size) {
    tls_link *tls = context;
    return outcome(tls, SSL_read(tls->session, data, (int)size));
}

static uint32_t tls_now_ms(void *context) {
    tls_link *tls = context;
    return tls->below.now_ms(tls->below.context);
}

static void tls_wait(void *context, uint32_t timeout_ms) {
    tls_link *tls = context;
    tls->below.wait(tls->below.context, timeout_ms);
}

static int tls_init(tls_link *tls, const char *server_name, const char *ca_file) {
    tls->server_name = server_name;
    tls->session = NULL;
    tls->settings = SSL_CTX_new(TLS_client_method());
    tls->bio_method = BIO_meth_new(BIO_TYPE_SOURCE_SINK | BIO_get_new_index(), "tracesink");
    if (!tls->settings || !tls->bio_method) return 0;
    BIO_meth_set_write(tls->bio_method, bio_write);
    BIO_meth_set_read(tls->bio_method, bio_read);
    BIO_meth_set_ctrl(tls->bio_method, bio_control);
    SSL_CTX_set_verify(tls->settings, SSL_VERIFY_PEER, NULL);
    /* The client takes a short send, and an acknowledgement moves the bytes in its array. */
    SSL_CTX_set_mode(tls->settings,
                     SSL_MODE_ENABLE_PARTIAL_WRITE | SSL_MODE_ACCEPT_MOVING_WRITE_BUFFER);
    return SSL_CTX_load_verify_locations(tls->settings, ca_file, NULL);
}

static uint8_t array[16384];
static tls_link tls;

int main(int argc, char **argv) {
    const tracesink_link link = {&tls,        tls_connect, tls_disconnect, tls_send,
                                 tls_receive, tls_now_ms,  tls_wait};
    tracesink_posix posix;
    tracesink_client client;
    tracesink_status status;
    int result;

    if (argc != 4 || tracesink_posix_init(&posix, &tls.below, argv[1]) != TRACESINK_OK) {
        fprintf(stderr, "usage: %s HOST:PORT SERVER_NAME CA_FILE\n", argv[0]);
        return 2;
    }
    if (!tls_init(&tls, argv[2], argv[3])) {
        fprintf(stderr, "cannot load certificates from %s\n", argv[3]);
        return 2;
    }
    tracesink_init(&client, &link, array, sizeof array, "my-board", getenv("TRACESINK_TOKEN"));

    tracesink_open(&client, NULL, 0);
    tracesink_write(&client, tracesink_stream(&client, "log", "text/plain", 0), "hello\n", 6);
    result = tracesink_close(&client);

    tracesink_get_status(&client, &status);
    tls_disconnect(&tls);
    tracesink_posix_close(&posix);
    if (result != TRACESINK_OK) {
        fprintf(stderr, "%s\n", status.refusal ? status.refusal : tracesink_describe(result));
        return 1;
    }
    printf("%s\n", status.trace_id);
    return 0;
}
