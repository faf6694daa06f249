/* Tests of edge_agent.h, run by tests/tests/firmware.rs.
 *
 *     check encode VERSION DEVICE TIME [VALUE...]   prints the frame in hex
 *     check limits | acks | outbox                  aborts if the header is wrong
 */
#undef NDEBUG
#include <assert.h>
#include <stdio.h>
#include <stdlib.h>

#include "edge_agent.h"

enum { MAX_VALUES = 1100 };
static float singles[MAX_VALUES];
static double doubles[MAX_VALUES];
static uint8_t frame[2 * EDGE_MAX_FRAME_BYTES];

static void encode(char **words, size_t count) {
    const uint64_t device = strtoull(words[1], NULL, 10);
    const int64_t when = strtoll(words[2], NULL, 10);
    assert(count <= MAX_VALUES);
    for (size_t index = 0; index < count; index++) {
        singles[index] = strtof(words[3 + index], NULL);
        doubles[index] = strtod(words[3 + index], NULL);
    }
    const size_t size = words[0][0] == '1' ? edge_encode_v1(frame, sizeof frame, device, when, singles, count)
                                           : edge_encode_v2(frame, sizeof frame, device, when, doubles, count);
    for (size_t at = 0; at < size; at++) {
        printf("%02x", frame[at]);
    }
}

static void limits(void) {
    static const uint8_t untouched[sizeof frame];
    assert(edge_encode_v1(frame, sizeof frame, 1, 1, singles, 1018) == 0);
    assert(edge_encode_v2(frame, sizeof frame, 1, 1, doubles, 509) == 0);
    assert(edge_encode_v1(frame, sizeof frame, 1, 1, singles, SIZE_MAX / 4 + 2) == 0);
    for (size_t room = 0; room < EDGE_V1_FRAME_BYTES(2); room++) {
        assert(edge_encode_v1(frame, room, 1, 1, singles, 2) == 0);
        assert(edge_encode_v2(frame, room, 1, 1, doubles, 1) == 0);
    }
    assert(memcmp(frame, untouched, sizeof frame) == 0);
    uint8_t exact[EDGE_V1_FRAME_BYTES(2)];
    assert(edge_encode_v1(exact, sizeof exact, 1, 1, singles, 2) == 33);
    assert(edge_encode_v2(exact, sizeof exact, 1, 1, doubles, 1) == 33);
    assert(edge_encode_v1(exact, sizeof exact, 1, 1, NULL, 0) == 25);
}

static bool acknowledge(edge_outbox *box, uint64_t count) {
    uint8_t ack[EDGE_ACK_BYTES];
    edge_put_(ack, count, sizeof ack);
    return edge_outbox_received(box, ack, sizeof ack);
}

static void acks(void) {
    uint8_t storage[100];
    edge_outbox box;
    edge_outbox_init(&box, storage, sizeof storage);
    assert(!edge_outbox_push(&box, frame, 0));
    assert(edge_outbox_push(&box, frame, 90));
    edge_outbox_sent(&box, 60);
    assert(!acknowledge(&box, 61) && !acknowledge(&box, UINT64_C(1) << 32) && edge_outbox_held(&box) == 90);
    assert(acknowledge(&box, 30) && acknowledge(&box, 30) && edge_outbox_held(&box) == 60);
    assert(!acknowledge(&box, 29) && edge_outbox_held(&box) == 60);
}

/* xorshift, so that every C library gives the same run. */
static size_t below(size_t limit) {
    static uint32_t state = 1;
    state ^= state << 13;
    state ^= state >> 17;
    state ^= state << 5;
    return state % limit;
}

/* The model is one endless stream of bytes, and four positions in it. */
static uint8_t stream_byte(size_t position) { return (uint8_t)(position % 251); }

static void outbox(size_t capacity) {
    uint8_t *storage = malloc(capacity), ack[EDGE_ACK_BYTES];
    size_t pushed = 0, sent = 0, acked = 0, connected = 0, promised = 0, ack_at = 0;
    edge_outbox box;
    edge_outbox_init(&box, storage, capacity);
    for (int step = 0; step < 20000; step++) {
        const size_t choice = below(40);
        if (choice < 10) {
            const size_t size = 1 + below(capacity + 1);
            for (size_t at = 0; at < size; at++) {
                frame[at] = stream_byte(pushed + at);
            }
            const bool fits = pushed - acked + size <= capacity;
            assert(edge_outbox_push(&box, frame, size) == fits);
            pushed += fits ? size : 0;
        } else if (choice < 20) {
            const uint8_t *bytes;
            const size_t offered = edge_outbox_unsent(&box, &bytes), size = below(offered + 1);
            assert(offered <= pushed - sent && (offered > 0) == (pushed > sent));
            for (size_t at = 0; at < offered; at++) {
                assert(bytes[at] == stream_byte(sent + at));
            }
            edge_outbox_sent(&box, size);
            sent += size;
        } else if (choice < 39) {
            if (ack_at == 0) {
                promised = acked + below(sent - acked + 1);
                edge_put_(ack, promised - connected, sizeof ack);
            }
            const size_t size = 1 + below(sizeof ack - ack_at);
            assert(edge_outbox_received(&box, ack + ack_at, size));
            ack_at = (ack_at + size) % sizeof ack;
            acked = ack_at == 0 ? promised : acked;
        } else {
            edge_outbox_connected(&box);
            connected = sent = acked;
            ack_at = 0;
        }
        assert(edge_outbox_held(&box) == pushed - acked);
    }
    assert(acked > 20 * capacity);
    free(storage);
}

int main(int argc, char **argv) {
    const char *what = argc > 1 ? argv[1] : "";
    if (strcmp(what, "encode") == 0 && argc >= 5) {
        encode(argv + 2, (size_t)argc - 5);
    } else if (strcmp(what, "limits") == 0) {
        limits();
    } else if (strcmp(what, "acks") == 0) {
        acks();
    } else if (strcmp(what, "outbox") == 0) {
        for (size_t capacity = 1; capacity < 600; capacity += 1 + capacity / 2) {
            outbox(capacity);
        }
    } else {
        return 2;
    }
    return 0;
}
