//! The protocol as a JSON Schema, with the constants that Python needs too.

use gaplab_driver::{MAX_BATCH, MAX_QUEUES};
use gaplab_ratecontrol::{MAX_FLOWS, Pattern};
use gaplab_timestamping::ethernet::{FCS_LEN, MAX_SIZE, MIN_SIZE, WIRE_OVERHEAD};
use gaplab_timestamping::probe;
use schemars::transform::{RecursiveTransform, Transform};
use schemars::{JsonSchema, Schema, schema_for};
use serde_json::{Map, Value, json};

use crate::job::FILLER_SIZES;
use crate::{Command, Event};

pub const VERSION: &str = env!("CARGO_PKG_VERSION");

/// All that Python's models and constants are generated from.
pub fn export() -> Value {
    json!({ "version": VERSION, "digest": digest(), "constants": constants(), "schema": schema() })
}

/// Changes with any type or constant, but not with a comment.
pub fn digest() -> String {
    let mut schema = schema();
    let drop_comment = |part: &mut Schema| _ = part.remove("description");
    RecursiveTransform(drop_comment).transform(&mut schema);
    let mut all = json!([schema, constants()]);
    all.sort_all_objects();
    format!("{:08x}", crc32fast::hash(all.to_string().as_bytes()))
}

fn schema() -> Schema {
    schema_for!((Command, Event))
}

fn constants() -> Value {
    json!({
        "MAX_BATCH": MAX_BATCH,
        "MAX_QUEUES": MAX_QUEUES,
        "MAX_FLOWS": MAX_FLOWS,
        "MIN_SIZE": MIN_SIZE,
        "MAX_SIZE": MAX_SIZE,
        "FCS_LEN": FCS_LEN,
        "WIRE_OVERHEAD": WIRE_OVERHEAD,
        "SHORTEST_FILLER": FILLER_SIZES.start(),
        "PROBE_AT": probe::START,
        "PROBE_LEN": probe::LEN,
        "MOVED_PROBE_LEN": probe::MOVED_LEN,
        "SAMPLE_FLOW_SHIFT": probe::SAMPLE_FLOW_SHIFT,
        "RANDOM_PATTERNS": random_patterns(),
    })
}

/// Makes an example of each pattern from the schema, and asks it.
fn random_patterns() -> Vec<Value> {
    let schema = Pattern::json_schema(&mut Default::default()).to_value();
    let mut names = Vec::new();
    for variant in schema["oneOf"].as_array().expect("it is an enum") {
        let mut example = Map::new();
        for (name, field) in variant["properties"].as_object().expect("it has a tag") {
            let any_value = if field["type"] == "array" { json!([]) } else { json!(1) };
            example.insert(name.clone(), field.get("const").cloned().unwrap_or(any_value));
        }
        let name = example["name"].clone();
        let pattern: Pattern = serde_json::from_value(example.into()).expect("it fits the schema");
        if pattern.is_random() {
            names.push(name);
        }
    }
    names
}
