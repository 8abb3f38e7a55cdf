//! The driver for virtio-net with the modern PCI interface, the only one that works behind an IOMMU.

mod queues;
mod ring;
mod transport;

use std::sync::Arc;

use queues::{HEADER, VirtioRx, VirtioTx};
use ring::Virtqueue;
use transport::Transport;

use crate::dma::Dma;
use crate::interrupt::Interrupt;
use crate::vfio::VfioDevice;
use crate::{Control, Counters, Feature, NicOptions, Port, PortInfo, Result, fail, refuse};

pub(crate) const FEATURES: &[Feature] = &[Feature::Interrupts];

const VIRTIO_NET_F_MAC: u64 = 1 << 5;
const VIRTIO_NET_F_STATUS: u64 = 1 << 16;
const VIRTIO_NET_F_CTRL_VQ: u64 = 1 << 17;
const VIRTIO_NET_F_CTRL_RX: u64 = 1 << 18;
const VIRTIO_NET_F_MQ: u64 = 1 << 22;
const VIRTIO_F_VERSION_1: u64 = 1 << 32;
const VIRTIO_F_ACCESS_PLATFORM: u64 = 1 << 33;

// In the device's own configuration.
const STATUS: usize = 6;
const STATUS_LINK_UP: u16 = 1;
const MAX_QUEUE_PAIRS: usize = 8;

const SET_PROMISCUOUS: [u8; 3] = [0, 0, 1];
const SET_QUEUE_PAIRS: [u8; 2] = [4, 0];
const CONTROL_RING: usize = 16;
const LARGEST_RING: usize = 1_024;

pub(crate) fn open(device: VfioDevice, options: &NicOptions) -> Result<Port> {
    if options.interrupts.is_some_and(|interval| interval.nanos() > 0) {
        return refuse!("virtio cannot throttle its interrupts: give `interrupts` with no time.");
    }
    let (port, has_iommu) = (&options.port, device.has_iommu());
    let transport = Arc::new(Transport::find(device)?);
    let optional = VIRTIO_NET_F_MAC
        | VIRTIO_NET_F_STATUS
        | VIRTIO_NET_F_CTRL_VQ
        | VIRTIO_NET_F_CTRL_RX
        | VIRTIO_NET_F_MQ;
    let features = transport.negotiate(VIRTIO_F_VERSION_1 | VIRTIO_F_ACCESS_PLATFORM | optional)?;
    let has = |feature| features & feature != 0;
    if has_iommu && !has(VIRTIO_F_ACCESS_PLATFORM) {
        return refuse!(
            "This virtio device bypasses the IOMMU: give it iommu_platform=on in QEMU."
        );
    }
    let most_pairs =
        if has(VIRTIO_NET_F_MQ) { transport.config::<u16>(MAX_QUEUE_PAIRS) } else { 1 };
    let pairs = port.rx_queues.max(port.tx_queues) as u16;
    if pairs > most_pairs {
        return refuse!("This virtio device has {most_pairs} queues each way: ask for no more.");
    }

    // Queues alternate between receiving and sending, and the control queue follows them all.
    let size_of_queue = |index| match (port.ring_size, transport.largest_ring(index)) {
        (Some(asked), largest) if asked > largest => {
            refuse!(
                "This virtio device's rings hold at most {largest} buffers: give a smaller ring."
            )
        }
        (asked, largest) => Ok(asked.unwrap_or(largest.min(LARGEST_RING))),
    };
    let (rx_size, tx_size) = (size_of_queue(0)?, size_of_queue(1)?);
    let capacity = HEADER + port.max_size;
    let bytes = |size| Dma::room_for_ring(size, capacity);
    let total =
        port.rx_queues * bytes(rx_size) + port.tx_queues * bytes(tx_size) + bytes(CONTROL_RING);
    let mut memory = transport.hardware().allocate(total)?;
    let interrupts = Interrupt::attach(transport.hardware(), options.vectors())?;
    let mut queue = |index, size, vector| {
        Virtqueue::new(transport.clone(), &mut memory, index, size, capacity, vector)
    };
    let rx = (0..port.rx_queues as u16).map(|pair| {
        let interrupt = interrupts.get(usize::from(pair)).cloned();
        let ring = queue(2 * pair, rx_size, interrupt.is_some().then_some(pair))?;
        Ok(VirtioRx::new(ring, interrupt, options.prefetch))
    });
    let mut rx = rx.collect::<Result<Vec<_>>>()?;
    let tx = (0..port.tx_queues as u16)
        .map(|pair| Ok(VirtioTx::new(queue(2 * pair + 1, tx_size, None)?)));
    let tx = tx.collect::<Result<Vec<_>>>()?;
    let control = has(VIRTIO_NET_F_CTRL_VQ).then(|| queue(2 * most_pairs, CONTROL_RING, None));
    let control = control.transpose()?;
    transport.start();

    if let Some(mut control) = control {
        if has(VIRTIO_NET_F_CTRL_RX) {
            command(&transport, &mut control, &SET_PROMISCUOUS)?;
        }
        if pairs > 1 {
            command(
                &transport,
                &mut control,
                [SET_QUEUE_PAIRS, pairs.to_le_bytes()].as_flattened(),
            )?;
        }
    }
    rx.iter_mut().for_each(VirtioRx::refill);
    let link_is_up =
        || !has(VIRTIO_NET_F_STATUS) || transport.config::<u16>(STATUS) & STATUS_LINK_UP != 0;
    transport.hardware().wait_for_link(link_is_up)?;
    Ok(Port {
        info: info(&transport, has(VIRTIO_NET_F_MAC), port.max_size, memory),
        tx: tx.into_iter().map(|queue| Box::new(queue) as _).collect(),
        rx: rx.into_iter().map(|queue| Box::new(queue) as _).collect(),
        control: Box::new(VirtioControl { interrupts }),
        latch: None,
    })
}

fn info(transport: &Transport, has_mac: bool, max_size: usize, memory: Dma) -> PortInfo {
    PortInfo {
        driver: "virtio".into(),
        mac: if has_mac {
            std::array::from_fn(|at| transport.config(at))
        } else {
            [2, 0, 0, 0, 0, 1]
        },
        max_size,
        features: FEATURES.to_vec(),
        memory: Some(memory.facts),
        ..PortInfo::default()
    }
}

fn command(transport: &Transport, control: &mut Virtqueue, command: &[u8]) -> Result<()> {
    control.offer_command(command);
    transport.hardware().wait("answer a command", 1_000, || control.take_used().is_some())?;
    match control.answer() {
        0 => Ok(()),
        _ => fail!("The virtio device refuses the command {command:?}: use a packet: port."),
    }
}

/// A virtio device with a full ring makes its back end wait, and has no counters of its own.
struct VirtioControl {
    interrupts: Vec<Interrupt>,
}

impl Control for VirtioControl {
    fn counters(&mut self) -> Result<Counters> {
        Ok(Counters { interrupts: Interrupt::total(&self.interrupts), ..Counters::default() })
    }
}
