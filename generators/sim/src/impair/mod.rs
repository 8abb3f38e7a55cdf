//! What a faulty device does to frames. It does no I/O and has no clock: the caller passes in the time.

mod rewrite;

use gaplab_timestamping::Time;
use gaplab_timestamping::ethernet::{FCS_LEN, MIN_SIZE};
use rand::{RngExt, SeedableRng};
use rand_xoshiro::Xoshiro256PlusPlus;
pub use rewrite::Rewrite;
use serde::Deserialize;

/// Without the FCS.
const SHORTEST: usize = MIN_SIZE - FCS_LEN;

/// An effect, and the frames that it applies to: by default all.
#[derive(Clone, Debug, Deserialize)]
pub struct Impairment {
    /// The chance that a burst begins at a frame.
    #[serde(default = "every_frame")]
    pub share: f64,
    /// How many frames in a row a burst covers.
    #[serde(default = "single_frame")]
    pub burst: u64,
    /// Only from the first of these frames up to the second, counted from [`Impairer::start`].
    pub frames: Option<[u64; 2]>,
    /// Only between these times, counted likewise.
    pub during_ns: Option<[Time; 2]>,
    #[serde(flatten)]
    pub effect: Effect,
}

fn every_frame() -> f64 {
    1.0
}

fn single_frame() -> u64 {
    1
}

#[derive(Clone, Debug, Deserialize)]
#[serde(tag = "effect", rename_all = "kebab-case", deny_unknown_fields)]
pub enum Effect {
    Drop {},
    /// Adds `delay_ns`, and evenly up to `jitter_ns` more. Later frames wait, unless it `reorders`.
    Delay {
        delay_ns: Time,
        #[serde(default)]
        jitter_ns: Time,
        #[serde(default)]
        reorders: bool,
    },
    /// A copy follows `after_ns` later.
    Duplicate {
        #[serde(default)]
        after_ns: Time,
    },
    /// Flips one bit, anywhere or from the first of these bytes up to the second.
    FlipBit {
        bytes: Option<[usize; 2]>,
    },
    /// Cuts the frame to a random size that Ethernet allows.
    Truncate {},
    Rewrite {
        change: Rewrite,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Damage {
    /// Eight times the byte's offset, plus the bit's place in it.
    Flipped { bit: usize },
    /// So many are missing.
    Truncated { bytes: usize },
}

/// One copy of a frame, without its FCS, and when it is due to leave the device.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Outgoing {
    pub due: Time,
    pub bytes: Vec<u8>,
    pub damage: Option<Damage>,
}

struct Rule {
    impairment: Impairment,
    left_of_burst: u64,
    /// When the last frame that it kept in order is due.
    last_due: Time,
}

pub struct Impairer {
    rules: Vec<Rule>,
    seed: u64,
    frames: u64,
    started: Option<Time>,
}

impl Impairer {
    pub fn new(impairments: &[Impairment], seed: u64) -> Impairer {
        let rule = |impairment| Rule { impairment, left_of_burst: 0, last_due: -Time::NEVER };
        let rules = impairments.iter().cloned().map(rule).collect();
        Impairer { rules, seed, frames: 0, started: None }
    }

    /// Counts frames and time from here. From each start, the same frames meet the same chance.
    pub fn start(&mut self, now: Time) {
        (self.started, self.frames) = (Some(now), 0);
        self.rules.iter_mut().for_each(|rule| rule.left_of_burst = 0);
    }

    /// Until the next start, impairments that name frames or times apply to none.
    pub fn stop(&mut self) {
        self.started = None;
    }

    /// Applies the impairments, in their order, to a frame without its FCS that comes in `now`.
    pub fn apply(&mut self, now: Time, frame: &[u8]) -> Vec<Outgoing> {
        let mut copies = vec![Outgoing { due: now, bytes: frame.to_vec(), damage: None }];
        let position = self.started.map(|start| (self.frames, now - start));
        let mut seeds = Xoshiro256PlusPlus::seed_from_u64(self.seed.rotate_left(32) ^ self.frames);
        self.frames += 1;
        for rule in &mut self.rules {
            // Each rule has its own numbers, so that what one does leaves the others' chance alone.
            let mut random = Xoshiro256PlusPlus::seed_from_u64(seeds.random());
            if rule.applies(position, &mut random) {
                rule.impairment.effect.apply(&mut copies, &mut random);
            }
            if let Effect::Delay { reorders: false, .. } = rule.impairment.effect {
                for copy in &mut copies {
                    copy.due = copy.due.max(rule.last_due);
                    rule.last_due = copy.due;
                }
            }
        }
        copies
    }
}

impl Rule {
    fn applies(&mut self, position: Option<(u64, Time)>, random: &mut Xoshiro256PlusPlus) -> bool {
        fn is_within<T: PartialOrd>(window: Option<[T; 2]>, value: Option<T>) -> bool {
            window.is_none_or(|[from, to]| value.is_some_and(|value| (from..to).contains(&value)))
        }
        let (Impairment { share, burst, frames, during_ns, .. }, (frame, elapsed)) =
            (&self.impairment, position.unzip());
        if !is_within(*frames, frame) || !is_within(*during_ns, elapsed) {
            return false;
        }
        if random.random::<f64>() < *share && self.left_of_burst == 0 {
            self.left_of_burst = *burst;
        }
        let is_in_burst = self.left_of_burst > 0;
        self.left_of_burst = self.left_of_burst.saturating_sub(1);
        is_in_burst
    }
}

impl Effect {
    /// Damage goes to one of the copies, and only to an undamaged one.
    fn apply(&self, copies: &mut Vec<Outgoing>, random: &mut Xoshiro256PlusPlus) {
        let chosen = random.random_range(0..copies.len().max(1));
        let victim = copies.get_mut(chosen).filter(|copy| copy.damage.is_none());
        match (self, victim) {
            (Effect::Drop {}, _) => copies.clear(),
            (&Effect::Delay { delay_ns, jitter_ns, .. }, _) => {
                let jitter = Time::from_nanos_f64(jitter_ns.nanos_f64() * random.random::<f64>());
                copies.iter_mut().for_each(|copy| copy.due += delay_ns + jitter);
            }
            (&Effect::Duplicate { after_ns }, _) => {
                let last = copies.last().cloned();
                copies.extend(last.map(|copy| Outgoing { due: copy.due + after_ns, ..copy }));
            }
            (Effect::Rewrite { change }, _) => {
                for copy in copies {
                    change.apply(&mut copy.bytes);
                    copy.bytes.resize(copy.bytes.len().max(SHORTEST), 0);
                }
            }
            (Effect::FlipBit { bytes }, Some(copy)) => {
                let [from, to] = bytes.unwrap_or([0, usize::MAX]);
                let bits = 8 * from.min(copy.bytes.len())..8 * to.min(copy.bytes.len());
                if !bits.is_empty() {
                    let bit = random.random_range(bits);
                    copy.bytes[bit / 8] ^= 1 << (bit % 8);
                    copy.damage = Some(Damage::Flipped { bit });
                }
            }
            (Effect::Truncate {}, Some(copy)) if copy.bytes.len() > SHORTEST => {
                let kept = random.random_range(SHORTEST..copy.bytes.len());
                copy.damage = Some(Damage::Truncated { bytes: copy.bytes.len() - kept });
                copy.bytes.truncate(kept);
            }
            (Effect::FlipBit { .. } | Effect::Truncate {}, _) => {}
        }
    }
}
