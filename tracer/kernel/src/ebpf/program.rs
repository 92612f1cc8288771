//! Loaded programs, and the few `bpf` commands for them that aya does not offer.

use std::{
    ffi::CStr,
    fs::File,
    io::{self, Read},
    mem,
    os::fd::{AsFd, AsRawFd, BorrowedFd, FromRawFd, OwnedFd},
};

use aya::programs::links::FdLink;
use aya_obj::generated::{bpf_attach_type, bpf_attr, bpf_cmd, bpf_prog_info};

use crate::perf::PerfEvent;

pub struct Program {
    fd: OwnedFd,
    link: Option<FdLink>,
    event: Option<PerfEvent>,
    /// BPF links to perf events or raw tracepoints. Each link keeps its event open.
    event_links: Vec<OwnedFd>,
    /// A second copy of the program, which runs when the kernel skips this one to prevent
    /// recursion.
    second_copy: Option<Box<Program>>,
}

impl Program {
    pub(super) fn new(fd: OwnedFd) -> Self {
        Self {
            fd,
            link: None,
            event: None,
            event_links: Vec::new(),
            second_copy: None,
        }
    }

    pub(super) fn with_link(mut self, link: FdLink) -> Self {
        self.link = Some(link);
        self
    }

    pub(super) fn with_event(mut self, event: PerfEvent) -> Self {
        self.event = Some(event);
        self
    }

    pub(super) fn with_second_copy(mut self, second_copy: Self) -> Self {
        self.second_copy = Some(Box::new(second_copy));
        self
    }

    /// Attaches the program to a perf event, with `cookie` as its BPF cookie. Dropping the returned
    /// link detaches it.
    pub fn link(&self, event: &PerfEvent, cookie: u64) -> io::Result<OwnedFd> {
        open(bpf_cmd::BPF_LINK_CREATE, |attr| {
            attr.link_create.__bindgen_anon_1.prog_fd = self.fd.as_raw_fd() as u32;
            attr.link_create.__bindgen_anon_2.target_fd = event.as_fd().as_raw_fd() as u32;
            attr.link_create.attach_type = bpf_attach_type::BPF_PERF_EVENT as u32;
            attr.link_create.__bindgen_anon_3.perf_event.bpf_cookie = cookie;
        })
    }

    /// Attaches the program to a perf event, with `cookie` as its BPF cookie, until
    /// [`Self::detach`].
    pub(super) fn link_to(&mut self, event: &PerfEvent, cookie: u64) -> io::Result<()> {
        self.event_links.push(self.link(event, cookie)?);
        Ok(())
    }

    /// Attaches the program to a raw tracepoint, until [`Self::detach`].
    pub(super) fn link_to_raw(&mut self, tracepoint: &CStr) -> io::Result<()> {
        let link = open(bpf_cmd::BPF_RAW_TRACEPOINT_OPEN, |attr| {
            attr.raw_tracepoint.name = tracepoint.as_ptr() as u64;
            attr.raw_tracepoint.prog_fd = self.fd.as_raw_fd() as u32;
        })?;
        self.event_links.push(link);
        Ok(())
    }

    pub fn detach(&mut self) {
        (self.link, self.event) = (None, None);
        self.event_links.clear();
        self.second_copy.iter_mut().for_each(|it| it.detach());
    }

    /// An upper bound on the events that were missed because the program, and its second copy if it
    /// has one, were already running on that CPU.
    pub fn misses(&self) -> u64 {
        // SAFETY: `bpf_prog_info` has only integer fields, so all zeros is a valid value.
        let mut info: bpf_prog_info = unsafe { mem::zeroed() };
        let asked = bpf(bpf_cmd::BPF_OBJ_GET_INFO_BY_FD, |attr| {
            attr.info.bpf_fd = self.fd.as_raw_fd() as u32;
            attr.info.info_len = size_of::<bpf_prog_info>() as u32;
            attr.info.info = &raw mut info as u64;
        });
        let own = asked.map_or(0, |_| info.recursion_misses);
        self.second_copy
            .as_ref()
            .map_or(own, |it| own.min(it.misses()))
    }
}

impl AsFd for Program {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.fd.as_fd()
    }
}

/// A task iterator. Each run visits every task in our pid namespace.
pub struct Scan {
    link: OwnedFd,
}

impl Scan {
    pub(super) fn new(program: &Program) -> io::Result<Self> {
        let link = open(bpf_cmd::BPF_LINK_CREATE, |attr| {
            attr.link_create.__bindgen_anon_1.prog_fd = program.fd.as_raw_fd() as u32;
            attr.link_create.attach_type = bpf_attach_type::BPF_TRACE_ITER as u32;
        })?;
        Ok(Self { link })
    }

    pub fn run(&self) -> io::Result<()> {
        let mut pass = File::from(open(bpf_cmd::BPF_ITER_CREATE, |attr| {
            attr.iter_create.link_fd = self.link.as_raw_fd() as u32;
        })?);
        // The iterator writes no output. Reading is only what makes the kernel run it.
        loop {
            match pass.read(&mut [0; 8]) {
                Ok(0) => return Ok(()),
                Err(error) if !matches!(error.raw_os_error(), Some(libc::EAGAIN | libc::EINTR)) => {
                    return Err(error);
                }
                _ => {}
            }
        }
    }
}

fn bpf(command: bpf_cmd, fill: impl FnOnce(&mut bpf_attr)) -> io::Result<i32> {
    // SAFETY: `bpf_attr` has only integer fields, so all zeros is valid. The kernel also requires
    // unused fields to be zero.
    let mut attr: bpf_attr = unsafe { mem::zeroed() };
    fill(&mut attr);
    // SAFETY: `attr`, and any memory that the callers point to from it, outlive the call.
    let result =
        unsafe { libc::syscall(libc::SYS_bpf, command, &raw mut attr, size_of::<bpf_attr>()) };
    match result {
        -1 => Err(io::Error::last_os_error()),
        result => Ok(result as i32),
    }
}

pub(super) fn open(command: bpf_cmd, fill: impl FnOnce(&mut bpf_attr)) -> io::Result<OwnedFd> {
    // SAFETY: callers pass only commands that return a new descriptor, which nothing else owns.
    bpf(command, fill).map(|fd| unsafe { OwnedFd::from_raw_fd(fd) })
}
