//! `rtrace seccomp`: the calls that a program needs, and the profiles that allow them.
//!
//! [`Needs`] gathers calls from events. A [`SeccompProfile`] is read from either format, and can
//! judge a call. An [`AllowList`] is the sum of needs and profiles, and is written in either format.

#![forbid(unsafe_code)]

mod allow_list;
mod file;
mod needs;
mod oci;
mod profile;
mod runtime;
mod systemd;

pub use self::{
    allow_list::{AllowList, MergeChanges},
    needs::{Needs, RefusedCall},
    oci::write as to_oci,
    profile::SeccompProfile,
    runtime::RuntimeCalls,
    systemd::write as to_systemd,
};
