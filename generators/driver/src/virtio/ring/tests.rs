//! A virtqueue in plain memory, with a device that follows the specification's byte layout.

use std::ptr::NonNull;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicUsize, Ordering};

use memmap2::{MmapMut, MmapRaw};

use super::*;
use crate::MemoryFacts;

const SIZE: u16 = 4;
const CAPACITY: usize = 100;
const MEMORY_BYTES: usize = 4_096;

/// Its addresses are offsets into `memory`.
struct FakeDevice {
    memory: MmapRaw,
    rings: OnceLock<[u64; 3]>,
    notifications: AtomicUsize,
}

/// `struct virtq_desc`
#[repr(C)]
#[derive(Clone, Copy, Debug, PartialEq)]
struct Descriptor {
    address: u64,
    len: u32,
    flags: u16,
    next: u16,
}

impl VirtioDevice for FakeDevice {
    fn enable_queue(&self, _: u16, _: u16, addresses: [u64; 3], _: Option<u16>) -> Result<usize> {
        self.rings.set(addresses).unwrap();
        Ok(0)
    }

    fn notify(&self, _doorbell: usize, _queue: u16) {
        self.notifications.fetch_add(1, Ordering::Relaxed);
    }
}

impl FakeDevice {
    fn pointer<T>(&self, address: u64) -> *mut T {
        assert!(address as usize + size_of::<T>() <= MEMORY_BYTES);
        self.memory.as_mut_ptr().wrapping_add(address as usize).cast()
    }

    fn read<T: Copy>(&self, address: u64) -> T {
        // SAFETY: `pointer` has checked the range, and the tests read only integers.
        unsafe { self.pointer::<T>(address).read_unaligned() }
    }

    fn write<T>(&self, address: u64, value: T) {
        // SAFETY: `pointer` has checked the range.
        unsafe { self.pointer::<T>(address).write_unaligned(value) }
    }

    fn descriptor(&self, id: u16) -> Descriptor {
        let [descriptors, _, _] = self.rings.get().unwrap();
        self.read(descriptors + 16 * u64::from(id))
    }

    fn available_flags(&self) -> u16 {
        let [_, available, _] = *self.rings.get().unwrap();
        self.read(available)
    }

    /// The descriptors that the driver has published, after the first `seen` of all time.
    fn available_after(&self, seen: u16) -> Vec<u16> {
        let [_, available, _] = self.rings.get().unwrap();
        let fresh = self.read::<u16>(available + 2).wrapping_sub(seen);
        let positions = (0..fresh).map(|ahead| seen.wrapping_add(ahead) % SIZE);
        positions.map(|position| self.read(available + 4 + 2 * u64::from(position))).collect()
    }

    fn set_used_flags(&self, flags: u16) {
        let [_, _, used] = *self.rings.get().unwrap();
        self.write(used, flags);
    }

    fn finish(&self, id: u16, written: u32) {
        let [_, _, used] = self.rings.get().unwrap();
        let count: u16 = self.read(used + 2);
        self.write(used + 4 + 8 * u64::from(count % SIZE), [id.into(), written]);
        self.write(used + 2, count.wrapping_add(1));
    }
}

fn both_ends() -> (Virtqueue, Arc<FakeDevice>) {
    let memory = MmapRaw::from(MmapMut::map_anon(MEMORY_BYTES).unwrap());
    let start = NonNull::new(memory.as_mut_ptr()).unwrap();
    let facts = MemoryFacts { page_size: MEMORY_BYTES, ..MemoryFacts::default() };
    // SAFETY: the memory is fresh, and the queue keeps the device that owns it.
    let mut dma = unsafe { Dma::new(start, vec![0], MEMORY_BYTES, facts) };
    let device = Arc::new(FakeDevice { memory, rings: OnceLock::new(), notifications: 0.into() });
    let queue = Virtqueue::new(device.clone(), &mut dma, 0, SIZE.into(), CAPACITY, None).unwrap();
    (queue, device)
}

#[test]
fn the_device_sees_buffers_only_once_they_are_published() {
    let (mut queue, device) = both_ends();
    queue.offer(2, Some(60));
    queue.offer(0, None);
    assert!(device.available_after(0).is_empty());
    queue.publish();
    assert_eq!(device.available_after(0), [2, 0]);
    let (to_read, to_fill) = (device.descriptor(2), device.descriptor(0));
    assert_eq!((to_read.address, to_read.len, to_read.flags), (queue.buffers()[2].address, 60, 0));
    assert_eq!((to_fill.address, to_fill.len, to_fill.flags), (queue.buffers()[0].address, 100, 2));
}

#[test]
fn buffers_come_back_in_the_order_of_the_device_also_when_the_counts_wrap() {
    let (mut queue, device) = both_ends();
    for round in 0..25_000u16 {
        for id in [1, 2, 3] {
            queue.offer(id, None);
        }
        queue.publish();
        assert_eq!(device.available_after(round.wrapping_mul(3)), [1, 2, 3]);
        assert_eq!(queue.take_used(), None);
        for id in [3, 1, 2] {
            device.finish(id, 60 + u32::from(id));
        }
        let taken: Vec<_> = std::iter::from_fn(|| queue.take_used()).collect();
        assert_eq!(taken, [(3, 63), (1, 61), (2, 62)]);
    }
}

#[test]
fn a_length_beyond_the_buffer_is_cut_to_it() {
    let (mut queue, device) = both_ends();
    queue.offer(0, None);
    queue.publish();
    device.finish(0, 5_000);
    assert_eq!(queue.take_used(), Some((0, CAPACITY)));
}

#[test]
fn each_end_can_switch_off_the_signals_of_the_other() {
    let (mut queue, device) = both_ends();
    queue.publish();
    device.set_used_flags(1);
    queue.publish();
    assert_eq!(device.notifications.load(Ordering::Relaxed), 1);
    assert_eq!(device.available_flags(), 1);
    queue.want_interrupts(true);
    assert_eq!(device.available_flags(), 0);
}

#[test]
fn a_command_is_chained_to_a_buffer_for_its_answer() {
    let (mut queue, device) = both_ends();
    queue.offer_command(&[4, 0, 2]);
    assert_eq!(device.available_after(0), [0]);
    let command = device.descriptor(0);
    assert_eq!((device.read::<[u8; 3]>(command.address), command.len), ([4, 0, 2], 3));
    let answer = device.descriptor(command.next);
    assert_eq!((command.flags, answer.flags, answer.len), (1, 2, 1));
    assert_ne!(queue.answer(), 0);
    device.write(answer.address, 0u8);
    assert_eq!(queue.answer(), 0);
}
