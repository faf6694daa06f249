/* edge-agent's native frames and the device's side of its ack protocol. See docs/reference/firmware.md.
 *
 * C99, header only. Nothing here allocates, blocks or does I/O, and nothing is safe to share
 * between threads or with an interrupt handler.
 */
#ifndef EDGE_AGENT_H
#define EDGE_AGENT_H

#include <float.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>

#if FLT_MANT_DIG != 24
#error "edge_agent.h needs IEEE 754 floats"
#endif

#define EDGE_MAX_FRAME_BYTES 4096u
#define EDGE_HEAD_BYTES 21u
#define EDGE_CRC_BYTES 4u
#define EDGE_ACK_BYTES 8u
#define EDGE_V1_FRAME_BYTES(count) (EDGE_HEAD_BYTES + 4u * (count) + EDGE_CRC_BYTES)
#define EDGE_V2_FRAME_BYTES(count) (EDGE_HEAD_BYTES + 8u * (count) + EDGE_CRC_BYTES)

/* Names that end in an underscore are no part of the interface. */

static inline void edge_put_(uint8_t *out, uint64_t number, size_t bytes) {
    while (bytes > 0) {
        out[--bytes] = (uint8_t)number;
        number >>= 8;
    }
}

/* Bit by bit, to spend no flash on a table. */
static inline uint32_t edge_crc32_(const uint8_t *bytes, size_t size) {
    uint32_t crc = UINT32_C(0xFFFFFFFF);
    for (size_t at = 0; at < size; at++) {
        crc ^= bytes[at];
        for (int bit = 0; bit < 8; bit++) {
            crc = (crc >> 1) ^ ((crc & 1u) ? UINT32_C(0xEDB88320) : 0u);
        }
    }
    return ~crc;
}

/* The size of a frame, or 0 if it cannot be had. Divides, so that a huge count cannot wrap. */
static inline size_t edge_frame_size_(size_t room, size_t count, size_t value_bytes) {
    const size_t fixed = EDGE_HEAD_BYTES + EDGE_CRC_BYTES;
    const size_t limit = room < EDGE_MAX_FRAME_BYTES ? room : EDGE_MAX_FRAME_BYTES;
    return limit < fixed || count > (limit - fixed) / value_bytes ? 0 : fixed + count * value_bytes;
}

static inline void edge_seal_(uint8_t *frame, size_t size, uint8_t version, uint64_t device, int64_t since_1970) {
    edge_put_(frame, 0xED6Eu, 2);
    edge_put_(frame + 2, size - 4, 2);
    frame[4] = version;
    edge_put_(frame + 5, device, 8);
    edge_put_(frame + 13, (uint64_t)since_1970, 8);
    edge_put_(frame + size - EDGE_CRC_BYTES, edge_crc32_(frame, size - EDGE_CRC_BYTES), EDGE_CRC_BYTES);
}

/* Writes a version 1 frame and returns its size.
 * Returns 0 and writes nothing if it would be larger than `room` or EDGE_MAX_FRAME_BYTES. */
static inline size_t edge_encode_v1(uint8_t *frame, size_t room, uint64_t device, int64_t time_ms,
                                    const float *values, size_t count) {
    const size_t size = edge_frame_size_(room, count, 4);
    if (size == 0) {
        return 0;
    }
    for (size_t index = 0; index < count; index++) {
        uint32_t bits;
        memcpy(&bits, &values[index], sizeof bits);
        edge_put_(frame + EDGE_HEAD_BYTES + 4 * index, bits, 4);
    }
    edge_seal_(frame, size, 1, device, time_ms);
    return size;
}

/* Some 8-bit compilers have a 32-bit double; they get version 1 only. */
#if DBL_MANT_DIG == 53
/* As edge_encode_v1, for version 2: nanoseconds and doubles. */
static inline size_t edge_encode_v2(uint8_t *frame, size_t room, uint64_t device, int64_t time_ns,
                                    const double *values, size_t count) {
    const size_t size = edge_frame_size_(room, count, 8);
    if (size == 0) {
        return 0;
    }
    for (size_t index = 0; index < count; index++) {
        uint64_t bits;
        memcpy(&bits, &values[index], sizeof bits);
        edge_put_(frame + EDGE_HEAD_BYTES + 8 * index, bits, 8);
    }
    edge_seal_(frame, size, 2, device, time_ns);
    return size;
}
#endif

/* The resend buffer: a ring of the bytes that the agent has not acknowledged. It takes frames of any format. */
typedef struct {
    uint8_t *storage;
    size_t capacity;
    size_t oldest;  /* where the oldest held byte lies in `storage` */
    size_t held;    /* bytes not yet acknowledged */
    size_t sent;    /* how many of those went out on this connection */
    uint64_t acked; /* this connection's last ack */
    uint64_t ack;   /* the ack that is arriving */
    uint8_t ack_bytes;
} edge_outbox;

/* Call on every new connection, before sending: acks count from 0 again, and all that is held is unsent. */
static inline void edge_outbox_connected(edge_outbox *box) {
    box->sent = 0;
    box->acked = 0;
    box->ack = 0;
    box->ack_bytes = 0;
}

/* `storage` must outlive the outbox. */
static inline void edge_outbox_init(edge_outbox *box, uint8_t *storage, size_t capacity) {
    box->storage = storage;
    box->capacity = capacity;
    box->oldest = 0;
    box->held = 0;
    edge_outbox_connected(box);
}

/* 0 means that everything pushed so far is on the gateway's disk. */
static inline size_t edge_outbox_held(const edge_outbox *box) { return box->held; }

static inline size_t edge_outbox_room(const edge_outbox *box) { return box->capacity - box->held; }

/* Where the byte `offset` after the oldest lies. Never adds past `capacity`, for a 16-bit size_t. */
static inline size_t edge_outbox_place_(const edge_outbox *box, size_t offset) {
    const size_t to_end = box->capacity - box->oldest;
    return offset < to_end ? box->oldest + offset : offset - to_end;
}

/* Copies a whole frame in. Returns false and changes nothing if there is no room, or if `size` is 0,
 * which is what a failed encode returns. */
static inline bool edge_outbox_push(edge_outbox *box, const uint8_t *frame, size_t size) {
    if (size == 0 || size > edge_outbox_room(box)) {
        return false;
    }
    const size_t place = edge_outbox_place_(box, box->held);
    const size_t first = size < box->capacity - place ? size : box->capacity - place;
    memcpy(box->storage + place, frame, first);
    memcpy(box->storage, frame + first, size - first);
    box->held += size;
    return true;
}

/* Points `bytes` at what to send next and returns how much that is. More may follow where the ring wraps. */
static inline size_t edge_outbox_unsent(const edge_outbox *box, const uint8_t **bytes) {
    const size_t place = edge_outbox_place_(box, box->sent);
    const size_t unsent = box->held - box->sent;
    *bytes = box->storage + place;
    return unsent < box->capacity - place ? unsent : box->capacity - place;
}

/* Notes that the connection took `size` of the bytes that edge_outbox_unsent offered. */
static inline void edge_outbox_sent(edge_outbox *box, size_t size) {
    const size_t unsent = box->held - box->sent;
    box->sent += size < unsent ? size : unsent;
}

/* Takes what came from the agent, in pieces of any size, and frees what it acknowledges.
 * Returns false at an ack that goes backwards or beyond what was sent, and frees nothing for it:
 * the peer does not speak the protocol, so close the connection. */
static inline bool edge_outbox_received(edge_outbox *box, const uint8_t *bytes, size_t size) {
    for (size_t at = 0; at < size; at++) {
        box->ack = box->ack << 8 | bytes[at];
        if (++box->ack_bytes < EDGE_ACK_BYTES) {
            continue;
        }
        box->ack_bytes = 0;
        if (box->ack < box->acked || box->ack - box->acked > box->sent) {
            return false;
        }
        const size_t freed = (size_t)(box->ack - box->acked);
        box->oldest = edge_outbox_place_(box, freed);
        box->held -= freed;
        box->sent -= freed;
        box->acked = box->ack;
    }
    return true;
}

#endif
