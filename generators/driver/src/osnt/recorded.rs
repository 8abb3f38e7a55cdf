//! The `osnt-file:` port: what a NetFPGA-10G's `monitor` has written, as if it arrived now.
#![allow(unsafe_code)]

use std::collections::VecDeque;
use std::fs::File;

use gaplab_capture::FrameReader;
use gaplab_timestamping::Time;
use gaplab_timestamping::clock::system_time;

use crate::NoCounters;
use crate::{
    Arguments, Context, Incoming, Port, PortInfo, PortOptions, Result, RxQueue, StampOrigin,
};

struct Recorded {
    reader: Option<FrameReader>,
    /// From the card's time to the date, once the first frame has set it.
    shift: Option<Time>,
    waiting: VecDeque<(Vec<u8>, Option<Time>)>,
    lent: Vec<Incoming>,
}

pub(crate) fn open(arguments: Arguments, _options: &PortOptions) -> Result<Port> {
    arguments.finish()?;
    let action = format!("read {}", arguments.name);
    let reader = FrameReader::new(File::open(arguments.name).context(&action)?).context(&action)?;
    let queue =
        Recorded { reader: Some(reader), shift: None, waiting: VecDeque::new(), lent: vec![] };
    let info =
        PortInfo { driver: "osnt-10g".into(), rx_stamps: StampOrigin::Card, ..PortInfo::default() };
    Ok(Port {
        info,
        tx: vec![],
        rx: vec![Box::new(queue)],
        control: Box::new(NoCounters),
        latch: None,
    })
}

impl RxQueue for Recorded {
    fn receive(&mut self, most: usize) -> Result<&[Incoming]> {
        self.waiting.drain(..self.lent.len());
        self.lent.clear();
        while let Some(reader) = self.reader.as_mut().filter(|_| self.waiting.is_empty()) {
            let more = reader.read_some(|frame| {
                let time = frame.time.map(|at| at + *self.shift.get_or_insert(system_time() - at));
                self.waiting.push_back((frame.bytes.to_vec(), time));
            });
            if !more.context("read the card's capture")? {
                self.reader = None;
            }
        }
        for (frame, time) in self.waiting.iter().take(most) {
            let len = frame.len() as u32;
            // SAFETY: `waiting` keeps the frame's bytes in place until the next call.
            let lent = unsafe { Incoming::new(frame.as_ptr(), len, len, time.map(Time::nanos)) };
            self.lent.push(lent);
        }
        Ok(&self.lent)
    }
}
