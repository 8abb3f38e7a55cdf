//! Unpacks gzip and zstd while they are read, and names other packers.

use std::io::{Cursor, Read};

use crate::ReadError;

/// The longest frame header of zstd (RFC 8878, section 3.1.1.1), with its magic number.
const HEAD_LEN: u64 = 18;
const OTHER_PACKERS: [(&[u8], &str); 4] =
    [(b"\xFD7zXZ", "xz"), (b"BZh", "bzip2"), (b"\x04\x22\x4D\x18", "lz4"), (b"PK\x03\x04", "zip")];

/// Refuses a first frame that needs more memory than libzstd allows by default.
#[cfg(feature = "compression")]
fn check_zstd_window(head: &[u8]) -> Result<(), ReadError> {
    const SINGLE_SEGMENT: u8 = 0x20;
    const LARGEST_WINDOW: u64 = 128 << 20;
    let window = match *head {
        // RFC 8878, section 3.1.1.1.2: an exponent, and a mantissa in eighths.
        [_, _, _, _, flags, descriptor, ..] if flags & SINGLE_SEGMENT == 0 => {
            (8 + u64::from(descriptor & 7)) << (7 + (descriptor >> 3))
        }
        _ => zstd::zstd_safe::get_frame_content_size(head).ok().flatten().unwrap_or(0),
    };
    if window > LARGEST_WINDOW {
        let why = "has a zstd window of over 128 MiB: pipe it in from `zstd -dc --long=31`";
        return Err(ReadError::Refused(why.into()));
    }
    Ok(())
}

pub(crate) fn unpacked(
    mut file: impl Read + Send + 'static,
) -> Result<Box<dyn Read + Send>, ReadError> {
    let mut head = Vec::new();
    file.by_ref().take(HEAD_LEN).read_to_end(&mut head)?;
    if let Some((_, name)) = OTHER_PACKERS.iter().find(|(magic, _)| head.starts_with(magic)) {
        return Err(ReadError::Refused(format!(
            "is packed with {name}: unpack it, to a file or into a pipe, or save it as CSV"
        )));
    }
    let whole = Cursor::new(head.clone()).chain(file);
    Ok(match head[..] {
        #[cfg(feature = "compression")]
        [0x1F, 0x8B, 8, ..] => Box::new(flate2::read::MultiGzDecoder::new(whole)),
        #[cfg(feature = "compression")]
        [0x28, 0xB5, 0x2F, 0xFD, ..] => {
            check_zstd_window(&head)?;
            Box::new(zstd::Decoder::new(whole)?)
        }
        // A skippable frame, with which pzstd begins.
        #[cfg(feature = "compression")]
        [0x50..=0x5F, 0x2A, 0x4D, 0x18, ..] => Box::new(zstd::Decoder::new(whole)?),
        _ => Box::new(whole),
    })
}
