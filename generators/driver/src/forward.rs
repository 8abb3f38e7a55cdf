//! Moves one batch from any port's receive queue to any port's transmit queue.

use crate::{Result, RxQueue, TxQueue};

const MAC: usize = 6;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Forwarded {
    pub received: usize,
    /// The others found the transmit queue full, or did not fit its buffers.
    pub sent: usize,
}

/// Frames are copied, so that each port keeps its own buffers. `reflect` swaps their addresses.
#[inline]
pub fn forward_batch(
    rx: &mut dyn RxQueue,
    tx: &mut dyn TxQueue,
    most: usize,
    reflect: bool,
) -> Result<Forwarded> {
    let frames = rx.receive(most)?;
    if frames.is_empty() {
        return Ok(Forwarded::default());
    }
    let mut batch = tx.claim(frames.len());
    let (room, sendable) = (batch.len(), 2 * MAC + 2..=batch.longest());
    let mut filled = 0;
    for frame in frames {
        let data = frame.data();
        if filled < room && sendable.contains(&data.len()) && frame.wire_len() == data.len() as u32
        {
            let copy = batch.resize(filled, data.len());
            copy_frame(copy, data);
            if reflect {
                copy[..MAC].copy_from_slice(&data[MAC..2 * MAC]);
                copy[MAC..2 * MAC].copy_from_slice(&data[..MAC]);
            }
            filled += 1;
        }
    }
    let sent = if filled > 0 { tx.send(filled)? } else { 0 };
    Ok(Forwarded { received: frames.len(), sent })
}

/// Small frames as two overlapping moves, which is cheaper than a call.
#[inline]
fn copy_frame(to: &mut [u8], from: &[u8]) {
    if (32..=64).contains(&from.len()) {
        let tail = from.len() - 32;
        to[..32].copy_from_slice(&from[..32]);
        to[tail..][..32].copy_from_slice(&from[tail..][..32]);
    } else {
        to.copy_from_slice(from);
    }
}
