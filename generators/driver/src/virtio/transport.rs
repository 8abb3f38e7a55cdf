//! Virtio over PCI: finding the device's registers, agreeing on features, and enabling queues.

use super::ring::VirtioDevice;
use crate::vfio::{Bar, VfioDevice};
use crate::{Hardware, Result, fail, refuse};

const CAPABILITY_LIST: u64 = 0x34;
const VENDOR_CAPABILITY: u8 = 0x09;
/// The configuration space has room for no more.
const MAX_CAPABILITIES: usize = 48;
const COMMON_REGION: u8 = 1;
const NOTIFY_REGION: u8 = 2;
const DEVICE_REGION: u8 = 4;

// In the common region.
const DEVICE_FEATURE_SELECT: usize = 0x00;
const DEVICE_FEATURES: usize = 0x04;
const DRIVER_FEATURE_SELECT: usize = 0x08;
const DRIVER_FEATURES: usize = 0x0C;
const DEVICE_STATUS: usize = 0x14;
const QUEUE_SELECT: usize = 0x16;
const QUEUE_SIZE: usize = 0x18;
const QUEUE_VECTOR: usize = 0x1A;
const QUEUE_ENABLE: usize = 0x1C;
const QUEUE_NOTIFY_OFFSET: usize = 0x1E;
const QUEUE_ADDRESSES: usize = 0x20;
const NO_VECTOR: u16 = 0xFFFF;

const ACKNOWLEDGED: u8 = 1;
const HAS_DRIVER: u8 = 2;
const DRIVER_OK: u8 = 4;
const FEATURES_OK: u8 = 8;

struct Region {
    bar: Bar,
    start: usize,
}

impl Region {
    fn read<T: Copy + Into<u32>>(&self, offset: usize) -> T {
        self.bar.read(self.start + offset)
    }

    #[inline]
    fn write<T: Copy + Into<u32>>(&self, offset: usize, value: T) {
        self.bar.write(self.start + offset, value);
    }
}

/// The queues share it, so that the device is reset before their memory goes.
pub(super) struct Transport {
    common: Region,
    notify: Region,
    notify_stride: usize,
    config: Region,
    device: VfioDevice,
}

impl Drop for Transport {
    fn drop(&mut self) {
        // The device goes next, and stops all DMA whatever came of this.
        let _ = self.reset();
    }
}

impl Transport {
    pub fn find(device: VfioDevice) -> Result<Transport> {
        let (common, _) = Transport::region(&device, COMMON_REGION)?;
        let (notify, notify_stride) = Transport::region(&device, NOTIFY_REGION)?;
        let (config, _) = Transport::region(&device, DEVICE_REGION)?;
        Ok(Transport { common, notify, notify_stride, config, device })
    }

    /// Also returns the word after the capability, which for notifications is their stride.
    fn region(device: &VfioDevice, wanted: u8) -> Result<(Region, usize)> {
        let [mut at] = device.config(CAPABILITY_LIST)?;
        for _ in 0..MAX_CAPABILITIES {
            if at == 0 {
                break;
            }
            let [id, next, _length, kind, bar] = device.config(at.into())?;
            if id == VENDOR_CAPABILITY && kind == wanted {
                let word = |offset| device.config(u64::from(at) + offset).map(u32::from_le_bytes);
                let region = Region { bar: device.bar(bar)?, start: word(8)? as usize };
                return Ok((region, if kind == NOTIFY_REGION { word(16)? as usize } else { 0 }));
            }
            at = next;
        }
        refuse!("This virtio device has only the legacy interface: give it disable-modern=off.")
    }

    pub fn hardware(&self) -> &dyn Hardware {
        &self.device
    }

    pub fn config<T: Copy + Into<u32>>(&self, offset: usize) -> T {
        self.config.read(offset)
    }

    fn reset(&self) -> Result<()> {
        self.common.write(DEVICE_STATUS, 0u8);
        self.hardware()
            .wait("finish its reset", 1_000, || self.common.read::<u8>(DEVICE_STATUS) == 0)
    }

    fn add_status(&self, bits: u8) {
        self.common.write(DEVICE_STATUS, self.common.read::<u8>(DEVICE_STATUS) | bits);
    }

    /// Resets the device, and returns those of the `wanted` features that it has.
    pub fn negotiate(&self, wanted: u64) -> Result<u64> {
        self.reset()?;
        self.add_status(ACKNOWLEDGED);
        self.add_status(HAS_DRIVER);
        let [low, high] = [0u32, 1].map(|half| {
            self.common.write(DEVICE_FEATURE_SELECT, half);
            let agreed = self.common.read::<u32>(DEVICE_FEATURES) & (wanted >> (32 * half)) as u32;
            self.common.write(DRIVER_FEATURE_SELECT, half);
            self.common.write(DRIVER_FEATURES, agreed);
            u64::from(agreed)
        });
        self.add_status(FEATURES_OK);
        if self.common.read::<u8>(DEVICE_STATUS) & FEATURES_OK == 0 {
            return fail!(
                "The virtio device needs a feature that gaplab lacks: use a packet: port."
            );
        }
        Ok(high << 32 | low)
    }

    pub fn largest_ring(&self, queue: u16) -> usize {
        self.common.write(QUEUE_SELECT, queue);
        self.common.read::<u16>(QUEUE_SIZE).into()
    }

    /// Tells the device that the driver is ready.
    pub fn start(&self) {
        self.add_status(DRIVER_OK);
    }
}

impl VirtioDevice for Transport {
    fn enable_queue(
        &self,
        queue: u16,
        size: u16,
        addresses: [u64; 3],
        vector: Option<u16>,
    ) -> Result<usize> {
        self.common.write(QUEUE_SELECT, queue);
        self.common.write(QUEUE_SIZE, size);
        self.common.write(QUEUE_VECTOR, vector.unwrap_or(NO_VECTOR));
        if self.common.read::<u16>(QUEUE_VECTOR) != vector.unwrap_or(NO_VECTOR) {
            return refuse!(
                "This virtio device has too few interrupts: use fewer queues, or poll."
            );
        }
        let halves =
            addresses.into_iter().flat_map(|address| [address as u32, (address >> 32) as u32]);
        for (index, half) in halves.enumerate() {
            self.common.write(QUEUE_ADDRESSES + 4 * index, half);
        }
        self.common.write(QUEUE_ENABLE, 1u16);
        Ok(usize::from(self.common.read::<u16>(QUEUE_NOTIFY_OFFSET)) * self.notify_stride)
    }

    fn notify(&self, doorbell: usize, queue: u16) {
        self.notify.write(doorbell, queue);
    }
}
