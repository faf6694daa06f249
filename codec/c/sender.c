/* An example device on POSIX sockets. It sends COUNT readings, as if taken a millisecond apart,
 * through any number of lost connections, and exits when the gateway has them all on disk.
 *
 *     cc -std=c99 -o sender sender.c && ./sender 127.0.0.1 7070 42 1000
 */
#define _POSIX_C_SOURCE 200809L

#include <netdb.h>
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <time.h>
#include <unistd.h>

#include "edge_agent.h"

enum { ACK_TIMEOUT_MS = 30000, REDIAL_MS = 200, VALUES = 2 };

static uint8_t storage[2048];
static edge_outbox outbox;
static uint64_t device, taken, wanted;
static int64_t start_ms;

static void take_readings(void) {
    uint8_t frame[EDGE_V1_FRAME_BYTES(VALUES)];
    for (; taken < wanted && edge_outbox_room(&outbox) >= sizeof frame; taken++) {
        const float values[VALUES] = {(float)taken, 21.5f};
        const size_t size = edge_encode_v1(frame, sizeof frame, device, start_ms + (int64_t)taken, values, VALUES);
        edge_outbox_push(&outbox, frame, size);
    }
}

static int dial(const char *host, const char *port) {
    const struct addrinfo hints = {.ai_socktype = SOCK_STREAM};
    struct addrinfo *found;
    int link = -1;
    if (getaddrinfo(host, port, &hints, &found) != 0) {
        return -1;
    }
    for (const struct addrinfo *each = found; each != NULL && link < 0; each = each->ai_next) {
        link = socket(each->ai_family, each->ai_socktype, each->ai_protocol);
        if (link >= 0 && connect(link, each->ai_addr, each->ai_addrlen) != 0) {
            close(link);
            link = -1;
        }
    }
    freeaddrinfo(found);
    return link;
}

/* Returns true when all is acknowledged, and false when the connection is of no more use. */
static bool converse(int link) {
    edge_outbox_connected(&outbox);
    for (take_readings(); edge_outbox_held(&outbox) > 0; take_readings()) {
        const uint8_t *bytes;
        const size_t unsent = edge_outbox_unsent(&outbox, &bytes);
        struct pollfd wait = {.fd = link, .events = unsent > 0 ? POLLIN | POLLOUT : POLLIN};
        if (poll(&wait, 1, ACK_TIMEOUT_MS) <= 0) {
            return false;
        }
        if (wait.revents == POLLOUT) {
            const ssize_t size = send(link, bytes, unsent, MSG_NOSIGNAL);
            if (size < 0) {
                return false;
            }
            edge_outbox_sent(&outbox, (size_t)size);
        } else {
            uint8_t acks[64];
            const ssize_t size = recv(link, acks, sizeof acks, 0);
            if (size <= 0 || !edge_outbox_received(&outbox, acks, (size_t)size)) {
                return false;
            }
        }
    }
    return true;
}

int main(int argc, char **argv) {
    if (argc != 5) {
        fputs("usage: sender HOST PORT DEVICE COUNT\n", stderr);
        return 2;
    }
    device = strtoull(argv[3], NULL, 10);
    wanted = strtoull(argv[4], NULL, 10);
    start_ms = (int64_t)time(NULL) * 1000;
    edge_outbox_init(&outbox, storage, sizeof storage);
    for (;;) {
        const int link = dial(argv[1], argv[2]);
        if (link >= 0) {
            const bool done = converse(link);
            close(link);
            if (done) {
                return 0;
            }
        }
        fprintf(stderr, "no connection; %zu bytes wait\n", edge_outbox_held(&outbox));
        poll(NULL, 0, REDIAL_MS);
    }
}
