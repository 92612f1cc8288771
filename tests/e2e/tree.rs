//! `--tree`.
