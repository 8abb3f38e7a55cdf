//! Whether a result is measured, emulated or simulated.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// Where packets and their times come from. Later variants are further from reality.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema,
)]
#[serde(rename_all = "lowercase")]
pub enum Source {
    #[default]
    Measured,
    Emulated,
    Simulated,
}

impl Source {
    pub const ALL: [Source; 3] = [Source::Measured, Source::Emulated, Source::Simulated];
}
