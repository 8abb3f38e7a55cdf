//! Has the C compiler check that `shim.c` lays out the shared structures as Rust does.

use std::fmt::Write;

use super::shim::{PortFacts, PortSetup};
use crate::batch::{Layout, Slot, layout_of};
use crate::{Incoming, MAX_BATCH, MAX_QUEUES, Marks};

/// C source, to be appended to the shim's. A structure's fields have the same names on both sides.
pub(super) fn assertions() -> String {
    let structures = [
        ("slot", layout_of!(Slot { data, len, marks })),
        ("incoming", Incoming::LAYOUT),
        (
            "port_setup",
            layout_of!(PortSetup {
                tx_queues,
                rx_queues,
                ring_size,
                max_size,
                launch_time,
                stamps_out,
                stamps_in
            }),
        ),
        (
            "port_facts",
            layout_of!(PortFacts {
                driver,
                mac,
                max_size,
                tx_ring,
                launch_time,
                stamps_all,
                obeys_pause
            }),
        ),
    ];
    let mut source = String::new();
    let mut assert_equal = |expression: &str, value: usize| {
        let message = format!("Rust has {value} for {expression}");
        let _ = writeln!(source, "_Static_assert({expression} == {value}, \"{message}\");");
    };
    assert_equal("MAX_BATCH", MAX_BATCH);
    assert_equal("MAX_QUEUES", MAX_QUEUES);
    assert_equal("MARK_STAMP", Marks::STAMP.bits().into());
    for (name, Layout { size, offsets }) in structures {
        assert_equal(&format!("sizeof(struct {name})"), size);
        for &(field, offset) in offsets {
            assert_equal(&format!("offsetof(struct {name}, {field})"), offset);
        }
    }
    source
}
