//! A stream of bytes, unpacked if need be, and cut into records by a `Decoder`.

use std::io::{self, ErrorKind, Read};

use crate::compression::unpacked;
use crate::{FileFacts, ReadError};

/// Small enough to stay in the second-level cache between the copy and the parse.
pub(crate) const CHUNK: usize = 256 << 10;

pub(crate) enum Decoded<T> {
    /// The bytes end inside a record.
    Incomplete,
    /// A record of this length that holds nothing for us.
    Skip(usize),
    Item(usize, T),
    Damaged(&'static str),
    Refused(Box<str>),
}

pub(crate) trait Decoder {
    type Item<'a>;
    /// Whether records are lines, of which the last may lack its end.
    const IS_TEXT: bool = false;
    /// Decodes the record at the start of `bytes`.
    fn decode<'a>(&mut self, bytes: &'a [u8]) -> Decoded<Self::Item<'a>>;
    /// What the records so far have shown.
    fn facts(&self) -> FileFacts;

    /// Visits the whole records of `bytes`, which lie at `offset`, and returns their length.
    #[inline]
    fn decode_all<'a>(
        &mut self,
        bytes: &'a [u8],
        offset: u64,
        mut visit: impl FnMut(Self::Item<'a>),
    ) -> Result<usize, ReadError> {
        let mut used = 0;
        loop {
            used += match self.decode(&bytes[used..]) {
                Decoded::Item(length, item) => {
                    visit(item);
                    length
                }
                Decoded::Skip(length) => length,
                Decoded::Incomplete => return Ok(used),
                Decoded::Damaged(what) => {
                    return Err(ReadError::Damaged { offset: offset + used as u64, what });
                }
                Decoded::Refused(why) => return Err(ReadError::Refused(why.into())),
            };
        }
    }
}

pub(crate) struct Input {
    source: Box<dyn Read + Send>,
    buffer: Vec<u8>,
    filled: usize,
    /// Of the buffer's start.
    offset: u64,
    ended: bool,
    cut_short: bool,
}

impl Input {
    pub(crate) fn new(source: impl Read + Send + 'static) -> Result<Input, ReadError> {
        let source = unpacked(source)?;
        let buffer = vec![0; CHUNK];
        let mut input =
            Input { source, buffer, filled: 0, offset: 0, ended: false, cut_short: false };
        while input.filled < CHUNK && !input.ended {
            input.fill()?;
        }
        if input.filled == 0 { Err(ReadError::Empty) } else { Ok(input) }
    }

    /// The first chunk, until decoding begins.
    pub(crate) fn head(&self) -> &[u8] {
        &self.buffer[..self.filled]
    }

    pub(crate) fn facts(&self, decoder: &impl Decoder) -> FileFacts {
        FileFacts { cut_short: self.cut_short, ..decoder.facts() }
    }

    fn fill(&mut self) -> io::Result<()> {
        if self.filled == self.buffer.len() {
            self.buffer.resize(2 * self.filled, 0);
        }
        match self.source.read(&mut self.buffer[self.filled..]) {
            Ok(0) => self.ended = true,
            Ok(fresh) => self.filled += fresh,
            Err(error) => match error.kind() {
                ErrorKind::Interrupted => {}
                ErrorKind::UnexpectedEof => (self.ended, self.cut_short) = (true, true),
                _ => return Err(error),
            },
        }
        Ok(())
    }

    /// Visits the records of one chunk, and says whether there is more.
    #[inline]
    pub(crate) fn decode_some<D: Decoder>(
        &mut self,
        decoder: &mut D,
        visit: impl FnMut(D::Item<'_>),
    ) -> Result<bool, ReadError> {
        if self.offset > 0 && !self.ended {
            self.fill()?;
        }
        if D::IS_TEXT && self.ended && !self.cut_short {
            self.buffer.insert(self.filled, b'\n');
            self.filled += 1;
        }
        let used = decoder.decode_all(&self.buffer[..self.filled], self.offset, visit)?;
        self.buffer.copy_within(used..self.filled, 0);
        self.filled -= used;
        self.offset += used as u64;
        if self.ended {
            self.cut_short |= self.filled > 0;
            return Ok(false);
        }
        if self.offset == 0 {
            self.fill()?;
        }
        Ok(true)
    }
}
