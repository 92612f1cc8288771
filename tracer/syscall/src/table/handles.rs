//! The ioctls of file descriptors that refer to kernel objects, such as a namespace, a perf event,
//! a seccomp listener or a clock.

use super::{ioctl_names::*, open::STATUS, siginfo::AUDIT_ARCHES, vocabulary::*};

static NAMESPACES: Choices = choices!("CLONE_NEW", general: CLONE_NEWTIME, CLONE_NEWNS, CLONE_NEWCGROUP, CLONE_NEWUTS, CLONE_NEWIPC,
    CLONE_NEWUSER, CLONE_NEWPID, CLONE_NEWNET);
static MOUNTS: Type =
    structure!("mnt_ns_info": uint("size"), uint("nr_mounts"), hex64("mnt_ns_id"));
static ENTROPY: Type = structure!("": int("entropy_count"), int("buf_size"), trailing("buf", Pointee::Bytes(Len::Member("buf_size"), Content::Data)));
static GROUP: Flags = flags!("PERF_IOC_FLAG_", general: PERF_IOC_FLAG_GROUP = 1);
static DATE: Type = structure!("rtc_time": int("tm_sec"), int("tm_min"), int("tm_hour"), int("tm_mday"), int("tm_mon"), int("tm_year"),
    int("tm_wday").verbose(), int("tm_yday").verbose(), int("tm_isdst").verbose());

static NOTICE: Type = structure!("seccomp_notif": hex64("id"), int("pid"), hex32("flags"), field("data", structure!("seccomp_data":
    uint("nr"), choice_in("arch", U32, &AUDIT_ARCHES), hex64("instruction_pointer"), field("args", Type::Inline(&HEX64, 6)))));
static VERDICT: Type = structure!("seccomp_notif_resp": hex64("id"), int64("val"), int("error"),
    flags("flags", &flags!("SECCOMP_USER_NOTIF_FLAG_", general: SECCOMP_USER_NOTIF_FLAG_CONTINUE = 1)));
static GIFT: Type = structure!("seccomp_notif_addfd": hex64("id"), flags("flags", &flags!("SECCOMP_ADDFD_FLAG_", general:
    SECCOMP_ADDFD_FLAG_SETFD = 1, SECCOMP_ADDFD_FLAG_SEND = 2)), fd("srcfd"), int("newfd"), field("newfd_flags", STATUS));

static FEATURES: Flags = flags!("UFFD_FEATURE_", general: UFFD_FEATURE_PAGEFAULT_FLAG_WP = 1, UFFD_FEATURE_EVENT_FORK = 2,
    UFFD_FEATURE_EVENT_REMAP = 4, UFFD_FEATURE_EVENT_REMOVE = 8, UFFD_FEATURE_MISSING_HUGETLBFS = 0x10,
    UFFD_FEATURE_MISSING_SHMEM = 0x20, UFFD_FEATURE_EVENT_UNMAP = 0x40, UFFD_FEATURE_SIGBUS = 0x80, UFFD_FEATURE_THREAD_ID = 0x100,
    UFFD_FEATURE_MINOR_HUGETLBFS = 0x200, UFFD_FEATURE_MINOR_SHMEM = 0x400, UFFD_FEATURE_EXACT_ADDRESS = 0x800,
    UFFD_FEATURE_WP_HUGETLBFS_SHMEM = 0x1000, UFFD_FEATURE_WP_UNPOPULATED = 0x2000, UFFD_FEATURE_POISON = 0x4000,
    UFFD_FEATURE_WP_ASYNC = 0x8000, UFFD_FEATURE_MOVE = 0x1_0000, UFFD_FEATURE_RWP = 0x2_0000, UFFD_FEATURE_RWP_ASYNC = 0x4_0000);
static FAULT_REQUESTS: Flags = flags!(Rest::Positions("_UFFDIO_"), general: _UFFDIO_REGISTER = 0, _UFFDIO_UNREGISTER = 1,
    _UFFDIO_WAKE = 2, _UFFDIO_COPY = 3, _UFFDIO_ZEROPAGE = 4, _UFFDIO_MOVE = 5, _UFFDIO_WRITEPROTECT = 6, _UFFDIO_CONTINUE = 7,
    _UFFDIO_POISON = 8, _UFFDIO_RWPROTECT = 9, _UFFDIO_SET_MODE = 10, _UFFDIO_API = 63);
static HANDSHAKE: Type = structure!("uffdio_api": hex64("api"), changed("features", &Type::Number(U64, Notation::Flags(&FEATURES))),
    filled(flags_in("ioctls", U64, &FAULT_REQUESTS)));
static RANGE: Type = uniform!("uffdio_range", hex64: start len);
static REGISTRATION: Type = structure!("uffdio_register": field("range", RANGE), flags_in("mode", U64, &flags!("UFFDIO_REGISTER_MODE_",
    general: UFFDIO_REGISTER_MODE_MISSING = 1, UFFDIO_REGISTER_MODE_WP = 2, UFFDIO_REGISTER_MODE_MINOR = 4, UFFDIO_REGISTER_MODE_RWP = 8)),
    filled(flags_in("ioctls", U64, &FAULT_REQUESTS)));
static COPY: Type = structure!("uffdio_copy": hex64("dst"), hex64("src"), hex64("len"), flags_in("mode", U64, &flags!("UFFDIO_COPY_MODE_",
    general: UFFDIO_COPY_MODE_DONTWAKE = 1, UFFDIO_COPY_MODE_WP = 2)), progress(hex64("copy")));
static ZEROS: Type = structure!("uffdio_zeropage": field("range", RANGE), flags_in("mode", U64, &flags!("UFFDIO_ZEROPAGE_MODE_",
    general: UFFDIO_ZEROPAGE_MODE_DONTWAKE = 1)), progress(hex64("zeropage")));
static PROTECTION: Type = structure!("uffdio_writeprotect": field("range", RANGE), flags_in("mode", U64, &flags!("UFFDIO_WRITEPROTECT_MODE_",
    general: UFFDIO_WRITEPROTECT_MODE_WP = 1, UFFDIO_WRITEPROTECT_MODE_DONTWAKE = 2)));

static RESUMPTION: Type = structure!("uffdio_continue": field("range", RANGE), flags_in("mode", U64, &flags!("UFFDIO_CONTINUE_MODE_",
    general: UFFDIO_CONTINUE_MODE_DONTWAKE = 1, UFFDIO_CONTINUE_MODE_WP = 2)), progress(int64("mapped")));
static POISON: Type = structure!("uffdio_poison": field("range", RANGE), flags_in("mode", U64, &flags!("UFFDIO_POISON_MODE_",
    general: UFFDIO_POISON_MODE_DONTWAKE = 1)), progress(int64("updated")));
static ALARM: Type =
    structure!("rtc_wkalrm": uint8("enabled"), uint8("pending"), field("time", DATE));

pub static HANDLE: Field = ioctls!(
    [NS_GET_USERNS, NS_GET_PARENT] => [] -> Returns::Descriptor,
    [NS_GET_NSTYPE] => [] -> Returns::Choice(&NAMESPACES),
    [NS_GET_OWNER_UID, RNDGETENTCNT] => [output("arg", &INT)],
    [NS_GET_MNTNS_ID] => [number_out(&Type::Number(U64, Notation::Offset))],
    [NS_MNT_GET_INFO] => [rare_out(&MOUNTS)],
    [NS_MNT_GET_NEXT, NS_MNT_GET_PREV] => [rare_out(&MOUNTS)] -> Returns::Descriptor,
    [PIDFD_GET_CGROUP_NAMESPACE, PIDFD_GET_IPC_NAMESPACE, PIDFD_GET_MNT_NAMESPACE, PIDFD_GET_NET_NAMESPACE, PIDFD_GET_PID_NAMESPACE,
        PIDFD_GET_PID_FOR_CHILDREN_NAMESPACE, PIDFD_GET_TIME_NAMESPACE, PIDFD_GET_TIME_FOR_CHILDREN_NAMESPACE, PIDFD_GET_USER_NAMESPACE,
        PIDFD_GET_UTS_NAMESPACE, USERFAULTFD_IOC_NEW] => [hex("argp", ULong)] -> Returns::Descriptor,
    [NS_GET_PID_FROM_PIDNS, NS_GET_TGID_FROM_PIDNS, NS_GET_PID_IN_PIDNS, NS_GET_TGID_IN_PIDNS, INOTIFY_IOC_SETNEXTWD,
        PERF_EVENT_IOC_REFRESH, PERF_EVENT_IOC_PAUSE_OUTPUT] => (plain(INT)),
    [RNDADDTOENTCNT] => [number_in(&INT)],
    [RNDADDENTROPY] => [rare_in(&ENTROPY)],
    [RNDZAPENTCNT, RNDCLEARPOOL, RNDRESEEDCRNG, RTC_AIE_ON, RTC_AIE_OFF, RTC_UIE_ON, RTC_UIE_OFF, RTC_PIE_ON, RTC_PIE_OFF, RTC_WIE_ON,
        RTC_WIE_OFF, RTC_VL_CLR] =>
        [hex("argp", ULong).json_only()],
    [RTC_RD_TIME, RTC_ALM_READ] => [rare_out(&DATE)],
    [RTC_SET_TIME, RTC_ALM_SET] => [rare_in(&DATE)],
    [PERF_EVENT_IOC_ENABLE, PERF_EVENT_IOC_DISABLE, PERF_EVENT_IOC_RESET] => (plain(flags("", &GROUP).ty)),
    [PERF_EVENT_IOC_SET_OUTPUT] => (plain(FD)),
    [PERF_EVENT_IOC_SET_BPF] => [fd("newfd")],
    [PERF_EVENT_IOC_PERIOD] => [number_in(&UINT64)],
    [PERF_EVENT_IOC_ID] => [output("arg", &UINT64)],
    [PERF_EVENT_IOC_SET_FILTER] => [string("buf").or(&ARGP)],
    [SECCOMP_IOCTL_NOTIF_RECV] => [rare_out(&NOTICE)],
    [SECCOMP_IOCTL_NOTIF_SEND] => [rare_in(&VERDICT)],
    [SECCOMP_IOCTL_NOTIF_ADDFD] => [rare_in(&GIFT)],
    [SECCOMP_IOCTL_NOTIF_ID_VALID] => [number_in(&Type::Number(U64, Notation::Offset))],
    [UFFDIO_API] => [rare_latest(&HANDSHAKE)],
    [UFFDIO_REGISTER] => [rare_latest(&REGISTRATION)],
    [UFFDIO_UNREGISTER, UFFDIO_WAKE] => [rare_in(&RANGE)],
    [RTC_WKALM_RD] => [rare_out(&ALARM)],
    [RTC_WKALM_SET] => [rare_in(&ALARM)],
    [RTC_IRQP_READ, RTC_EPOCH_READ] => [number_out(&ULONG)],
    [RTC_IRQP_SET, RTC_EPOCH_SET] => (plain(ULONG)),
    [UFFDIO_CONTINUE] => [rare(Flow::Returned, Pointee::One(&RESUMPTION))],
    [UFFDIO_POISON] => [rare(Flow::Returned, Pointee::One(&POISON))],
    [UFFDIO_COPY] => [rare(Flow::Returned, Pointee::One(&COPY))],
    [UFFDIO_ZEROPAGE] => [rare(Flow::Returned, Pointee::One(&ZEROS))],
    [UFFDIO_WRITEPROTECT] => [rare_in(&PROTECTION)],
);
