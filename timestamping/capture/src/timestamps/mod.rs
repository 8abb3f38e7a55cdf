//! Hardware timestamps inside frames. Each format has a line in `FORMATS`.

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

/// What a frame's timestamps say.
#[derive(Clone, Copy, Default)]
pub(crate) struct FrameTimes {
    pub time: Time,
    pub sent: Option<Time>,
    pub counter: Option<u32>,
    pub port: Option<u32>,
    /// Without the trailer.
    pub size: Option<u32>,
    /// The card counts from its reset, so a probe's departure cannot be compared with it.
    pub has_own_epoch: bool,
    /// The timestamp went in after the FCS was made.
    pub is_altered: bool,
}

impl FrameTimes {
    #[inline]
    pub(crate) fn at(time: Time) -> FrameTimes {
        FrameTimes { time, ..FrameTimes::default() }
    }

    #[inline]
    fn by_card(time: Time) -> FrameTimes {
        FrameTimes { time, has_own_epoch: true, is_altered: true, ..FrameTimes::default() }
    }
}

pub(crate) trait TimestampReader {
    /// None for a frame without them.
    fn read(&self, frame: &Frame) -> Option<FrameTimes>;
    /// None if it is the file's.
    fn resolution(&self) -> Option<Time>;
    /// Whether a timestamp lies on a probe's sequence number or signature.
    fn overwrites_probes(&self) -> bool {
        false
    }
    fn remark(&self) -> Option<String> {
        None
    }
}

/// The file's own times, of frames in which a card may have written over a probe's departure.
struct HostTimes;

impl TimestampReader for HostTimes {
    fn read(&self, frame: &Frame) -> Option<FrameTimes> {
        frame.time.map(FrameTimes::by_card)
    }

    fn resolution(&self) -> Option<Time> {
        None
    }
}

/// The `rx=7,tx=6` of `osnt-sume:rx=7,tx=6`.
struct Settings {
    values: Vec<(String, f64)>,
}

impl Settings {
    fn get(&self, name: &str) -> Option<f64> {
        self.values.iter().find(|(given, _)| given == name).map(|&(_, value)| value)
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

enum Detection {
    /// With these settings.
    Sure(String),
    /// Worth a remark.
    Possible,
    /// The file's own times would mislead, but the user must say what to use. Holds the advice.
    Unclear(String),
}

type BuiltReader = Result<Box<dyn TimestampReader>, String>;

struct Format {
    /// The first is the proper one.
    names: &'static [&'static str],
    settings: &'static [&'static str],
    /// From the settings and the first frames.
    build: fn(&Settings, &[Frame]) -> BuiltReader,
    recognise: fn(&[Frame]) -> Option<Detection>,
}

const FORMATS: [Format; 7] = [
    sume::FORMAT,
    plus::FORMAT,
    trailers::EXABLAZE,
    trailers::METAMAKO,
    trailers::EXPCAP,
    trailers::MOONSNIFF,
    netfpga::FORMAT,
];
/// Asks for the times in the file's own headers.
const FILE: &str = "file";

#[derive(Default)]
pub(crate) struct Chosen {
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

fn parse(text: &str) -> Result<(&'static Format, Settings), String> {
    let (name, rest) = text.split_once(':').unwrap_or((text, ""));
    let format = FORMATS.iter().find(|format| format.names.contains(&name)).ok_or_else(|| {
        let known = FORMATS.iter().map(|format| format.names[0]).join(", ");
        format!("cannot have the timestamps '{name}': choose --stamps from {known} and {FILE}")
    })?;
    let setting = |item: &str| {
        let (name, value) =
            item.split_once('=').filter(|(name, _)| format.settings.contains(name))?;
        Some((name.to_owned(), value.parse().ok().filter(|n| (0.0..1e6).contains(n))?))
    };
    let settings: Option<Vec<_>> = rest.split_terminator([',', ':', ';']).map(setting).collect();
    match settings.filter(|all| all.iter().map(|(name, _)| name).all_unique()) {
        Some(values) => Ok((format, Settings { values })),
        None => {
            let form = format.settings.iter().map(|name| format!("{name}=N")).join(",");
            let form = format!("{}:{form}", format.names[0]);
            Err(format!("cannot be read with '{text}': write --stamps {}", form.trim_matches(':')))
        }
    }
}

fn as_option(format: &Format, settings: &str) -> String {
    format!("{}:{settings}", format.names[0]).trim_end_matches(':').to_owned()
}

fn recognise(head: &[Frame], remarks: &mut Vec<String>) -> Result<Option<String>, String> {
    for format in &FORMATS {
        match (format.recognise)(head) {
            Some(Detection::Sure(settings)) => {
                let name = as_option(format, &settings);
                remarks.push(format!(
                    "The times are a card's timestamps, recognised as --stamps {name}; \
                     --stamps {FILE} takes the file's headers as they are."
                ));
                return Ok(Some(name));
            }
            Some(Detection::Possible) => remarks.push(format!(
                "The frames may carry better times than the file's: try --stamps {}.",
                format.names[0]
            )),
            Some(Detection::Unclear(advice)) => {
                return Err(format!("{advice}, or --stamps {FILE} for the host's times"));
            }
            None => {}
        }
    }
    Ok(None)
}

/// The timestamps that were asked for, or else those that the first frames show.
pub(crate) fn choose(
    asked: Option<&str>,
    head: &[Frame],
) -> Result<(Option<Box<dyn TimestampReader>>, Chosen), String> {
    let head = &head[..head.len().min(FRAMES_TO_JUDGE_BY)];
    let mut found = Chosen::default();
    let text = match asked.map(|text| text.to_lowercase().replace(' ', "").replace('_', "-")) {
        Some(text) if text == FILE => {
            let is_stamped = (sume::FORMAT.recognise)(head).is_some();
            return Ok((
                is_stamped.then(|| Box::new(HostTimes) as Box<dyn TimestampReader>),
                found,
            ));
        }
        Some(text) if text != "auto" => Some(text),
        _ if head.is_empty() => None,
        _ => recognise(head, &mut found.remarks)?,
    };
    let Some(mut text) = text else { return Ok((None, found)) };
    let (format, mut settings) = parse(&text)?;
    if head.is_empty() {
        return Ok((None, found));
    }
    if let (true, Some(Detection::Sure(seen))) =
        (settings.values.is_empty(), (format.recognise)(head))
    {
        text = as_option(format, &seen);
        (_, settings) = parse(&text)?;
    }
    let stamps = (format.build)(&settings, head)?;
    found.remarks.extend(stamps.remark());
    found.name = Some(as_option(format, text.split_once(':').map_or("", |(_, rest)| rest)));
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
fn nanos_per_count(frames: &[Frame], place: usize) -> Option<f64> {
    let mut both = frames.iter().filter_map(|frame| frame.time.zip(word(frame, place)));
    let ((first_time, first_count), (last_time, last_count)) = (both.next()?, both.next_back()?);
    Some((last_time - first_time).nanos_f64() / last_count.wrapping_sub(first_count) as f64)
}
