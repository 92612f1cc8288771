//! Describes an open file at the time of the syscall. Reading the kernel's structures each time
//! stays correct across dup, fork, exec, descriptor passing, attaching and lost records, where a
//! table in the loader would go stale.
//!
//! Paths are not cached, because checking that one is still valid costs as much as the walk. A
//! freed dentry's address is soon reused, with the same sequence count, and many kernels give no
//! way to find their global count of renames.

use rtrace_ebpf::plan::{IS_NETLINK, IS_SOCKET};
use rtrace_ebpf::{
    offsets::ABSENT,
    piece::{CHUNK, File, Socket, file_flag, foreign_owner, kind},
};

use super::{
    capture::{Capture, NAME_MAX},
    handles,
    memory::{Address, DONE, GO_ON, at_most, clear, opaque, repeat, store_word},
    path_walk::PathWalk,
    pids,
    task::KernelTask,
};

const AT_FDCWD: i32 = -100;
const SOCKFS_MAGIC: u32 = 0x534f_434b;
const NSFS_MAGIC: u32 = 0x6e73_6673;
const AF_UNIX: u16 = 1;
const AF_INET: u16 = 2;
const AF_INET6: u16 = 10;
const AF_NETLINK: u16 = 16;
const SOCK_STREAM: u16 = 1;
const IPPROTO_TCP: u16 = 6;
const SUN_PATH: u64 = 108;
/// The most components that a path of `PATH_MAX` bytes can have.
const DEPTH: u32 = 2048;
/// Names of up to this many 8-byte words are copied directly. The string helper is slower, as it
/// copies a byte at a time.
const SHORT_NAME_WORDS: u32 = 4;

#[repr(C)]
struct DescribedFile {
    file: File,
    names: [u8; CHUNK + NAME_MAX],
}

#[repr(C)]
struct DescribedSocket {
    file: File,
    socket: Socket,
    path: [u8; SUN_PATH as usize],
}

#[inline(always)]
fn slot<T>(capture: &mut Capture) -> &'static mut T {
    // SAFETY: `T` is a `File`, `DescribedFile` or `DescribedSocket`. A slot is 8-aligned and has
    // room for each, and all are plain integers.
    unsafe { &mut *capture.slot().bytes.as_mut_ptr().cast() }
}

/// Adds a `FILE` piece with this key if the descriptor is open, and returns its length, with
/// [`IS_SOCKET`] and [`IS_NETLINK`].
#[inline(never)]
pub fn describe_descriptor(capture: &mut Capture, task: KernelTask, key: u64) -> u32 {
    let (file, path) = if key == AT_FDCWD as u64 {
        (Address(0), task.0.follow(at!(task_fs)).plus(at!(fs_cwd)))
    } else {
        let files = match foreign_owner(key) {
            None => task.0.follow(at!(task_files)),
            Some(pid) => pids::task_named(pid).follow(at!(task_files)),
        };
        let file = open_file(files, key as i32);
        if file.is_null() {
            return 0;
        }
        (file, file.plus(at!(file_path)))
    };
    let len = describe(capture, task, file, path);
    let described: &mut DescribedFile = slot(capture);
    // SAFETY: `names` is longer than a word, and is 8-aligned because it follows the `File`.
    let name = unsafe { described.names.as_ptr().cast::<u64>().read() };
    handles::describe(&mut described.file, name, file);
    let is_socket = described.file.flags & file_flag::SOCKET != 0;
    let socket_kind = match (is_socket, slot::<DescribedSocket>(capture).socket.family) {
        (false, _) => 0,
        (true, AF_NETLINK) => IS_SOCKET | IS_NETLINK,
        (true, _) => IS_SOCKET,
    };
    capture.keep(kind::FILE, key, len, false);
    len | socket_kind
}

/// Like `describe_descriptor`, but only for a netlink socket, whose protocol is needed to decode
/// its data. This is much faster to verify.
#[inline(never)]
pub fn describe_netlink(capture: &mut Capture, task: KernelTask, fd: i32) -> u32 {
    let file = open_file(task.0.follow(at!(task_files)), fd);
    if file.is_null() {
        return 0;
    }
    let dentry = file.plus(at!(file_path)).follow(at!(path_dentry));
    let described: &mut DescribedSocket = slot(capture);
    describe_inode(&mut described.file, dentry.follow(at!(dentry_inode)));
    if described.file.magic != SOCKFS_MAGIC {
        return 0;
    }
    let socket = file.follow(at!(file_private));
    if socket
        .follow(at!(socket_sock))
        .read::<u16>(at!(sock_family))
        != AF_NETLINK
    {
        return 0;
    }
    described.file.flags = file_flag::SOCKET;
    let len = size_of::<File>() as u32 + describe_socket(described, socket);
    capture.keep(kind::FILE, i64::from(fd) as u64, len, false);
    len | IS_SOCKET | IS_NETLINK
}

/// The `struct sock` of `fd`, or null unless it is a TCP socket.
#[inline(always)]
pub fn tcp_socket(task: KernelTask, fd: i32) -> Address {
    let file = open_file(task.0.follow(at!(task_files)), fd);
    let filesystem = file.follow(at!(file_inode)).follow(at!(inode_super));
    if filesystem.read::<u32>(at!(super_magic)) != SOCKFS_MAGIC {
        return Address(0);
    }
    let sock = file.follow(at!(file_private)).follow(at!(socket_sock));
    let is_tcp = sock.read::<u16>(at!(sock_protocol)) == IPPROTO_TCP
        && sock.read::<u16>(at!(sock_kind)) == SOCK_STREAM
        && matches!(sock.read(at!(sock_family)), AF_INET | AF_INET6);
    if is_tcp { sock } else { Address(0) }
}

/// The `struct file` of `fd` in a `files_struct`, or null if `fd` is not open.
#[inline(always)]
pub fn open_file(files: Address, fd: i32) -> Address {
    let table = files.follow(at!(files_table));
    if fd as u32 >= table.read::<u32>(at!(table_len)) {
        return Address(0);
    }
    let files = table.follow(at!(table_files));
    Address(files.0 + u64::from(fd as u32) * 8).follow(0)
}

/// Adds a piece for a mapped file.
#[inline(always)]
pub fn describe_file(capture: &mut Capture, task: KernelTask, file: Address) {
    describe_file_as(kind::FILE, capture, task, file);
}

#[inline(always)]
pub fn describe_file_as(kind: u8, capture: &mut Capture, task: KernelTask, file: Address) {
    let len = describe(capture, task, file, file.plus(at!(file_path)));
    capture.keep(kind, 0, len, false);
}

#[inline(always)]
fn describe(capture: &mut Capture, task: KernelTask, file: Address, path: Address) -> u32 {
    capture.walk.mount = path.follow(at!(path_mount));
    capture.walk.dentry = path.follow(at!(path_dentry));
    capture.walk.len = 0;
    let facts: &mut File = slot(capture);
    describe_inode(facts, capture.walk.dentry.follow(at!(dentry_inode)));
    if facts.magic == SOCKFS_MAGIC {
        capture.walk.flags = file_flag::SOCKET;
        capture.walk.len = describe_socket(slot(capture), file.follow(at!(file_private)));
    } else {
        gather_names(capture, task);
    }
    slot::<File>(capture).flags = capture.walk.flags;
    size_of::<File>() as u32 + capture.walk.len
}

#[inline(always)]
fn describe_inode(facts: &mut File, inode: Address) {
    let filesystem = inode.follow(at!(inode_super));
    facts.inode = inode.read(at!(inode_number));
    facts.size = inode.read(at!(inode_size));
    facts.modified_seconds = inode.read(at!(inode_modified));
    facts.magic = filesystem.read(at!(super_magic));
    facts.device = filesystem.read(at!(super_device));
    facts.special_device = inode.read(at!(inode_special));
    facts.mode = inode.read(at!(inode_mode));
}

/// Collects the components of the path, by the rules of the kernel's `d_path`, which tracepoint
/// programs may not call.
#[inline(always)]
fn gather_names(mut capture: &mut Capture, task: KernelTask) {
    let dentry = capture.walk.dentry;
    let namer = dentry
        .follow(at!(dentry_operations))
        .follow(at!(operations_name));
    capture.walk.mount_root = capture.walk.mount.follow(at!(vfsmount_root));
    if !namer.is_null() && dentry != capture.walk.mount_root {
        capture.walk.flags = file_flag::PSEUDO;
        let label = label(slot(capture), dentry);
        add_any_name(capture, label);
        return;
    }
    capture.walk.flags = file_flag::CUT;
    if dentry.follow(at!(dentry_hashed)).is_null() && dentry.follow(at!(dentry_parent)) != dentry {
        capture.walk.flags |= file_flag::DELETED;
    }
    let root = task.0.follow(at!(task_fs)).plus(at!(fs_root));
    capture.walk.root = [root.follow(at!(path_mount)), root.follow(at!(path_dentry))];
    repeat(DEPTH, climb, &mut capture);
    let walk = &mut capture.walk;
    let root_flags = walk.flags & (file_flag::ROOT_NAMED | file_flag::ROOT_CUT);
    if root_flags == file_flag::ROOT_NAMED && walk.len == walk.len_below_root + 1 {
        (walk.top, walk.len) = (walk.root, walk.len_below_root);
        walk.flags &= !file_flag::ROOT_NAMED;
    }
}

/// The name of a file that is in no directory. A namespace is named by its type, such as `net`.
#[inline(always)]
fn label(facts: &File, dentry: Address) -> Address {
    if facts.magic == NSFS_MAGIC && at!(namespace_operations) | at!(namespace_kind) != ABSENT {
        let namespace = dentry.follow(at!(dentry_inode)).follow(at!(inode_private));
        return namespace
            .follow(at!(namespace_operations))
            .follow(at!(namespace_kind));
    }
    dentry.follow(at!(dentry_name))
}

/// Where the next name goes.
#[inline(always)]
fn end_of_names(capture: &mut Capture) -> *mut u8 {
    let names = slot::<DescribedFile>(capture).names.as_mut_ptr();
    names.wrapping_add(opaque(capture.walk.len.into()) as usize % CHUNK)
}

#[inline(always)]
fn add_any_name(capture: &mut Capture, name: Address) -> bool {
    let len = name.copy_string_to(end_of_names(capture), NAME_MAX as u32);
    if len > 0 {
        capture.walk.len += len as u32;
    }
    len > 0
}

/// Appends a dentry's name. The name is aligned, so the word that holds its NUL can be read whole.
/// The dentry's stored length is not used, since a rename does not change the name and the length
/// atomically.
#[inline(always)]
fn add_name(capture: &mut Capture, name: Address) -> bool {
    const ONES: u64 = u64::from_le_bytes([1; 8]);
    let to = end_of_names(capture).cast::<u64>();
    for index in 0..SHORT_NAME_WORDS {
        let word: u64 = name.read(index * 8);
        // The lowest set bit of `nuls` is the top bit of the first NUL byte.
        let nuls = word.wrapping_sub(ONES) & !word & ONES << 7;
        let used = nuls ^ nuls.wrapping_sub(1);
        // SAFETY: `NAME_MAX` bytes are free at `end_of_names`, and this loop writes at most 32.
        unsafe { store_word(to.add(index as usize), word & used) };
        if nuls != 0 {
            // A failed read looks like an empty name. Only the string helper can tell them apart.
            if index == 0 && word & 0xff == 0 {
                break;
            }
            capture.walk.len += index * 8 + ((used & ONES).wrapping_mul(ONES) >> 56) as u32;
            return true;
        }
    }
    add_any_name(capture, name)
}

extern "C" fn climb(_: u32, capture: &mut &mut Capture) -> u64 {
    let capture = &mut **capture;
    let PathWalk { mount, dentry, .. } = capture.walk;
    if dentry == capture.walk.root[1] && mount == capture.walk.root[0] {
        capture.walk.flags &= !file_flag::CUT;
        if capture.walk.top == [mount, dentry] {
            return DONE;
        }
        begin_names_of_root(capture);
    }
    if dentry != capture.walk.mount_root {
        capture.walk.dentry = dentry.follow(at!(dentry_parent));
        let more = capture.walk.dentry != dentry
            && (capture.walk.len as usize) < CHUNK
            && add_name(capture, dentry.follow(at!(dentry_name)));
        return if more { GO_ON } else { DONE };
    }
    let whole = Address(mount.0 - u64::from(at!(mount_vfsmount)));
    let parent = whole.follow(at!(mount_parent));
    if parent == whole {
        capture.walk.flags &= !(file_flag::CUT | file_flag::ROOT_CUT);
        return DONE;
    }
    capture.walk.dentry = whole.follow(at!(mount_point));
    capture.walk.mount = parent.plus(at!(mount_vfsmount));
    capture.walk.mount_root = capture.walk.mount.follow(at!(vfsmount_root));
    GO_ON
}

/// Continues the walk above the task's root, so that a file in a chroot also gets its path as seen
/// from outside.
#[inline(always)]
fn begin_names_of_root(capture: &mut Capture) {
    let names = &mut slot::<DescribedFile>(capture).names;
    let end = at_most(capture.walk.len.into(), names.len() as u64 - 1) as usize;
    // SAFETY: `at_most` has limited `end` to the last index of `names`.
    unsafe { *names.get_unchecked_mut(end) = 0 };
    capture.walk.len_below_root = capture.walk.len;
    capture.walk.len += 1;
    capture.walk.flags |= file_flag::ROOT_NAMED | file_flag::ROOT_CUT;
}

/// Fills in the socket's addresses, and returns how many bytes follow the `File`.
#[inline(always)]
fn describe_socket(described: &mut DescribedSocket, socket: Address) -> u32 {
    let sock = socket.follow(at!(socket_sock));
    let ends = &mut described.socket;
    // SAFETY: a `Socket` is plain integers.
    unsafe { clear(ends) };
    ends.family = sock.read(at!(sock_family));
    ends.kind = sock.read(at!(sock_kind));
    ends.protocol = sock.read(at!(sock_protocol));
    let mut path_len = 0;
    match ends.family {
        AF_INET | AF_INET6 => {
            ends.local_port = sock.read(at!(sock_local_port));
            ends.remote_port = u16::from_be(sock.read(at!(sock_remote_port)));
            let (local, remote, len) = match ends.family {
                AF_INET => (at!(sock_local4), at!(sock_remote4), 4),
                _ => (at!(sock_local6), at!(sock_remote6), 16),
            };
            sock.plus(local).copy_to(ends.local.as_mut_ptr(), len);
            sock.plus(remote).copy_to(ends.remote.as_mut_ptr(), len);
        }
        AF_NETLINK if at!(netlink_port) != ABSENT => {
            ends.netlink_port = sock.read(at!(netlink_port));
        }
        AF_UNIX if at!(unix_peer) != ABSENT => {
            let peer = sock.follow(at!(unix_peer)).follow(at!(sock_socket));
            let path = peer.follow(at!(socket_file)).plus(at!(file_path));
            let inode = path.follow(at!(path_dentry)).follow(at!(dentry_inode));
            ends.peer_inode = inode.read(at!(inode_number));
            // The address begins with the family, which is two bytes.
            let address = sock.follow(at!(unix_address));
            let len = address.read::<u32>(at!(address_len)).saturating_sub(2);
            path_len = at_most(len.into(), SUN_PATH) as u32;
            address
                .plus(at!(address_name) + 2)
                .copy_to(described.path.as_mut_ptr(), path_len);
        }
        _ => {}
    }
    size_of::<Socket>() as u32 + path_len
}
