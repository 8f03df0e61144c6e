/* Hosts, and packets between them, through files in /dev/shm. */
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "mock.h"

enum { EPID_FORMAT = 2, LID_SHIFT = 16, SUBNET_SHIFT = 48, CALLERS_MAX = 512 };

static struct {
    atomic_uint host_count;
    _Atomic psm2_epid_t callers[HOSTS_MAX][CALLERS_MAX]; /* of each host; 0 after the last */
} * fabric;

static psm2_epid_t own_epid;
static unsigned callers_seen;
static SLIST_HEAD(, psm2_epaddr) addresses;
int free_descriptors;

static unsigned lid_of(psm2_epid_t epid)
{
    return (unsigned)(epid >> LID_SHIFT) % HOSTS_MAX;
}

static void *map_file(unsigned from, unsigned to, size_t size)
{
    char name[40];
    snprintf(name, sizeof name, "/psm-mock.%u.%u", from, to);
    int fd = shm_open(name, O_RDWR | O_CREAT, 0600);
    void *memory = ftruncate(fd, (off_t)size) == 0
                       ? mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0)
                       : MAP_FAILED;
    if (memory == MAP_FAILED)
        abort();
    close(fd);
    return memory;
}

psm2_epid_t fabric_join(uint64_t subnet)
{
    fabric = map_file(0, 0, sizeof *fabric);
    uint64_t lid = ++fabric->host_count;
    if (lid >= HOSTS_MAX)
        abort();
    return own_epid = subnet << SUBNET_SHIFT | lid << LID_SHIFT | EPID_FORMAT;
}

psm2_epaddr_t fabric_address(psm2_epid_t epid)
{
    psm2_epaddr_t address;
    SLIST_FOREACH (address, &addresses, entry)
        if (address->epid == epid)
            return address;
    if (epid >> SUBNET_SHIFT != own_epid >> SUBNET_SHIFT) {
        fputs("the mock of libpsm2 aborts: the peer is on another subnet\n", stderr);
        abort();
    }
    if (!(address = calloc(1, sizeof *address)))
        abort();
    address->epid = epid;
    address->out = map_file(lid_of(own_epid), lid_of(epid), sizeof(struct ring));
    address->in = map_file(lid_of(epid), lid_of(own_epid), sizeof(struct ring));
    STAILQ_INIT(&address->unwritten);
    STAILQ_INIT(&address->unacknowledged);
    SLIST_INSERT_HEAD(&addresses, address, entry);
    for (unsigned i = 0; i < CALLERS_MAX - 1; i++)
        if (atomic_compare_exchange_strong(&fabric->callers[lid_of(epid)][i], &(psm2_epid_t){0}, own_epid))
            return address;
    abort();
}

static void write_packets(psm2_epaddr_t to)
{
    struct ring *ring = to->out;
    for (struct send *send;
         (send = STAILQ_FIRST(&to->unwritten)) && ring->written - ring->read < RING_PACKETS;
         ring->written++) {
        struct wire_packet *packet = &ring->packets[ring->written % RING_PACKETS];
        packet->envelope = send->envelope;
        if (send->envelope.length)
            memcpy(packet->payload, send->payload, send->envelope.length);
        STAILQ_REMOVE_HEAD(&to->unwritten, entry);
        STAILQ_INSERT_TAIL(&to->unacknowledged, send, entry);
    }
}

void fabric_send(psm2_epaddr_t to, struct send *send)
{
    STAILQ_INSERT_TAIL(&to->unwritten, send, entry);
    write_packets(to);
}

static void take_acknowledgements(psm2_epaddr_t from)
{
    for (struct send *send;
         (send = STAILQ_FIRST(&from->unacknowledged)) && from->acknowledged < from->out->read;
         from->acknowledged++) {
        STAILQ_REMOVE_HEAD(&from->unacknowledged, entry);
        if (send->acknowledged)
            send->acknowledged(send->argument);
        free_descriptors += send->has_descriptor;
        free(send);
    }
}

void fabric_poll(void)
{
    for (psm2_epid_t caller; (caller = fabric->callers[lid_of(own_epid)][callers_seen]); callers_seen++)
        fabric_address(caller);
    psm2_epaddr_t peer;
    SLIST_FOREACH (peer, &addresses, entry) {
        for (uint64_t end = peer->in->written; peer->in->read < end; peer->in->read++)
            deliver(peer, &peer->in->packets[peer->in->read % RING_PACKETS]);
        take_acknowledgements(peer);
        write_packets(peer);
    }
}
