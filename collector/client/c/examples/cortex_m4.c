/* A bare-metal program for Arm's MPS2 AN386 board (Cortex-M4), with no OS, heap or randomness.
 * Its link is UART 0, which QEMU connects to the daemon:
 *
 *   arm-none-eabi-gcc -mcpu=cortex-m4 -mthumb -Os -nostartfiles --specs=nano.specs \
 *     -T examples/cortex_m4.ld -I. examples/cortex_m4.c tracesink.c -o cortex_m4.elf
 *   qemu-system-arm -M mps2-an386 -display none -monitor none -semihosting \
 *     -serial tcp:127.0.0.1:7453,nodelay=on -kernel cortex_m4.elf
 */
#include <string.h>

#include "tracesink.h"

#define CORE_HZ 25000000u

typedef volatile struct {
    uint32_t data, state, control, interrupts, baud_divider;
} uart_registers;

typedef volatile struct {
    uint32_t control, reload, current;
} systick_registers;

#define UART ((uart_registers *)0x40004000)
#define SYSTICK ((systick_registers *)0xE000E010)

enum { UART_TX_FULL = 1, UART_RX_FULL = 2, UART_TX_AND_RX = 3, SYSTICK_ON_WITH_INTERRUPT = 7 };

static volatile uint32_t uptime_ms;

/* The wire is one connection for as long as the board runs, so there is nothing to do. */
static int uart_connect(void *context) {
    (void)context;
    return 1;
}

static ptrdiff_t uart_send(void *context, const void *data, size_t size) {
    size_t sent = 0;
    (void)context;
    while (sent < size && !(UART->state & UART_TX_FULL)) {
        UART->data = ((const uint8_t *)data)[sent++];
    }
    return (ptrdiff_t)sent;
}

/* QEMU holds bytes back until they are read. A real UART needs an interrupt and a ring buffer. */
static ptrdiff_t uart_receive(void *context, void *data, size_t size) {
    size_t got = 0;
    (void)context;
    while (got < size && UART->state & UART_RX_FULL) ((uint8_t *)data)[got++] = (uint8_t)UART->data;
    return (ptrdiff_t)got;
}

static uint32_t now_ms(void *context) {
    (void)context;
    return uptime_ms;
}

static tracesink_client client;
static uint8_t array[2048];
static uint8_t tensor[20000];

int main(void) {
    static const tracesink_link link = {NULL,         uart_connect, NULL, uart_send,
                                        uart_receive, now_ms,       NULL};
    static const tracesink_tag tags[] = {{"board", "mps2-an386"}};
    int log, tensors;
    size_t i;

    UART->baud_divider = 16;
    UART->control = UART_TX_AND_RX;
    SYSTICK->reload = CORE_HZ / 1000 - 1;
    SYSTICK->control = SYSTICK_ON_WITH_INTERRUPT;

    tracesink_init(&client, &link, array, sizeof array, "cortex-m4", NULL);
    tracesink_set_timeout(&client, 30000);
    tracesink_open(&client, tags, 1);
    log = tracesink_stream(&client, "log", "text/plain", 1000);
    tensors = tracesink_stream(&client, "tensors", NULL, 0);

    tracesink_write_timed(&client, log, "booted\n", 7, uptime_ms);
    for (i = 0; i < sizeof tensor; i++) tensor[i] = (uint8_t)(i % 251);
    tracesink_write(&client, tensors, tensor, sizeof tensor);
    tracesink_write_timed(&client, log, "done\n", 5, uptime_ms);
    return tracesink_close(&client) == TRACESINK_OK ? 0 : 1;
}

/* ---- Start-up, which a vendor's SDK would supply ---- */

extern uint8_t bss_start[], bss_end[], stack_top[];

/* Ends QEMU with the semihosting call SYS_EXIT. */
static void stop(int failed) {
    register uint32_t operation __asm__("r0") = 0x18;
    register uint32_t reason __asm__("r1") = failed ? 0x20023 : 0x20026;
    __asm__ volatile("bkpt 0xAB" : : "r"(operation), "r"(reason));
}

void on_reset(void) {
    memset(bss_start, 0, (size_t)(bss_end - bss_start));
    stop(main());
}

static void on_fault(void) { stop(1); }

static void on_systick(void) { uptime_ms++; }

__attribute__((section(".vectors"), used)) static const struct {
    void *stack;
    void (*handlers[15])(void);
} vectors = {stack_top, {on_reset, on_fault, on_fault, [14] = on_systick}};
