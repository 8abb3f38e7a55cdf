//! Hardware stamps inside frames. Each kind has a line in `KINDS`.

mod netfpga;
mod plus;
mod sume;
mod trailers;

use gaplab_timestamping::Time;
use itertools::Itertools;

use crate::Frame;
pub(crate) use sume::STEP as SUME_STEP;

/// Enough to rule out chance, and few enough to cost no time.
const FRAMES_TO_JUDGE_BY: usize = 256;

/// What a frame's stamps say.
#[derive(Clone, Copy, Default)]
pub(crate) struct Stamped {
    pub time: Time,
    pub sent: Option<Time>,
    pub counter: Option<u32>,
    pub port: Option<u32>,
    /// Without the trailer.
    pub size: Option<u32>,
    /// The card counts from its reset, so a probe's departure cannot be compared with it.
    pub has_own_epoch: bool,
    /// The stamp went in after the FCS was made.
    pub is_altered: bool,
}

impl Stamped {
    #[inline]
    pub(crate) fn at(time: Time) -> Stamped {
        Stamped { time, ..Stamped::default() }
    }

    #[inline]
    fn by_card(time: Time) -> Stamped {
        Stamped { time, has_own_epoch: true, is_altered: true, ..Stamped::default() }
    }
}

pub(crate) trait Stamps {
    /// None for a frame without them.
    fn read(&self, frame: &Frame) -> Option<Stamped>;
    /// None if it is the file's.
    fn resolution(&self) -> Option<Time>;
    /// Whether a stamp lies on a probe's sequence number or signature.
    fn spoils_probes(&self) -> bool {
        false
    }
    fn remark(&self) -> Option<String> {
        None
    }
}

/// The file's own times, of frames in which a card may have written over a probe's departure.
struct HostTimes;

impl Stamps for HostTimes {
    fn read(&self, frame: &Frame) -> Option<Stamped> {
        frame.time.map(Stamped::by_card)
    }

    fn resolution(&self) -> Option<Time> {
        None
    }
}

/// The `rx=7,tx=6` of `osnt-sume:rx=7,tx=6`.
struct Settings(Vec<(String, f64)>);

impl Settings {
    fn get(&self, name: &str) -> Option<f64> {
        self.0.iter().find(|setting| setting.0 == name).map(|setting| setting.1)
    }

    /// A place in the frame, in words of eight bytes.
    fn word(&self, name: &str) -> Result<Option<usize>, String> {
        match self.get(name) {
            Some(word) if word.fract() != 0.0 || word > 2_048.0 => {
                Err(format!("has no word {word}: give {name} a whole number up to 2048"))
            }
            word => Ok(word.map(|word| word as usize)),
        }
    }
}

enum Sighting {
    /// With these settings.
    Sure(String),
    /// Worth a remark.
    Possible,
    /// The file's own times would mislead, but the user must say what to use. Holds the advice.
    Unclear(String),
}

type Built = Result<Box<dyn Stamps>, String>;

struct Kind {
    /// The first is the proper one.
    names: &'static [&'static str],
    settings: &'static [&'static str],
    /// From the settings and the first frames.
    build: fn(&Settings, &[Frame]) -> Built,
    recognise: fn(&[Frame]) -> Option<Sighting>,
}

const KINDS: [Kind; 7] = [
    sume::KIND,
    plus::KIND,
    trailers::EXABLAZE,
    trailers::METAMAKO,
    trailers::EXPCAP,
    trailers::MOONSNIFF,
    netfpga::KIND,
];
/// Asks for the times in the file's own headers.
const FILE: &str = "file";

#[derive(Default)]
pub(crate) struct Found {
    /// As the option would say it.
    pub name: Option<String>,
    pub remarks: Vec<String>,
}

/// Whether `passes` are at least three quarters of `all`, which leaves room for the host's own frames.
fn is_most(passes: usize, all: usize) -> bool {
    4 * passes >= 3 * all
}

fn mostly_rises<T: PartialOrd + Clone>(values: &[T]) -> bool {
    let rises = values.iter().tuple_windows().filter(|(a, b)| a < b).count();
    !values.is_empty() && 2 * rises + 1 >= values.len()
}

fn parse(text: &str) -> Result<(&'static Kind, Settings), String> {
    let (name, rest) = text.split_once(':').unwrap_or((text, ""));
    let kind = KINDS.iter().find(|kind| kind.names.contains(&name)).ok_or_else(|| {
        let known = KINDS.iter().map(|kind| kind.names[0]).join(", ");
        format!("cannot have the stamps '{name}': choose --stamps from {known} and {FILE}")
    })?;
    let setting = |item: &str| {
        let (name, value) =
            item.split_once('=').filter(|(name, _)| kind.settings.contains(name))?;
        Some((name.to_owned(), value.parse().ok().filter(|n| (0.0..1e6).contains(n))?))
    };
    let settings: Option<Vec<_>> = rest.split_terminator([',', ':', ';']).map(setting).collect();
    match settings.filter(|all| all.iter().map(|(name, _)| name).all_unique()) {
        Some(settings) => Ok((kind, Settings(settings))),
        None => {
            let form = kind.settings.iter().map(|name| format!("{name}=N")).join(",");
            let form = format!("{}:{form}", kind.names[0]);
            Err(format!("cannot be read with '{text}': write --stamps {}", form.trim_matches(':')))
        }
    }
}

fn spelled(kind: &Kind, settings: &str) -> String {
    format!("{}:{settings}", kind.names[0]).trim_end_matches(':').to_owned()
}

fn recognise(head: &[Frame], remarks: &mut Vec<String>) -> Result<Option<String>, String> {
    for kind in &KINDS {
        match (kind.recognise)(head) {
            Some(Sighting::Sure(settings)) => {
                let name = spelled(kind, &settings);
                remarks.push(format!(
                    "The times are a card's stamps, recognised as --stamps {name}; \
                     --stamps {FILE} takes the file's headers as they are."
                ));
                return Ok(Some(name));
            }
            Some(Sighting::Possible) => remarks.push(format!(
                "The frames may carry better times than the file's: try --stamps {}.",
                kind.names[0]
            )),
            Some(Sighting::Unclear(advice)) => {
                return Err(format!("{advice}, or --stamps {FILE} for the host's times"));
            }
            None => {}
        }
    }
    Ok(None)
}

/// The stamps that were asked for, or else those that the first frames show.
pub(crate) fn choose(
    asked: Option<&str>,
    head: &[Frame],
) -> Result<(Option<Box<dyn Stamps>>, Found), String> {
    let head = &head[..head.len().min(FRAMES_TO_JUDGE_BY)];
    let mut found = Found::default();
    let text = match asked.map(|text| text.to_lowercase().replace(' ', "").replace('_', "-")) {
        Some(text) if text == FILE => {
            let is_stamped = (sume::KIND.recognise)(head).is_some();
            return Ok((is_stamped.then(|| Box::new(HostTimes) as Box<dyn Stamps>), found));
        }
        Some(text) if text != "auto" => Some(text),
        _ if head.is_empty() => None,
        _ => recognise(head, &mut found.remarks)?,
    };
    let Some(mut text) = text else { return Ok((None, found)) };
    let (kind, mut settings) = parse(&text)?;
    if head.is_empty() {
        return Ok((None, found));
    }
    if let (true, Some(Sighting::Sure(seen))) = (settings.0.is_empty(), (kind.recognise)(head)) {
        text = spelled(kind, &seen);
        settings = parse(&text)?.1;
    }
    let stamps = (kind.build)(&settings, head)?;
    found.remarks.extend(stamps.remark());
    found.name = Some(spelled(kind, text.split_once(':').map_or("", |(_, rest)| rest)));
    Ok((Some(stamps), found))
}

/// The eight bytes of a word, counted from 1, as OSNT writes them.
#[inline]
fn word(frame: &Frame, place: usize) -> Option<u64> {
    let bytes = frame.bytes.get(8 * place.checked_sub(1)?..)?.first_chunk()?;
    Some(u64::from_le_bytes(*bytes))
}

fn words(frames: &[Frame], place: usize) -> Vec<u64> {
    frames.iter().filter_map(|frame| word(frame, place)).collect()
}

/// How many nanoseconds pass in the file's headers for each count of a word.
fn pace_ns(frames: &[Frame], place: usize) -> Option<f64> {
    let mut both = frames.iter().filter_map(|frame| frame.time.zip(word(frame, place)));
    let (first, last) = (both.next()?, both.next_back()?);
    Some((last.0 - first.0).nanos_f64() / last.1.wrapping_sub(first.1) as f64)
}
