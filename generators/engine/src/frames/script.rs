//! Runs a user's Lua script over each batch. `script.lua` is all that the script can see.
#![allow(unsafe_code)]

use std::mem::offset_of;

use gaplab_driver::{Context, Error, MAX_BATCH, PortInfo, Result, fail, refuse};
use gaplab_protocol::job::{FlowJob, Place, ScriptJob, ScriptedFlow, SendJob};
use gaplab_ratecontrol::QueueShare;
use gaplab_timestamping::Time;
use gaplab_timestamping::ethernet::FCS_LEN;
use mlua::{Function, LightUserData, Lua, LuaSerdeExt, SerializeOptions};
use serde_json::json;

use super::flows::probe_bytes;
use super::{Rows, StagedFrame};

/// What a script has done to a batch.
#[derive(Clone, Copy)]
pub struct Effect {
    pub sets_sizes: bool,
}

/// `script.lua` declares these two again, and checks that its layout is the same.
#[repr(C)]
#[derive(Clone, Copy, Default)]
struct Packet {
    gap_ns: f64,
    size: i32,
    flow: i32,
}

#[repr(C)]
struct Batch {
    rows: *mut u8,
    /// These two are Lua's own: the generator's state, and the present packet.
    random: u64,
    index: i32,
    count: i32,
    stride: i32,
    reach: i32,
    sets_gaps: bool,
    sets_sizes: bool,
    writes_headers: bool,
    packets: [Packet; MAX_BATCH],
}

/// The size of a batch, and the offset of each of its fields.
fn layout() -> serde_json::Value {
    json!({
        "size": size_of::<Batch>(),
        "batch": {
            "rows": offset_of!(Batch, rows), "random": offset_of!(Batch, random),
            "index": offset_of!(Batch, index), "count": offset_of!(Batch, count),
            "stride": offset_of!(Batch, stride), "reach": offset_of!(Batch, reach),
            "sets_gaps": offset_of!(Batch, sets_gaps), "sets_sizes": offset_of!(Batch, sets_sizes),
            "writes_headers": offset_of!(Batch, writes_headers), "packets": offset_of!(Batch, packets),
        },
        "packet": {
            "gap_ns": offset_of!(Packet, gap_ns), "size": offset_of!(Packet, size),
            "flow": offset_of!(Packet, flow),
        },
    })
}

pub struct Script {
    _lua: Lua,
    start: Function,
    run: Function,
    /// From a box. Lua holds this pointer too, and uses it only within `start` and `run`.
    batch: *mut Batch,
    /// The last frame's time as the pattern had it, and as the script left it.
    last_wanted: Time,
    last_scripted: Time,
    has_gaps: bool,
}

// SAFETY: the batch belongs to this alone.
unsafe impl Send for Script {}

impl Drop for Script {
    fn drop(&mut self) {
        // SAFETY: it came from `Box::into_raw`, and no Lua code can run any more.
        drop(unsafe { Box::from_raw(self.batch) });
    }
}

impl Script {
    pub fn new(
        script: &ScriptJob,
        job: &SendJob,
        port: &PortInfo,
        share: QueueShare,
    ) -> Result<Script> {
        let is_sound = |(flow, about): (&FlowJob, &ScriptedFlow)| {
            let fits =
                |place: &Place| place.offset.saturating_add(place.width) <= flow.template.len();
            script.layouts.get(about.layout).is_some_and(|layout| layout.values().all(fits))
        };
        if !job.flows.iter().zip(&script.flows).all(is_sound) {
            return refuse!("The job gives its script a field outside the frame.");
        }
        let flows = job.flows.iter().zip(&script.flows).map(|(flow, about)| {
            let probe = probe_bytes(flow).unwrap_or_default();
            json!({
                "name": about.name, "layout": about.layout, "smallest": flow.template.len() + FCS_LEN,
                "payload": about.payload.max(probe.end), "probe_start": probe.start, "probe_end": probe.end,
            })
        });
        let has_gaps = job.keeps_times();
        let setup = json!({
            "name": script.name, "text": script.text, "layouts": script.layouts,
            "flows": Vec::from_iter(flows), "largest": port.max_size, "seed": share.vary(job.seed),
            "queue": share.index, "queues": share.count,
            "has_gaps": has_gaps, "layout": layout(),
        });
        let packets = [Packet::default(); MAX_BATCH];
        let empty = Batch {
            rows: std::ptr::null_mut(),
            random: 0,
            index: 0,
            count: 0,
            stride: 0,
            reach: 0,
            sets_gaps: false,
            sets_sizes: false,
            writes_headers: false,
            packets,
        };
        let batch = Box::into_raw(Box::new(empty));
        // SAFETY: only `script.lua` gets the FFI. It checks each access, and hides it from the
        // script.
        let lua = unsafe { Lua::unsafe_new() };
        let options = SerializeOptions::new().set_array_metatable(false);
        let loaded = lua.to_value_with(&setup, options).and_then(|setup| {
            let prelude = lua.load(include_str!("script.lua")).set_name("=gaplab");
            prelude.call((setup, LightUserData(batch.cast())))
        });
        let (start, run) = loaded.context("start LuaJIT")?;
        Ok(Script {
            _lua: lua,
            start,
            run,
            batch,
            last_wanted: Time::ZERO,
            last_scripted: Time::ZERO,
            has_gaps,
        })
    }

    pub fn restart(&mut self) -> Result<()> {
        (self.last_wanted, self.last_scripted) = (Time::ZERO, Time::ZERO);
        call(&self.start)
    }

    /// If all packets `are_alike` in size, flow and gap, the script need be told only once.
    #[inline]
    pub fn run(
        &mut self,
        rows: &mut Rows,
        staged: &mut [StagedFrame],
        are_alike: bool,
    ) -> Result<Effect> {
        // SAFETY: no Lua code is running.
        let batch = unsafe { &mut *self.batch };
        (batch.rows, batch.count) = (rows.bytes.as_mut_ptr(), staged.len() as i32);
        (batch.stride, batch.reach) = (rows.stride as i32, rows.reach as i32);
        let mut before = self.last_wanted;
        let knows = are_alike && !batch.sets_sizes && batch.packets[0].size > 0;
        for (packet, entry) in batch.packets.iter_mut().zip(if knows { &[][..] } else { &*staged })
        {
            let gap = entry.at - std::mem::replace(&mut before, entry.at);
            let gap_ns = if self.has_gaps { gap.nanos_f64() } else { 0.0 };
            *packet =
                Packet { gap_ns, size: entry.frame.size.into(), flow: entry.frame.flow.into() };
        }
        call(&self.run)?;
        // SAFETY: as above.
        let batch = unsafe { &*self.batch };
        (rows.reach, rows.are_irregular) = (batch.reach as usize, batch.writes_headers);
        if batch.sets_sizes || batch.sets_gaps {
            let mut at = self.last_scripted;
            for (packet, entry) in batch.packets.iter().zip(staged.iter_mut()) {
                at += Time::from_nanos_f64(packet.gap_ns);
                (entry.frame.size, entry.at) =
                    (packet.size as u16, if batch.sets_gaps { at } else { entry.at });
            }
        }
        self.last_wanted = before;
        self.last_scripted = staged.last().map_or(before, |entry| entry.at);
        Ok(Effect { sets_sizes: batch.sets_sizes })
    }
}

/// Both functions return nothing, or what went wrong.
fn call(function: &Function) -> Result<()> {
    let problem = function.call::<Option<mlua::String>>(());
    match problem.map(|text| text.map(|text| text.to_string_lossy())) {
        Ok(None) => Ok(()),
        Ok(Some(problem)) => Err(Error::Refused(format!("{}.", problem.trim_end_matches('.')))),
        Err(error) => fail!("LuaJIT has failed: {error}."),
    }
}
