//! The stages that filter events or add them up. They produce numbers, and format nothing.

#![forbid(unsafe_code)]

mod accounts;
pub mod activity;
pub mod annotate;
pub mod call_graph;
pub mod call_totals;
pub mod command_lines;
pub mod counts;
pub mod diff;
pub mod entries;
pub mod evidence;
pub mod filter;
pub mod first_profile;
pub mod flight;
pub mod heap;
pub mod identity;
pub mod paths;
pub mod profile;
pub mod profiler;
pub mod rate_limit;
pub mod requests;
mod runner;
pub mod selection;
pub mod sketch;
mod sockets;
pub mod touched;
pub mod why;

pub use sockets::{DescriptorUse, FdOperation, IoForm, PollTarget, PollTargets, descriptor_uses};
