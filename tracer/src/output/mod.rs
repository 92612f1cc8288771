//! Formats events. No other stage does.

pub mod value;
