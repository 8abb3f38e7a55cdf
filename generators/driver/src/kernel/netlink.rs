//! Routing netlink. Unlike sysfs, it always shows this process's network namespace.
//!
//! Only the attributes that a caller names are decoded, so a newer kernel's additions cannot break
//! the parse.

use std::io;

use netlink_packet_core::{
    DecodeError, DefaultMessage, Emitable, NLM_F_ACK, NLM_F_CREATE, NLM_F_DUMP, NLM_F_REPLACE,
    NLM_F_REQUEST, NetlinkHeader, NetlinkMessage, NetlinkPayload, Nla, NlaBuffer, NlasIterator,
    ParseableParametrized,
};
use netlink_packet_route::address::{AddressAttribute, AddressHeader};
use netlink_packet_route::link::{LinkAttribute, LinkHeader};
use netlink_packet_route::route::{RouteAttribute, RouteHeader, RouteLwEncapType};
use netlink_packet_route::tc::{TcAttribute, TcHeader};
use netlink_sys::Socket;

/// NLMSG_ALIGNTO: messages in one datagram start at multiples of this.
const ALIGNMENT: usize = 4;

pub(super) type Link = Message<LinkHeader>;
pub(super) type Address = Message<AddressHeader>;
pub(super) type Route = Message<RouteHeader>;
pub(super) type Qdisc = Message<TcHeader>;

/// The fixed start of one kind of message.
pub(super) trait Header: Emitable + Default {
    type Attribute: Nla;
    /// The request that lists all objects of this kind.
    const GET: u16;
    /// The request that creates or changes one.
    const SET: u16;

    fn decode(bytes: &[u8]) -> Result<Self, DecodeError>;

    fn decode_attribute(&self, raw: &NlaBuffer) -> Result<Self::Attribute, DecodeError>;
}

impl Header for LinkHeader {
    type Attribute = LinkAttribute;
    const GET: u16 = libc::RTM_GETLINK;
    const SET: u16 = libc::RTM_SETLINK;

    fn decode(bytes: &[u8]) -> Result<Self, DecodeError> {
        LinkHeader::parse(bytes)
    }

    fn decode_attribute(&self, raw: &NlaBuffer) -> Result<LinkAttribute, DecodeError> {
        LinkAttribute::parse_with_param(raw, self.interface_family)
    }
}

impl Header for AddressHeader {
    type Attribute = AddressAttribute;
    const GET: u16 = libc::RTM_GETADDR;
    const SET: u16 = libc::RTM_NEWADDR;

    fn decode(bytes: &[u8]) -> Result<Self, DecodeError> {
        AddressHeader::parse(bytes)
    }

    fn decode_attribute(&self, raw: &NlaBuffer) -> Result<AddressAttribute, DecodeError> {
        AddressAttribute::parse_with_param(raw, self.family)
    }
}

impl Header for RouteHeader {
    type Attribute = RouteAttribute;
    const GET: u16 = libc::RTM_GETROUTE;
    const SET: u16 = libc::RTM_NEWROUTE;

    fn decode(bytes: &[u8]) -> Result<Self, DecodeError> {
        RouteHeader::parse(bytes)
    }

    fn decode_attribute(&self, raw: &NlaBuffer) -> Result<RouteAttribute, DecodeError> {
        RouteAttribute::parse_with_param(raw, (self.address_family, RouteLwEncapType::None))
    }
}

impl Header for TcHeader {
    type Attribute = TcAttribute;
    const GET: u16 = libc::RTM_GETQDISC;
    const SET: u16 = libc::RTM_NEWQDISC;

    fn decode(bytes: &[u8]) -> Result<Self, DecodeError> {
        TcHeader::parse(bytes)
    }

    fn decode_attribute(&self, raw: &NlaBuffer) -> Result<TcAttribute, DecodeError> {
        // The qdisc's kind matters only for its options, which we never ask for.
        TcAttribute::parse_with_param(raw, "")
    }
}

/// A link, an address, a route or a queueing discipline.
pub(super) struct Message<H> {
    pub header: H,
    /// As the kernel encodes them.
    attributes: Vec<u8>,
}

impl<H: Header> Message<H> {
    pub fn new(header: H) -> Self {
        Message { header, attributes: Vec::new() }
    }

    pub fn from_bytes(bytes: &[u8]) -> io::Result<Self> {
        let header = H::decode(bytes).map_err(io::Error::other)?;
        let attributes = bytes[encode(&header)?.len()..].to_vec();
        Ok(Message { header, attributes })
    }

    pub fn to_bytes(&self) -> io::Result<Vec<u8>> {
        let mut bytes = encode(&self.header)?;
        bytes.extend(&self.attributes);
        Ok(bytes)
    }

    /// Shows `visit` every object of this kind. A routing table may be too large to collect.
    pub fn for_each(mut visit: impl FnMut(Self) -> io::Result<()>) -> io::Result<()> {
        let request = DefaultMessage::new(H::GET, encode(&H::default())?);
        exchange(request, NLM_F_DUMP, |reply| visit(Self::from_bytes(reply)?))
    }

    /// Asks the kernel to create this object, or to change it.
    pub fn apply(&self) -> io::Result<()> {
        let request = DefaultMessage::new(H::SET, self.to_bytes()?);
        exchange(request, NLM_F_ACK | NLM_F_CREATE | NLM_F_REPLACE, |_| Ok(()))
    }

    /// Decodes the attributes of these kinds.
    pub fn attributes(&self, kinds: &[u16]) -> io::Result<Vec<H::Attribute>> {
        let wanted = self.raw_attributes()?.filter(|raw| kinds.contains(&raw.kind_bare()));
        wanted.map(|raw| self.header.decode_attribute(&raw).map_err(io::Error::other)).collect()
    }

    /// An attribute's undecoded value, for names, which need not be UTF-8.
    pub fn raw_attribute(&self, kind: u16) -> Option<&[u8]> {
        let found = self.raw_attributes().ok()?.find(|raw| raw.kind_bare() == kind);
        found.map(|raw| raw.value())
    }

    /// Of two attributes of one kind, the kernel obeys the later.
    pub fn push(&mut self, attribute: H::Attribute) -> io::Result<()> {
        attribute.emit(&mut self.attributes).map_err(io::Error::other)
    }

    fn raw_attributes(&self) -> io::Result<NlasIterator<'_>> {
        NlasIterator::new(&self.attributes).map_err(io::Error::other)
    }
}

fn encode(value: &impl Emitable) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    value.emit(&mut bytes).map_err(io::Error::other)?;
    Ok(bytes)
}

/// Sends one request, and hands the body of each reply to `visit`.
fn exchange(
    request: DefaultMessage,
    flags: u16,
    mut visit: impl FnMut(&[u8]) -> io::Result<()>,
) -> io::Result<()> {
    let socket = Socket::new(libc::NETLINK_ROUTE)?;
    let header = NetlinkHeader::new(NLM_F_REQUEST | flags, 0, 0);
    socket
        .send(&encode(&NetlinkMessage::new(header, NetlinkPayload::InnerMessage(request)))?, 0)?;
    loop {
        let (datagram, _sender) = socket.recv_from_full()?;
        let mut unread = &datagram[..];
        while !unread.is_empty() {
            let reply =
                NetlinkMessage::<DefaultMessage>::deserialize(unread).map_err(io::Error::other)?;
            match reply.payload {
                NetlinkPayload::InnerMessage(body) => visit(body.payload())?,
                NetlinkPayload::Error(error) if error.code != 0 => return Err(error.to_io()),
                // An error with the code 0 is the acknowledgement.
                NetlinkPayload::Done(_) | NetlinkPayload::Error(_) => return Ok(()),
                _ => {}
            }
            let length = (reply.header.length as usize).next_multiple_of(ALIGNMENT);
            unread = unread.get(length..).unwrap_or_default();
        }
    }
}
