//! Upper limits on what is captured of one syscall, whatever lengths the program passes and
//! whatever `-s` says. Anything over a limit is shown as truncated. The eBPF programs also limit
//! each plan as a whole, with `STEP_BUDGET` and `BYTE_BUDGET`.

use rtrace_ebpf::piece::CHUNK;
pub use rtrace_ebpf::plan::PAGE;

/// The default for `-s`.
pub const DEFAULT_STRING: usize = 32;
/// Maximum bytes of one buffer, or of one string that `-s` applies to.
pub const BUFFER: usize = 1 << 20;
/// Maximum bytes of a path or a name, to which `-s` does not apply. The longest path just fits.
pub const PATH: usize = CHUNK - 1;
/// Maximum elements of one array. The kernel accepts no more iovecs or messages in one call.
pub const ELEMENTS: usize = 1024;
/// Maximum arguments or environment variables of an exec, or descriptors of a `poll` or `select`.
pub const COUNTED: usize = 4096;
/// Maximum bytes of a buffer of directory entries, control messages or netlink messages.
pub const RECORDS: usize = 64 << 10;
/// Maximum decoded values of one call. Limiting the captured bytes is not enough, because many
/// pointers may lead to the same captured data.
pub const VALUES: usize = 1 << 16;
/// The largest descriptor set that is filtered in the kernel. Larger sets are filtered in user
/// space.
pub const TESTED_DESCRIPTORS: usize = 6;
/// Maximum bytes of an extensible structure, such as `clone_args`. The kernel accepts at most a
/// page.
pub const GROWN: usize = CHUNK;
