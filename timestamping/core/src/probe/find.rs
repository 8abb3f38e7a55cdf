//! Finds the probe in a frame that has arrived, and says whether the frame is what was sent.

use super::headers::{self, Headers, LONGEST_PADDING, LONGEST_TRAILER};
use super::{
    CONSTANT, CONSTANT_AT, END, Fields, HAS_PAYLOAD, IS_IRREGULAR, Identity, LEN, MOVED_MARK,
    Probe, PtpForm, START, WARM_UP_BIT, is_blank, is_udp_over_ipv4, is_zeros, payload_sum, ptp,
    unchecked,
};
use crate::Time;
use crate::ethernet::{FCS_LEN, has_good_fcs};

/// Where a probe lies once a device has taken two VLAN tags from before it.
const EARLIEST: usize = START - 8;
/// So many bytes are searched at once.
const STRETCH: usize = 32;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Condition {
    Intact,
    /// The parity holds, and the check is overwritten or covers bytes that were not captured.
    PartlyChecked,
    /// It has the first layout.
    Unchecked,
    /// The frame is damaged, and its probe still says which packet it is.
    Corrupt,
    /// The frame is damaged, and only the tag can be believed.
    Unidentified,
}

impl Condition {
    #[inline(always)]
    pub fn is_corrupt(self) -> bool {
        matches!(self, Condition::Corrupt | Condition::Unidentified)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Sighting {
    /// That of a corrupt frame has no departure.
    pub probe: Probe,
    pub condition: Condition,
    /// Whether the check agrees. Without that, one foreign frame in 65,536 looks the same.
    pub is_certain: bool,
}

/// A frame as the receiver has it, without the FCS.
#[derive(Clone, Copy)]
pub struct View<'a> {
    /// As far as they were captured.
    pub bytes: &'a [u8],
    pub len: usize,
    /// A capture card has written its timestamps over some of the bytes.
    pub is_overwritten: bool,
}

impl<'a> View<'a> {
    pub fn whole(bytes: &'a [u8]) -> View<'a> {
        View { bytes, len: bytes.len(), is_overwritten: false }
    }

    /// `is_known` says which tags are expected. That tells a badly damaged frame from a foreign one.
    ///
    /// Always inlined, since a result that goes through memory stalls its reader.
    #[inline(always)]
    pub fn find(self, arrival: Time, is_known: impl Fn(u16) -> bool) -> Option<Sighting> {
        let (own, tail) = self.bytes.get(START..)?.split_first_chunk()?;
        let fields = Fields::read(own);
        if fields.constant == CONSTANT {
            if let Some(probe) = self.usual_probe(fields, tail) {
                let probe = Probe { sent: fields.departure(arrival), ..probe };
                return Some(Sighting { probe, condition: Condition::Intact, is_certain: true });
            }
        } else if let Some(probe) = unchecked::read(own, tail) {
            // Behind a tag or label, a probe's check lies where the first layout has its constant.
            let is_in_place = !headers::has_tag_or_label(self.bytes) && self.is_bare();
            if is_in_place && !is_known(fields.identity.tag()) {
                return Some(Sighting {
                    probe,
                    condition: Condition::Unchecked,
                    is_certain: false,
                });
            }
        } else if tail.is_empty()
            && fields.parity != fields.identity.parity()
            && (is_udp_over_ipv4(self.bytes) || !self.has_early_constant())
        {
            return None;
        }
        self.search(arrival, &is_known)
    }

    /// The short way for an intact UDP packet with nothing but the probe and zeros in it.
    #[inline(always)]
    fn usual_probe(self, fields: Fields, tail: &[u8]) -> Option<Probe> {
        let is_usual = fields.parity == fields.identity.parity()
            && usize::from(fields.implied_tail()) + END == self.len
            && fields.timing & HAS_PAYLOAD == 0
            && !self.is_overwritten
            && headers::are_plain_and_sound(self.bytes, self.len)
            && (tail.is_empty() || is_zeros(tail));
        ptp::undisguised(fields.identity, tail).filter(|_| is_usual)
    }

    /// Whether a probe may lie before its usual place, as when a device has taken a tag away.
    #[inline(always)]
    fn has_early_constant(self) -> bool {
        let words = self.bytes[EARLIEST + CONSTANT_AT - 1..END].chunks_exact(2);
        words.fold(false, |any, word| any | is_constant(word))
    }

    /// Longer headers may hold a constant by chance, but zeros never follow it there.
    #[inline(always)]
    fn is_bare(self) -> bool {
        self.bytes.get(END..END + LEN).map_or(self.bytes.len() < END + 12, is_zeros)
    }

    /// Takes the first probe that is beyond doubt, or else the likeliest.
    #[inline(never)]
    fn search(self, arrival: Time, is_known: &impl Fn(u16) -> bool) -> Option<Sighting> {
        let is_plain = is_udp_over_ipv4(self.bytes) && self.is_bare();
        let headers_end = if is_plain { START } else { headers::padded_end(self.bytes, self.len) };
        let mut best: Option<(_, Sighting)> = None;
        let mut is_settled_by = |at: usize| {
            let is_expected = at == START || at == headers_end;
            let Some((sighting, is_marked)) = self.examine(at, is_expected, arrival, is_known)
            else {
                return false;
            };
            let Sighting { probe, condition, is_certain } = sighting;
            let (is_identified, is_known) =
                (condition != Condition::Unidentified, is_known(probe.tag));
            let rank =
                (is_known, condition == Condition::Intact, is_marked, is_certain, is_identified);
            if best.is_none_or(|(highest, _)| rank > highest) {
                best = Some((rank, sighting));
            }
            // At millions of frames a second, the check alone holds at a wrong place now and then.
            is_identified && (is_marked || is_plain && at == START || is_certain && is_known)
        };
        let is_settled = is_settled_by(START) || headers_end != START && is_settled_by(headers_end);
        if !is_settled {
            self.visit_likely_places(|at| at != START && at != headers_end && is_settled_by(at));
        }
        best.map(|(_, sighting)| sighting)
    }

    /// Visits the even places where a probe would have a constant or the mark, until one will do.
    fn visit_likely_places(self, mut will_do: impl FnMut(usize) -> bool) {
        let is_sign = |word: &[u8]| is_constant(word) | (word == MOVED_MARK);
        let stretches = self.bytes[EARLIEST + CONSTANT_AT - 1..].chunks(STRETCH);
        for (stretch, first) in stretches.zip((EARLIEST..).step_by(STRETCH)) {
            // With no early end, this compares a whole stretch at once.
            let has_sign = |all: &[u8; STRETCH]| {
                all.chunks_exact(2).fold(false, |any, word| any | is_sign(word))
            };
            if stretch.try_into().is_ok_and(|all| !has_sign(all)) {
                continue;
            }
            for (word, at) in stretch.chunks_exact(2).zip((first..).step_by(2)) {
                if is_constant(word) && will_do(at) || word == MOVED_MARK && will_do(at - 2) {
                    return;
                }
            }
        }
    }

    /// What lies `at` a place, and whether the mark of a moved probe follows it.
    #[inline(always)]
    fn examine(
        self,
        at: usize,
        is_expected: bool,
        arrival: Time,
        is_known: &impl Fn(u16) -> bool,
    ) -> Option<(Sighting, bool)> {
        let (own, tail) = self.bytes.get(at..)?.split_first_chunk()?;
        let (fields, is_marked) = (Fields::read(own), tail.starts_with(&MOVED_MARK));
        let is_placed = is_expected || is_marked;
        let has_constant = fields.constant == CONSTANT;
        let has_parity = fields.parity == fields.identity.parity();
        let is_tag_known = is_known(fields.identity.tag());
        let is_worth_checking = match (has_constant, has_parity) {
            (true, true) => true,
            (false, false) => false,
            _ => is_placed || is_tag_known,
        };
        if let Some(probe) = unchecked::read(own, tail).filter(|_| !(has_parity && is_tag_known)) {
            let follows_udp = at > START && is_udp_over_ipv4(&self.bytes[at - START..]);
            let sighting = Sighting { probe, condition: Condition::Unchecked, is_certain: false };
            return (at == START || is_marked || follows_udp).then_some((sighting, is_marked));
        }
        let candidate = Candidate { view: self, at, fields, tail };
        let sighting = is_worth_checking.then(|| candidate.judge(arrival, is_known))??;
        let is_credible = match sighting.condition {
            _ if sighting.is_certain => true,
            Condition::Unidentified => {
                is_placed && (has_constant && has_parity || is_blank(&tail[..tail.len().min(4)]))
            }
            _ => is_placed || is_tag_known,
        };
        is_credible.then_some((sighting, is_marked))
    }
}

/// Whether two bytes end a probe of either layout.
#[inline(always)]
fn is_constant(word: &[u8]) -> bool {
    (word[1] == CONSTANT) | (word == unchecked::CONSTANT)
}

/// Bytes that may be a probe.
struct Candidate<'a> {
    view: View<'a>,
    at: usize,
    fields: Fields,
    tail: &'a [u8],
}

impl Candidate<'_> {
    #[inline(never)]
    fn judge(&self, arrival: Time, is_known: &impl Fn(u16) -> bool) -> Option<Sighting> {
        let Candidate { view, at, fields, tail } = *self;
        let headers = match view.is_overwritten || fields.timing & IS_IRREGULAR != 0 {
            true => Headers { end: 0, packet_end: None, are_sound: true },
            false => headers::check(view.bytes, view.len, at),
        };
        let sighting = |identity, condition: Condition, is_certain| {
            let sent = fields.departure(arrival).filter(|_| !condition.is_corrupt());
            let probe = Probe { sent, ..ptp::undisguised(identity, tail)? };
            Some(Sighting { probe, condition, is_certain })
        };
        let tail_len = |identity| self.checked_tail_len(Fields { identity, ..fields }, &headers);
        let (identity, has_constant) = (fields.identity, fields.constant == CONSTANT);
        let error = u64::from(fields.parity ^ identity.parity());
        if let Some(len) = tail_len(identity) {
            let is_intact = has_constant && error == 0 && self.is_rest_intact(&headers, len);
            let condition = if is_intact { Condition::Intact } else { Condition::Corrupt };
            return sighting(identity, condition, true);
        }
        if has_constant && error == 0 {
            if !self.can_be_checked() && headers.are_sound {
                return sighting(identity, Condition::PartlyChecked, false);
            }
            if !PtpForm::has_number_in_tail(identity) {
                return sighting(identity, Condition::Corrupt, false);
            }
        }
        // If one byte is damaged, the parity says by what, and the check which one.
        let repaired = |byte: u32| Identity(identity.0 ^ error << (8 * byte));
        let mut fitting = (0..8).map(repaired).filter(|&repaired| tail_len(repaired).is_some());
        if let (true, Some(only), None) = (has_constant, fitting.next(), fitting.next()) {
            // Eight tries make a fit by chance eight times as likely.
            return sighting(only, Condition::Corrupt, false);
        }
        let guesses = [identity, repaired(6), repaired(7)];
        let guesses = &guesses[..if has_constant { guesses.len() } else { 1 }];
        let known = guesses.iter().find(|guess| is_known(guess.tag()))?;
        let warm_up = identity.flags() & WARM_UP_BIT != 0;
        let probe = Probe { tag: known.tag(), warm_up, ..Probe::default() };
        Some(Sighting { probe, condition: Condition::Unidentified, is_certain: false })
    }

    #[inline]
    fn can_be_checked(&self) -> bool {
        let is_cut = self.view.bytes.len() < self.view.len;
        !(self.view.is_overwritten || is_cut && self.fields.timing & HAS_PAYLOAD != 0)
    }

    /// How many bytes were sent behind the probe, if the check of these `fields` holds.
    #[inline]
    fn checked_tail_len(&self, fields: Fields, headers: &Headers) -> Option<usize> {
        if !self.can_be_checked() {
            return None;
        }
        let len = headers.packet_end.unwrap_or(self.view.len).checked_sub(self.at + LEN)?;
        if fields.timing & HAS_PAYLOAD != 0 {
            let holds = |&len: &usize| {
                let sum = self.tail.get(..len).map(payload_sum);
                sum.is_some_and(|sum| fields.implied_tail() == len as u16 ^ sum)
            };
            // Without a length field, an FCS that the capture does not declare looks like payload.
            let without_fcs = len.checked_sub(FCS_LEN).filter(|_| self.ends_in_fcs(headers));
            return [len].into_iter().chain(without_fcs).find(holds);
        }
        // Where no header says exactly how long the packet is, a trailer shows by not being zeros.
        let sent = usize::from(fields.implied_tail());
        let is_exact = headers.packet_end.is_some() && self.padding(headers).is_some();
        let has_trailer = || {
            let (payload, trailer) = self.tail.get(..len)?.split_at_checked(sent)?;
            Some(trailer.len() <= LONGEST_TRAILER && !is_blank(trailer) && is_blank(payload))
        };
        let is_padded = self.view.len == END && sent < len;
        (sent == len || is_padded || !is_exact && has_trailer() == Some(true)).then_some(sent)
    }

    #[inline]
    fn ends_in_fcs(&self, headers: &Headers) -> bool {
        headers.packet_end.is_none() && has_good_fcs(self.view.bytes)
    }

    /// What lies between the headers and the probe. None if that holds headers that we do not know.
    #[inline]
    fn padding(&self, headers: &Headers) -> Option<&[u8]> {
        Some(&self.view.bytes[headers.end..self.at]).filter(|bytes| bytes.len() <= LONGEST_PADDING)
    }

    /// All that the probe's check does not cover.
    #[inline]
    fn is_rest_intact(&self, headers: &Headers, tail_len: usize) -> bool {
        let (payload, trailer) = self.tail.split_at(tail_len.min(self.tail.len()));
        let is_payload_right = self.fields.timing & HAS_PAYLOAD != 0
            || is_blank(payload) && self.padding(headers).is_none_or(is_zeros);
        // Zeros are no tap's trailer, and only the shortest frames are padded.
        let is_lengthened = self.view.len > END + 8 && trailer.len() > FCS_LEN && is_zeros(trailer);
        headers.are_sound && is_payload_right && !is_lengthened
    }
}
