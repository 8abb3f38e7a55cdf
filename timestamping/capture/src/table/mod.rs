//! Tables of numbers, as people, programs and spreadsheets save them.
//!
//! `series` streams one quantity for the analysis, and `columns` gives a small table whole. They
//! choose their columns differently, and share all else. No CSV library is used, since the work
//! lies in telling separators from decimal marks and titles from rows, which none of them does.

mod columns;
mod layout;
mod names;
mod number;
mod series;
mod sniff;
mod text;
mod units;

pub use columns::{Column, read_columns};
pub(crate) use series::Table;
pub use series::Values;
pub(crate) use text::{Lines, is_text};
pub use units::Unit;
