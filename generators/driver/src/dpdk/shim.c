/* All that touches DPDK's structures and inline functions, so that Rust needs none of them.
 * The engine compiles this against the system's DPDK, 22.11 or later, and loads it. */

#define ALLOW_EXPERIMENTAL_API
#include <stddef.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include <rte_dev.h>
#include <rte_eal.h>
#include <rte_errno.h>
#include <rte_ethdev.h>
#include <rte_malloc.h>
#include <rte_mbuf.h>
#include <rte_mbuf_dyn.h>
#include <rte_mbuf_pool_ops.h>
#include <rte_tm.h>
#include <rte_version.h>

#define POOL_CACHE 512
/* Vector drivers round a request down to a multiple of this, and so a small one to nothing. */
#define RX_GROUP 8

/* These mirror batch.rs and shim.rs. layout.rs appends assertions that they do. */
#define MAX_BATCH 256
#define MAX_QUEUES 16
#define MARK_STAMP 2

struct slot {
    uint8_t *data;
    uint16_t len, marks;
};

struct incoming {
    const uint8_t *data;
    uint32_t len, wire_len;
    int64_t stamp_ns;
};

struct port_setup {
    uint16_t tx_queues, rx_queues, ring_size, max_size;
    bool launch_time, stamps_out, stamps_in;
};

struct port_facts {
    char driver[64];
    uint8_t mac[6];
    uint16_t max_size, tx_ring;
    bool launch_time, stamps_all, obeys_pause;
};

struct queue {
    uint16_t port, index;
    /* The first `lent` of the received mbufs that we hold are with the caller. */
    uint16_t held, lent, prefilled_len;
    /* Which of an i40e's four latches the last PTP frame took. */
    uint16_t latch;
    /* The last thread to use the pool. */
    unsigned lcore;
    struct rte_mempool *pool;
    struct rte_mbuf *mbufs[MAX_BATCH];
    /* The next queue is another core's. */
    char apart[128];
};

struct port {
    uint16_t id, tx_queues;
    bool timesync, is_ice;
    struct queue tx[MAX_QUEUES], rx[MAX_QUEUES];
};

/* One port may hold another's buffers, so the pools go when the last port has. */
static struct rte_mempool *pools[RTE_MAX_ETHPORTS * 2 * MAX_QUEUES];
static unsigned pool_count, open_ports;

static int launch_field, arrival_field;
static uint64_t launch_flag, arrival_flag;

int gaplab_init(int argc, char **argv) {
    return rte_eal_init(argc, argv) < 0 ? -rte_errno : 0;
}

/* Without an lcore id, a thread has no mempool cache. */
void gaplab_thread_enter(void) { rte_thread_register(); }

void gaplab_thread_leave(void) { rte_thread_unregister(); }

static int find_port(const char *name) {
    struct rte_dev_iterator devices;
    uint16_t id;
    RTE_ETH_FOREACH_MATCHING_DEV(id, name, &devices) {
        rte_eth_iterator_cleanup(&devices);
        return id;
    }
    return -ENODEV;
}

/* Returns the port's id, or a negative errno. */
int gaplab_probe(const char *name, const char *devargs) {
    if (find_port(name) < 0)
        rte_dev_probe(devargs);
    return find_port(name);
}

static void free_memory(struct rte_mempool_memhdr *chunk, void *memory) {
    (void)chunk;
    rte_free(memory);
}

/* Without huge pages, DPDK starts each mbuf on a page of its own. All of them then compete for the
 * same few cache sets, which costs most of the speed. Devices see virtual addresses in that mode,
 * so mbufs may as well lie across pages. */
static struct rte_mempool *packed_pool(const char *name, unsigned count, uint16_t room) {
    struct rte_mempool *pool = rte_mempool_create_empty(
        name, count, sizeof(struct rte_mbuf) + room, POOL_CACHE,
        sizeof(struct rte_pktmbuf_pool_private), SOCKET_ID_ANY, RTE_MEMPOOL_F_NO_IOVA_CONTIG);
    if (!pool || rte_mempool_set_ops_byname(pool, rte_mbuf_best_mempool_ops(), NULL) < 0)
        return NULL;
    rte_pktmbuf_pool_init(pool, NULL);
    size_t bytes = (size_t)(count + 1) * (pool->header_size + pool->elt_size + pool->trailer_size);
    char *memory = rte_malloc(NULL, bytes, 4096);
    if (!memory ||
        rte_mempool_populate_iova(pool, memory, (uintptr_t)memory, bytes, free_memory, memory) < 0)
        return NULL;
    rte_mempool_obj_iter(pool, rte_pktmbuf_init, NULL);
    return pool;
}

static int make_pool(struct queue *queue, uint16_t id, uint16_t index, unsigned ring,
                     uint16_t max_size) {
    queue->port = id;
    queue->index = index;
    if (queue->pool)
        return 0;
    char name[RTE_MEMPOOL_NAMESIZE];
    snprintf(name, sizeof name, "gaplab%u", pool_count);
    if (pool_count == RTE_DIM(pools))
        return -ENOMEM;
    /* Drivers round the buffer down to whole kilobytes, and want room for two VLAN tags. */
    uint16_t room = RTE_PKTMBUF_HEADROOM + RTE_MAX(2048, RTE_ALIGN_CEIL(max_size + 8, 1024));
    unsigned count = ring + 4 * POOL_CACHE;
    int node = rte_eth_dev_socket_id(id);
    if (!rte_eal_has_hugepages() && rte_eal_iova_mode() == RTE_IOVA_VA)
        queue->pool = packed_pool(name, count, room);
    else if (!(queue->pool = rte_pktmbuf_pool_create(name, count, POOL_CACHE, 0, room, node)))
        queue->pool = rte_pktmbuf_pool_create(name, count, POOL_CACHE, 0, room, SOCKET_ID_ANY);
    pools[pool_count++] = queue->pool;
    return queue->pool ? 0 : -ENOMEM;
}

#define TRY(action, call)                                                                         \
    do {                                                                                          \
        *step = (action);                                                                         \
        int status = (call);                                                                      \
        if (status < 0)                                                                           \
            return status;                                                                        \
    } while (0)

/* On failure returns a negative errno, and `step` says what could not be done to the port. */
int gaplab_start(struct port *port, uint16_t id, const struct port_setup *setup,
                 struct port_facts *facts, const char **step) {
    port->id = id;
    int node = rte_eth_dev_socket_id(id);
    struct rte_eth_dev_info about;
    TRY("describe", rte_eth_dev_info_get(id, &about));

    /* Many drivers want a queue in each direction, used or not. */
    uint16_t tx_queues = RTE_MAX(setup->tx_queues, 1), rx_queues = RTE_MAX(setup->rx_queues, 1);
    port->tx_queues = tx_queues;
    port->is_ice = !strcmp(about.driver_name, "net_ice");
    struct rte_eth_conf conf = {0};
    uint32_t largest = RTE_MAX(RTE_MIN(setup->max_size, about.max_rx_pktlen), RTE_ETHER_MAX_LEN + 0u);
    conf.rxmode.mtu = RTE_MIN(largest - RTE_ETHER_HDR_LEN - RTE_ETHER_CRC_LEN, about.max_mtu);
    if (rx_queues > 1 && about.flow_type_rss_offloads) {
        conf.rxmode.mq_mode = RTE_ETH_MQ_RX_RSS;
        conf.rx_adv_conf.rss_conf.rss_hf =
            about.flow_type_rss_offloads & (RTE_ETH_RSS_IP | RTE_ETH_RSS_UDP | RTE_ETH_RSS_TCP);
    }
    /* Every igb chip claims this, though only the I210 has it. So does every ice chip, and the
     * E830 goes by a clock that `rte_eth_read_clock` does not read. */
    facts->launch_time = about.tx_offload_capa & RTE_ETH_TX_OFFLOAD_SEND_ON_TIMESTAMP &&
                         !strstr(about.driver_name, "igb") && !port->is_ice;
    if (setup->launch_time && facts->launch_time) {
        conf.txmode.offloads = RTE_ETH_TX_OFFLOAD_SEND_ON_TIMESTAMP;
        TRY("get launch times for", rte_mbuf_dyn_tx_timestamp_register(&launch_field, &launch_flag));
    }
    /* Any offload takes a driver off its fastest path, which ignores a request for a stamp. */
    if (setup->stamps_out)
        conf.txmode.offloads |= about.tx_offload_capa & RTE_ETH_TX_OFFLOAD_MULTI_SEGS;
    bool has_stamps = about.rx_offload_capa & RTE_ETH_RX_OFFLOAD_TIMESTAMP;
    /* igc keeps them for its latch, and puts none into an mbuf. */
    facts->stamps_all = has_stamps && strcmp(about.driver_name, "net_igc");
    /* Latches need it too: without it ice refuses to start its clock, and igc shifts frames. */
    if (has_stamps && (setup->stamps_in || setup->stamps_out)) {
        conf.rxmode.offloads = RTE_ETH_RX_OFFLOAD_TIMESTAMP;
        TRY("get stamps from", rte_mbuf_dyn_rx_timestamp_register(&arrival_field, &arrival_flag));
    }
    TRY("set the queues and frame size of", rte_eth_dev_configure(id, rx_queues, tx_queues, &conf));

    uint16_t rx_ring = setup->ring_size, tx_ring = setup->ring_size;
    TRY("size the rings of", rte_eth_dev_adjust_nb_rx_tx_desc(id, &rx_ring, &tx_ring));
    for (uint16_t q = 0; q < rx_queues; q++) {
        TRY("find memory for", make_pool(&port->rx[q], id, q, rx_ring, setup->max_size));
        TRY("set up receiving on",
            rte_eth_rx_queue_setup(id, q, rx_ring, node, NULL, port->rx[q].pool));
    }
    for (uint16_t q = 0; q < tx_queues; q++) {
        TRY("find memory for", make_pool(&port->tx[q], id, q, tx_ring, setup->max_size));
        TRY("set up sending on", rte_eth_tx_queue_setup(id, q, tx_ring, node, NULL));
    }

    /* Pause frames would slow the load unseen. Not every driver has these two settings. */
    struct rte_eth_fc_conf flow_control;
    if (rte_eth_dev_flow_ctrl_get(id, &flow_control) == 0) {
        bool obeyed = flow_control.mode == RTE_ETH_FC_RX_PAUSE || flow_control.mode == RTE_ETH_FC_FULL;
        flow_control.mode = RTE_ETH_FC_NONE;
        facts->obeys_pause = rte_eth_dev_flow_ctrl_set(id, &flow_control) != 0 && obeyed;
    }
    if (setup->rx_queues)
        rte_eth_promiscuous_enable(id);
    TRY("start", rte_eth_dev_start(id));

    TRY("read the address of", rte_eth_macaddr_get(id, (struct rte_ether_addr *)facts->mac));
    snprintf(facts->driver, sizeof facts->driver, "%s", about.driver_name);
    facts->tx_ring = tx_ring;
    facts->max_size = conf.rxmode.mtu + RTE_ETHER_HDR_LEN + RTE_ETHER_CRC_LEN;
    return 0;
}

struct port *gaplab_open(void) {
    struct port *port = calloc(1, sizeof *port);
    if (port) {
        port->id = RTE_MAX_ETHPORTS;
        open_ports++;
    }
    return port;
}

/* The device goes too, or it could not be probed again. The queues keep their pools. */
void gaplab_stop(struct port *port) {
    if (port->id == RTE_MAX_ETHPORTS)
        return;
    struct rte_eth_dev_info about = {0};
    bool is_known = rte_eth_dev_info_get(port->id, &about) == 0;
    if (port->timesync)
        rte_eth_timesync_disable(port->id);
    rte_eth_dev_stop(port->id);
    rte_eth_dev_close(port->id);
    if (is_known && rte_eth_find_next_of(0, about.device) == RTE_MAX_ETHPORTS)
        rte_dev_remove(about.device);
    port->id = RTE_MAX_ETHPORTS;
    port->timesync = false;
}

void gaplab_close(struct port *port) {
    gaplab_stop(port);
    free(port);
    if (--open_ports == 0)
        while (pool_count)
            rte_mempool_free(pools[--pool_count]);
}

struct queue *gaplab_queue(struct port *port, uint16_t index, bool transmit) {
    return transmit ? &port->tx[index] : &port->rx[index];
}

/* Mbit/s; 0 if the speed is unknown, and -1 if the link is down. */
int64_t gaplab_link(struct port *port) {
    struct rte_eth_link link;
    if (rte_eth_link_get_nowait(port->id, &link) < 0 || !link.link_status)
        return -1;
    return link.link_speed == RTE_ETH_SPEED_NUM_UNKNOWN ? 0 : link.link_speed;
}

int gaplab_counters(struct port *port, uint64_t counters[3]) {
    struct rte_eth_stats stats = {0};
    int status = rte_eth_stats_get(port->id, &stats);
    counters[0] = stats.imissed;
    counters[1] = stats.ierrors;
    counters[2] = stats.oerrors;
    return status == -ENOTSUP ? 0 : status;
}

bool gaplab_named_counter(struct port *port, const char *name, uint64_t *value) {
    uint64_t id;
    return rte_eth_xstats_get_id_by_name(port->id, name, &id) == 0 &&
           rte_eth_xstats_get_by_id(port->id, &id, value, 1) == 1;
}

int gaplab_limit_queue(struct port *port, uint16_t queue, uint32_t megabits) {
    return rte_eth_set_queue_rate_limit(port->id, queue, megabits);
}

/* Builds a traffic manager with one inner node on each level, and shapes its root or its first
 * queue. Drivers allow this once for each probe. */
int gaplab_shape(struct port *port, uint64_t bytes_per_second, bool at_root) {
    /* Drivers take any number that a queue of the chip could have for a queue's. */
    enum { PROFILE = 1, FIRST_INNER_NODE = 1 << 16, MAX_LEVELS = 16 };
    /* Newer releases of ice cut the rate to 32 bits. */
    if (port->is_ice && RTE_VERSION >= RTE_VERSION_NUM(24, 3, 0, 0) && bytes_per_second > UINT32_MAX)
        return -ERANGE;
    struct rte_tm_error error;
    struct rte_tm_shaper_params shaper = {.peak.rate = bytes_per_second};
    int status = rte_tm_shaper_profile_add(port->id, PROFILE, &shaper, &error);
    /* ice does not say how many levels it has, and that varies with the release and the firmware.
     * The queues belong on the first one that takes no inner node. */
    uint32_t level = 0, parent = RTE_TM_NODE_ID_NULL;
    for (; status == 0 && level < MAX_LEVELS; level++) {
        struct rte_tm_node_params node = {.nonleaf.n_sp_priorities = 1};
        node.shaper_profile_id = at_root && level == 0 ? PROFILE : RTE_TM_SHAPER_PROFILE_ID_NONE;
        if (rte_tm_node_add(port->id, FIRST_INNER_NODE + level, parent, 0, 1, level, &node, &error))
            break;
        parent = FIRST_INNER_NODE + level;
    }
    /* Older releases of ice stop a queue that is left out. */
    for (uint16_t q = 0; status == 0 && q < port->tx_queues; q++) {
        struct rte_tm_node_params node = {.leaf.wred.wred_profile_id = RTE_TM_WRED_PROFILE_ID_NONE};
        node.shaper_profile_id = !at_root && q == 0 ? PROFILE : RTE_TM_SHAPER_PROFILE_ID_NONE;
        status = rte_tm_node_add(port->id, q, parent, 0, 1, level, &node, &error);
    }
    return status ? status : rte_tm_hierarchy_commit(port->id, 1, &error);
}

/* From 25.07 on, ice answers with the host's clock, which its stamps do not go by. */
int gaplab_ticks(struct port *port, uint64_t *ticks) {
    return port->is_ice ? -ENOTSUP : rte_eth_read_clock(port->id, ticks);
}

int gaplab_start_timesync(struct port *port) {
    int status = port->timesync ? 0 : rte_eth_timesync_enable(port->id);
    port->timesync = status == 0;
    return status;
}

/* Nanoseconds on the PTP clock: now (0), at the last departure (1) or at the last arrival (2). */
int gaplab_timesync(struct port *port, uint8_t which, int64_t *nanos) {
    struct timespec time = {0};
    int status = which == 0   ? rte_eth_timesync_read_time(port->id, &time)
                 : which == 1 ? rte_eth_timesync_read_tx_timestamp(port->id, &time)
                              : rte_eth_timesync_read_rx_timestamp(port->id, &time, port->rx[0].latch);
    *nanos = time.tv_sec * 1000000000LL + time.tv_nsec;
    return status;
}

/* For the claimed mbufs, after their launch times. */
void gaplab_ask_stamps(struct queue *queue, const struct slot *slots, uint16_t count) {
    for (unsigned i = 0; i < count; i++) {
        queue->mbufs[i]->ol_flags &= ~RTE_MBUF_F_TX_IEEE1588_TMST;
        queue->mbufs[i]->ol_flags |= slots[i].marks & MARK_STAMP ? RTE_MBUF_F_TX_IEEE1588_TMST : 0;
    }
}

/* For the frames just received. The stamps are in the port's own unit. */
void gaplab_note_stamps(struct queue *queue, struct incoming *frames) {
    for (unsigned i = 0; i < queue->lent; i++) {
        struct rte_mbuf *mbuf = queue->mbufs[i];
        if (mbuf->ol_flags & RTE_MBUF_F_RX_IEEE1588_TMST)
            queue->latch = mbuf->timesync & 3;
        if (mbuf->ol_flags & arrival_flag)
            frames[i].stamp_ns = *RTE_MBUF_DYNFIELD(mbuf, arrival_field, int64_t *);
    }
}

/* For the claimed mbufs, just before `gaplab_send`. */
void gaplab_set_launch(struct queue *queue, const uint64_t *ticks, uint16_t count) {
    for (unsigned i = 0; i < count; i++) {
        queue->mbufs[i]->ol_flags = launch_flag;
        *RTE_MBUF_DYNFIELD(queue->mbufs[i], launch_field, uint64_t *) = ticks[i];
    }
}

/* Our pools have no private area, so this needs no load from the mbuf. */
static inline uint8_t *frame_of(struct rte_mbuf *mbuf) {
    return (uint8_t *)(mbuf + 1) + RTE_PKTMBUF_HEADROOM;
}

static void fill(struct rte_mempool *pool, void *source, void *mbuf, unsigned index) {
    const struct slot *frame = source;
    (void)pool, (void)index;
    memcpy(frame_of(mbuf), frame->data, frame->len);
}

void gaplab_prefill(struct queue *queue, const struct slot *frame) {
    rte_mempool_obj_iter(queue->pool, fill, (void *)frame);
    queue->prefilled_len = frame->len;
}

/* Each job has new threads, and what earlier ones left in their caches would drain the pool. */
static inline void take_over_pool(struct queue *queue) {
    if (likely(queue->lcore == rte_lcore_id()))
        return;
    struct rte_mempool_cache *left = rte_mempool_default_cache(queue->pool, queue->lcore);
    if (left)
        rte_mempool_cache_flush(left, queue->pool);
    queue->lcore = rte_lcore_id();
}

/* Lets go of the first `count` mbufs. */
static inline void forget(struct queue *queue, uint16_t count) {
    queue->held -= count;
    if (queue->held)
        memmove(queue->mbufs, queue->mbufs + count, queue->held * sizeof queue->mbufs[0]);
}

/* Free mbufs are single and unshared by DPDK's own rule, so they need no reset. */
uint16_t gaplab_claim(struct queue *queue, struct slot *slots, uint16_t most) {
    take_over_pool(queue);
    uint16_t held = queue->held, len = queue->prefilled_len;
    if (held < most &&
        rte_mempool_get_bulk(queue->pool, (void **)queue->mbufs + held, most - held) == 0)
        held = queue->held = most;
    uint16_t count = RTE_MIN(held, most);
    for (unsigned i = 0; i < count; i++)
        slots[i] = (struct slot){.data = frame_of(queue->mbufs[i]), .len = len};
    return count;
}

uint16_t gaplab_send(struct queue *queue, const struct slot *slots, uint16_t count) {
    for (unsigned i = 0; i < count; i++) {
        struct rte_mbuf *mbuf = queue->mbufs[i];
        uint16_t len = slots[i].len;
        /* Mostly as we left it, but a driver may have put its own header in front. */
        if (likely(mbuf->data_off == RTE_PKTMBUF_HEADROOM && mbuf->pkt_len == len))
            continue;
        mbuf->data_off = RTE_PKTMBUF_HEADROOM;
        mbuf->pkt_len = len;
        mbuf->data_len = len;
    }
    uint16_t sent = rte_eth_tx_burst(queue->port, queue->index, queue->mbufs, count);
    forget(queue, sent);
    return sent;
}

uint16_t gaplab_receive(struct queue *queue, struct incoming *frames, uint16_t most) {
    take_over_pool(queue);
    if (queue->lent) {
        rte_pktmbuf_free_bulk(queue->mbufs, queue->lent);
        forget(queue, queue->lent);
    }
    if (!queue->held)
        queue->held = rte_eth_rx_burst(queue->port, queue->index, queue->mbufs,
                                       RTE_ALIGN_CEIL(most, RX_GROUP));
    uint16_t count = queue->lent = RTE_MIN(queue->held, most);
    for (unsigned i = 0; i < count; i++) {
        struct rte_mbuf *mbuf = queue->mbufs[i];
        frames[i] = (struct incoming){rte_pktmbuf_mtod(mbuf, uint8_t *), mbuf->data_len,
                                      mbuf->pkt_len, INT64_MIN};
    }
    return count;
}
