//! Watching files with inotify and fanotify.

use super::{open::OPEN, vocabulary::*};

static INOTIFY: Flags = flags!("IN_", general: IN_NONBLOCK, IN_CLOEXEC);
static WATCHED: Flags = flags!("IN_", general: IN_ACCESS, IN_MODIFY, IN_ATTRIB, IN_CLOSE_WRITE, IN_CLOSE_NOWRITE, IN_OPEN, IN_MOVED_FROM,
    IN_MOVED_TO, IN_CREATE, IN_DELETE, IN_DELETE_SELF, IN_MOVE_SELF, IN_UNMOUNT, IN_Q_OVERFLOW, IN_IGNORED, IN_ONLYDIR,
    IN_DONT_FOLLOW, IN_EXCL_UNLINK, IN_MASK_CREATE, IN_MASK_ADD, IN_ISDIR, IN_ONESHOT);
static FANOTIFY: Flags = flags!("FAN_", libc: FAN_CLASS_NOTIF & 0xc, FAN_CLASS_CONTENT & 0xc, FAN_CLASS_PRE_CONTENT & 0xc, FAN_CLOEXEC,
    FAN_NONBLOCK, FAN_UNLIMITED_QUEUE, FAN_UNLIMITED_MARKS, FAN_ENABLE_AUDIT, FAN_REPORT_PIDFD, FAN_REPORT_TID, FAN_REPORT_FID,
    FAN_REPORT_DIR_FID, FAN_REPORT_NAME, FAN_REPORT_TARGET_FID, FAN_REPORT_FD_ERROR = 0x2000, FAN_REPORT_MNT = 0x4000);
static MARK: Flags = flags!("FAN_MARK_", libc: FAN_MARK_ADD, FAN_MARK_REMOVE, FAN_MARK_FLUSH, FAN_MARK_DONT_FOLLOW, FAN_MARK_ONLYDIR,
    FAN_MARK_MNTNS = 0x110, FAN_MARK_MOUNT, FAN_MARK_FILESYSTEM, FAN_MARK_IGNORED_MASK, FAN_MARK_IGNORED_SURV_MODIFY, FAN_MARK_IGNORE, FAN_MARK_EVICTABLE);
static MARKED: Flags = flags!("FAN_", libc: FAN_ACCESS, FAN_MODIFY, FAN_ATTRIB, FAN_CLOSE_WRITE, FAN_CLOSE_NOWRITE, FAN_OPEN, FAN_MOVED_FROM,
    FAN_MOVED_TO, FAN_CREATE, FAN_DELETE, FAN_DELETE_SELF, FAN_MOVE_SELF, FAN_OPEN_EXEC, FAN_Q_OVERFLOW, FAN_FS_ERROR, FAN_OPEN_PERM,
    FAN_ACCESS_PERM, FAN_OPEN_EXEC_PERM, FAN_DIR_MODIFY = 0x8_0000, FAN_PRE_ACCESS = 0x10_0000, FAN_MNT_ATTACH = 0x100_0000, FAN_MNT_DETACH = 0x200_0000, FAN_EVENT_ON_CHILD, FAN_RENAME, FAN_ONDIR);

static NO_DIRECTORY: Choices = choices!(Unknown::Decimal, libc: FAN_NOFD);

#[rustfmt::skip]
pub static CALLS: &[SyscallRow] = &[
    call("inotify_init", DESC, &[]).opens(),
    call("inotify_init1", DESC, &[flags("flags", &INOTIFY)]).opens(),
    call("inotify_add_watch", FILE | DESC, &[fd("fd"), path("path"), flags("mask", &WATCHED)]),
    call("inotify_rm_watch", DESC, &[fd("fd"), int("wd")]),
    call("fanotify_init", DESC, &[flags("flags", &FANOTIFY), field("event_f_flags", OPEN)]).opens(),
    call("fanotify_mark", FILE | DESC, &[fd("fd"), flags("flags", &MARK), flags_in("mask", U64, &MARKED), dirfd("dirfd").when(|call, at| call.number(at, I32) != u64::MAX),
        number("dirfd", I32, Notation::Special(&NO_DIRECTORY)).at(3, 4).when(|call, at| call.number(at, I32) == u64::MAX), path("path")]),
];
