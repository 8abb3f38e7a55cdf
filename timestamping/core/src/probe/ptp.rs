//! Probes that pass for PTP frames, since most NICs stamp no others.

use schemars::JsonSchema;
use serde::Deserialize;

use super::{
    BELOW_CHECK, CHANGING_LEN, END, Fields, HAS_PAYLOAD, IS_IRREGULAR, Identity, Probe, START,
    is_udp_over_ipv4, payload_sum,
};

pub const PTP_PORT: u16 = 319;
/// Without the FCS. An 82599 stamps no shorter frame over UDP.
pub const PTP_UDP_LEN: usize = 76;
const PTP_ETHER_TYPE: u16 = 0x88F7;
const PTP_SYNC_VERSION_2: [u8; 2] = [0, 2];
/// From the start of a PTP header.
const PTP_SEQUENCE_ID: usize = 30;
const LAYER_2_BIT: u16 = 1 << 12;
const UDP_BIT: u16 = 1 << 11;
pub(super) const FORM_BITS: u16 = LAYER_2_BIT | UDP_BIT;

/// Where a probe puts the few bytes of a PTP Sync header that a NIC looks at. The header's sequence
/// id is the low half of the probe's number, which is big-endian here and ends with that id.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum PtpForm {
    /// In place of the IP header.
    #[serde(rename = "layer-2")]
    Layer2,
    /// At the start of the UDP payload, in a frame of at least `PTP_UDP_LEN`.
    Udp,
}

impl PtpForm {
    /// The form's flag, and where its header and its sequence number start.
    fn layout(self) -> (u16, usize, usize) {
        let (flag, header) =
            if self == PtpForm::Udp { (UDP_BIT, START) } else { (LAYER_2_BIT, 14) };
        (flag, header, header + PTP_SEQUENCE_ID - 2)
    }

    /// Changes a frame with a probe in its usual place, and makes the checks anew.
    pub fn disguise(self, frame: &mut [u8], sequence: u32) {
        let (flag, header, number) = self.layout();
        let mut put = |at: usize, bytes: &[u8]| frame[at..][..bytes.len()].copy_from_slice(bytes);
        match self {
            PtpForm::Layer2 => put(12, &PTP_ETHER_TYPE.to_be_bytes()),
            // The 82576 wants the source port too.
            PtpForm::Udp => put(34, [PTP_PORT.to_be_bytes(); 2].as_flattened()),
        }
        put(header, &PTP_SYNC_VERSION_2);
        put(number, &sequence.to_be_bytes());
        let (own, tail) = frame[START..].split_first_chunk_mut().expect("it holds a probe");
        let old = Fields::read(own);
        let identity = Identity(old.identity.0 | u64::from(flag) << 32);
        let irregular = if self == PtpForm::Layer2 { IS_IRREGULAR } else { 0 };
        let timing = old.timing & BELOW_CHECK | HAS_PAYLOAD | irregular;
        let new = Fields::sealed(identity, timing, tail.len() as u16 ^ payload_sum(tail));
        own[..CHANGING_LEN].copy_from_slice(&new.changing().to_le_bytes());
    }

    /// Whether a NIC may have latched the arrival of this frame.
    pub fn is_shown_by(frame: &[u8]) -> bool {
        frame.get(12..14) == Some(&PTP_ETHER_TYPE.to_be_bytes())
            || is_udp_over_ipv4(frame) && frame[36..38] == PTP_PORT.to_be_bytes()
    }

    /// Whether the sequence number lies behind the probe, where the parity does not cover it.
    pub(super) fn has_number_in_tail(identity: Identity) -> bool {
        identity.flags() & UDP_BIT != 0
    }
}

/// The probe with this `identity`, in either form or in none. `tail` is what follows it.
#[inline(always)]
pub(super) fn undisguised(identity: Identity, tail: &[u8]) -> Option<Probe> {
    let probe = identity.probe(None)?;
    let sequence = match identity.flags() & FORM_BITS {
        0 => probe.sequence,
        LAYER_2_BIT => probe.sequence.swap_bytes(),
        UDP_BIT => u32::from_be_bytes(*tail.get(PtpForm::Udp.layout().2 - END..)?.first_chunk()?),
        _ => return None,
    };
    Some(Probe { sequence, ..probe })
}
