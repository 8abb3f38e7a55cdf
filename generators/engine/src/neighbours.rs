//! ARP and IPv6 neighbour discovery: answers for the tester's addresses, and finds a router's MAC.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use gaplab_driver::{Result, RxQueue, TxQueue};
use gaplab_protocol::Mac;
use gaplab_protocol::job::{AddressRange, Question, ResolveJob};
use gaplab_timestamping::Time;
use gaplab_timestamping::checksum::{fold, pseudo_header, sum_of};
use gaplab_timestamping::clock::Clock;

use crate::frames::SHORTEST;
use crate::state::JobState;

const ARP: [u8; 2] = [0x08, 0x06];
const IPV6: [u8; 2] = [0x86, 0xDD];
const TAGS: [[u8; 2]; 2] = [[0x81, 0x00], [0x88, 0xA8]];
/// Ethernet, IPv4, their address lengths, and the high byte of the operation.
const ARP_START: [u8; 7] = [0, 1, 0x08, 0x00, 6, 4, 0];
const ARP_REQUEST: u8 = 1;
const ARP_REPLY: u8 = 2;
const ICMPV6: u8 = 58;
const SOLICITATION: u8 = 135;
const ADVERTISEMENT: u8 = 136;
const SOLICITED_AND_OVERRIDE: u8 = 0x60;
const ASK_AGAIN: Time = Time::from_millis(250);

/// A request or a reply, in either protocol.
#[derive(Debug, PartialEq)]
struct Message<'a> {
    is_request: bool,
    tags: &'a [u8],
    mac: Mac,
    /// In a reply, the address that was asked for.
    from: IpAddr,
    /// In a request, the address that is asked for.
    to: IpAddr,
}

fn field<const N: usize>(bytes: &[u8], at: usize) -> Option<[u8; N]> {
    bytes.get(at..)?.first_chunk().copied()
}

impl Message<'_> {
    fn read(frame: &[u8]) -> Option<Message<'_>> {
        let mut at = 12;
        while TAGS.contains(&field(frame, at)?) {
            at += 4;
        }
        let (tags, body) = (&frame[12..at], &frame[at + 2..]);
        if field(frame, at)? == ARP && body.starts_with(&ARP_START) {
            let [from, to] = [14, 24].map(|at| field::<4>(body, at).map(IpAddr::from));
            let is_request = *body.get(7)? == ARP_REQUEST;
            return Some(Message { is_request, tags, mac: field(body, 8)?, from: from?, to: to? });
        }
        // A hop limit of 255 shows that no router has forwarded it.
        if field(frame, at)? != IPV6 || field(body, 6)? != [ICMPV6, 255] {
            return None;
        }
        let [source, destination, target] =
            [8, 24, 48].map(|at| field::<16>(body, at).map(IpAddr::from));
        let (is_request, from, to) = match *body.get(40)? {
            SOLICITATION => (true, source?, target?),
            ADVERTISEMENT => (false, target?, destination?),
            _ => return None,
        };
        // A virtual router's address is not the one that it sends from.
        let named = field(body, 66).filter(|_| matches!(field(body, 64), Some([1 | 2, 1])));
        Some(Message { is_request, tags, mac: named.or(field(frame, 6))?, from, to })
    }

    /// A request goes to all who may be meant, and a reply to the `asker`.
    fn write(&self, asker: Mac) -> Vec<u8> {
        let (to_mac, kind, body) = match (self.from, self.to) {
            (IpAddr::V4(from), IpAddr::V4(to)) => self.arp(asker, from, to),
            (IpAddr::V6(from), IpAddr::V6(to)) => self.discovery(asker, from, to),
            _ => return Vec::new(),
        };
        let mut frame = [&to_mac, &self.mac, self.tags, &kind, &body].concat();
        frame.resize(frame.len().max(SHORTEST), 0);
        frame
    }

    fn arp(&self, asker: Mac, from: Ipv4Addr, to: Ipv4Addr) -> (Mac, [u8; 2], Vec<u8>) {
        let (operation, to_mac) =
            if self.is_request { (ARP_REQUEST, [0xFF; 6]) } else { (ARP_REPLY, asker) };
        let body = [&ARP_START[..], &[operation], &self.mac, &from.octets(), &asker, &to.octets()];
        (to_mac, ARP, body.concat())
    }

    fn discovery(&self, asker: Mac, from: Ipv6Addr, to: Ipv6Addr) -> (Mac, [u8; 2], Vec<u8>) {
        let [.., a, b, c] = to.octets();
        let group = [0xFF, 2, 0, 0, 0, 0, 0, 0, 0, 0, 0, 1, 0xFF, a, b, c];
        let (to_mac, destination, kind, flags, target, option) = match self.is_request {
            true => ([0x33, 0x33, 0xFF, a, b, c], group, SOLICITATION, 0, to, 1),
            false => (asker, to.octets(), ADVERTISEMENT, SOLICITED_AND_OVERRIDE, from, 2),
        };
        let icmp =
            [&[kind, 0, 0, 0, flags, 0, 0, 0][..], &target.octets(), &[option, 1], &self.mac]
                .concat();
        let header = [0x60, 0, 0, 0, 0, icmp.len() as u8, ICMPV6, 255];
        let mut body = [&header[..], &from.octets(), &destination, &icmp].concat();
        let checksum = fold(sum_of(&body[8..]) + pseudo_header(ICMPV6, icmp.len()));
        body[42..44].copy_from_slice(&checksum);
        (to_mac, IPV6, body)
    }
}

/// Speaks for some addresses on one port, through a queue of its own.
pub struct Neighbour<'a> {
    pub queue: &'a mut dyn TxQueue,
    pub mac: Mac,
    pub addresses: &'a [AddressRange],
}

impl Neighbour<'_> {
    /// If the queue is full, the other side asks again.
    fn send(&mut self, frame: &[u8]) -> Result<()> {
        let mut batch = self.queue.claim(1);
        if batch.is_empty() || !(SHORTEST..=batch.longest()).contains(&frame.len()) {
            return Ok(());
        }
        batch.resize(0, frame.len()).copy_from_slice(frame);
        self.queue.send(1).map(drop)
    }

    /// Returns whether `frame` asked for one of our addresses.
    #[cold]
    pub fn answer(&mut self, frame: &[u8]) -> Result<bool> {
        // Whoever tries or announces an address of its own must not hear of a conflict.
        let is_for_us = |asked: &Message| {
            asked.is_request
                && !asked.from.is_unspecified()
                && asked.from != asked.to
                && self.addresses.iter().any(|range| (range.first..=range.last).contains(&asked.to))
        };
        let Some(asked) = Message::read(frame).filter(is_for_us) else { return Ok(false) };
        let reply =
            Message { is_request: false, mac: self.mac, from: asked.to, to: asked.from, ..asked };
        self.send(&reply.write(asked.mac)).map(|()| true)
    }

    /// The MAC for each question, or None where nobody has answered in time.
    pub fn resolve(
        mut self,
        job: &ResolveJob,
        queues: &mut [Box<dyn RxQueue>],
        state: &JobState,
        clock: &impl Clock,
    ) -> Result<Vec<Option<Mac>>> {
        let mut found = vec![None; job.questions.len()];
        let (mut ask_at, give_up) = (clock.now(), clock.now() + job.timeout_ns);
        while found.contains(&None) && clock.now() < give_up && !state.is_stopped() {
            if clock.now() >= ask_at {
                ask_at += ASK_AGAIN;
                for (question, _) in
                    job.questions.iter().zip(&found).filter(|(_, mac)| mac.is_none())
                {
                    let Question { source, target, tags } = question;
                    let request = Message {
                        is_request: true,
                        tags,
                        mac: self.mac,
                        from: *source,
                        to: *target,
                    };
                    self.send(&request.write([0; 6]))?;
                }
            }
            for queue in queues.iter_mut() {
                for frame in queue.receive(gaplab_driver::MAX_BATCH)? {
                    self.answer(frame.data())?;
                    let Some(reply) =
                        Message::read(frame.data()).filter(|message| !message.is_request)
                    else {
                        continue;
                    };
                    for (question, mac) in job.questions.iter().zip(&mut found) {
                        if question.target == reply.from
                            && vlans(&question.tags).eq(vlans(reply.tags))
                        {
                            *mac = Some(reply.mac);
                        }
                    }
                }
            }
            clock.doze(ask_at.min(give_up));
        }
        Ok(found)
    }
}

/// Without their priorities.
fn vlans(tags: &[u8]) -> impl Iterator<Item = [u8; 2]> {
    tags.chunks_exact(4).map(|tag| [tag[2] & 0x0F, tag[3]])
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_message_survives_the_wire_and_no_part_of_one_upsets_the_reader() {
        for (from, to) in [("198.18.0.1", "198.18.0.2"), ("2001:2::1", "2001:2::2")] {
            for is_request in [true, false] {
                let (from, to) = (from.parse().unwrap(), to.parse().unwrap());
                let message = Message { is_request, tags: &[0x81, 0, 0, 7], mac: [2; 6], from, to };
                let frame = message.write([4; 6]);
                assert_eq!(Message::read(&frame), Some(message));
                assert!((0..46).all(|len| Message::read(&frame[..len]).is_none()));
            }
        }
    }
}
