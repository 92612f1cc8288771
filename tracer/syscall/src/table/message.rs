//! The `msghdr` structure, and the arrays of it that `sendmmsg` and `recvmmsg` take.

use linux_raw_sys::net::*;
use rtrace_ebpf::plan::{op, register, step_flag};

use super::{
    control::{CONTROL, push_control},
    netlink, netlink_plan,
    sockaddr::SOCKADDR,
    transfer::{IOV_BASE, plan_vector, vector},
    vocabulary::*,
};

pub static MESSAGE_FLAGS: Flags = flags!("MSG_", net: MSG_OOB, MSG_PEEK, MSG_DONTROUTE, MSG_CTRUNC, MSG_PROBE, MSG_TRUNC, MSG_DONTWAIT,
    MSG_EOR, MSG_WAITALL, MSG_FIN, MSG_SYN, MSG_CONFIRM, MSG_RST, MSG_ERRQUEUE, MSG_NOSIGNAL, MSG_MORE, MSG_WAITFORONE = 0x1_0000,
    MSG_SENDPAGE_NOTLAST = 0x2_0000, MSG_BATCH = 0x4_0000, MSG_NO_SHARED_FRAGS = 0x8_0000, MSG_SOCK_DEVMEM = 0x200_0000, MSG_ZEROCOPY = 0x400_0000, MSG_FASTOPEN = 0x2000_0000, MSG_CMSG_CLOEXEC,
    MSG_CMSG_COMPAT = 0x8000_0000_u32);
static BUFFER: Type = structure!("": IOV_BASE, size("iov_len"), netlink::HEADERS);

/// The members of a `msghdr` take a word each.
static MEMBERS: [Field; 7] = place([
    pointer(
        "msg_name",
        Flow::Along,
        Pointee::Sized(&SOCKADDR, Len::Member("msg_namelen")),
    ),
    int("msg_namelen"),
    array_in("msg_iov", &BUFFER, Len::Result),
    size("msg_iovlen"),
    array_in("msg_control", &CONTROL, Len::Result),
    size("msg_controllen"),
    flags("msg_flags", &MESSAGE_FLAGS),
]);
static HEADER: Type = Type::Struct(&Struct::new("", &MEMBERS));
static ROOM: Field = int("msg_namelen").text_only();
static NAME_LEN: Field = int("msg_namelen").outcome();
static ENTRY: [Field; 2] = [field("msg_hdr", HEADER), uint("msg_len")];

/// Captures what the `msghdr` at `header` points to. Its buffers hold `filled` bytes in total.
fn plan_contents(compiler: &mut Compiler, header: Register, filled: Register) {
    let word = compiler.abi.word();
    compiler.value(
        &MEMBERS[0].ty,
        PlanPosition::Memory {
            base: header,
            parent: 0,
            offset: 0,
            siblings: &MEMBERS,
        },
    );
    compiler.scoped(|compiler| {
        let (vector, count) = (
            compiler.load(header, 2 * word, word),
            compiler.load(header, 3 * word, word),
        );
        plan_vector(compiler, (vector, count), filled, netlink_plan::plan_data);
    });
    let len = compiler.load(header, 5 * word, word);
    compiler.unless(op::JUMP_IF_EQUAL, len, 0, |compiler| {
        let control = compiler.load(header, 4 * word, word);
        compiler.copy(control, len, limits::RECORDS);
        compiler.apply(op::MIN, len, limits::RECORDS as u64);
        compiler.records(
            control,
            len,
            (word, word + 8),
            usize::MAX,
            |compiler, message, len| {
                let kind = compiler.load(message, word, 8);
                let rights = u64::from(SOL_SOCKET) | u64::from(SCM_RIGHTS) << 32;
                compiler.unless(op::JUMP_UNLESS_EQUAL, kind, rights, |compiler| {
                    let header = word as u64 + 8;
                    let (first, len) = (
                        compiler.sum(message, header),
                        compiler.sum(len, header.wrapping_neg()),
                    );
                    compiler.walk(first, len, 4, |compiler, each| {
                        compiler.value(&FD, PlanPosition::at(each))
                    });
                });
            },
        );
    });
}

/// Pushes a `msghdr`. If the kernel filled it in, `room` is the header as it was at the entry,
/// which gives the size of the buffer for the address.
fn push_header(
    reader: &mut ArgumentReader,
    name: &'static Name,
    header: Span,
    room: Option<Span>,
    filled: u64,
) {
    let [address, len, iov, count, control, control_len] = std::array::from_fn(|index| {
        reader.number_in(header.skip(index * reader.abi.word()), ULong)
    });
    let len_at = header.skip(reader.abi.word());
    let room = room
        .map(|before| before.skip(reader.abi.word()))
        .filter(|&room| reader.number_in(room, U32) != len & 0xffff_ffff);
    reader.group(name, Group::Struct, |reader| {
        let len =
            (len as u32).min(room.map_or(u32::MAX, |room| reader.number_in(room, U32) as u32));
        let target = Pointee::Sized(&SOCKADDR, Len::Fixed(len));
        reader.pointer(&MEMBERS[0], Flow::Along, target, Scope::memory(header));
        if let Some(room) = room.filter(|_| address != 0 || len != 0) {
            reader.value_in(&ROOM, room);
            reader.value_in(&NAME_LEN, len_at);
        } else {
            reader.value_in(&MEMBERS[1], len_at);
        }
        reader.follow(&MEMBERS[2].name, Flow::Along, iov, |reader| {
            vector(
                reader,
                &MEMBERS[2].name,
                (iov, count),
                filled,
                netlink::data,
            )
        });
        reader.members(&MEMBERS[3..4], header);
        if control_len != 0 {
            reader.follow(&MEMBERS[4].name, Flow::Along, control, |reader| {
                push_control(reader, &MEMBERS[4].name, control, control_len)
            });
        }
        reader.members(&MEMBERS[5..], header);
    });
}

pub static MESSAGE_IN: Custom = Custom {
    width: Some(ULong),
    plan: |compiler, _| {
        compiler.during(Flow::In, |compiler| {
            compiler.copy_fixed(1, HEADER.size(compiler.abi));
            plan_contents(compiler, 1, register::ALL);
        });
    },
    decode: |reader, field, _| {
        reader.follow(&field.name, Flow::In, reader.args[1], |reader| {
            push_header(
                reader,
                &field.name,
                reader.whole(reader.args[1], HEADER.size(reader.abi))?,
                None,
                u64::MAX,
            );
            Some(())
        });
    },
    yields: &[&field("", HEADER)],
};

pub static MESSAGE_OUT: Custom = Custom {
    width: Some(ULong),
    plan: |compiler, _| {
        compiler.during(Flow::InOut, |compiler| {
            compiler.copy_fixed(1, HEADER.size(compiler.abi))
        });
        compiler.during(Flow::Out, |compiler| {
            plan_contents(compiler, 1, register::RESULT)
        });
    },
    decode: |reader, field, _| {
        let (address, size) = (reader.args[1], HEADER.size(reader.abi));
        let before = reader.whole(address, size);
        if let (Some(before), Some(_), None) = (before, reader.result, reader.success()) {
            return reader.group(&field.name, Group::Struct, |reader| {
                reader.members(&MEMBERS[1..2], before)
            });
        }
        reader.follow(&field.name, Flow::Out, address, |reader| {
            push_header(
                reader,
                &field.name,
                reader.whole(address, size)?,
                before,
                reader.success()?,
            );
            Some(())
        });
    },
    yields: &[&field("", HEADER)],
};

static ENTRIES: Field = array_in("", &Type::Struct(&Struct::new("", &ENTRY)), Len::Result);

pub static MESSAGES_IN: Custom = Custom {
    width: Some(ULong),
    plan: |compiler, _| {
        let (count, bounds) = (
            compiler.low_half(2),
            (8 * compiler.abi.word(), compiler.vector_limit()),
        );
        compiler.during(Flow::In, |compiler| {
            compiler.array(1, count, bounds, |compiler, entry| {
                plan_contents(compiler, entry, register::ALL)
            });
        });
        compiler.during(Flow::Out, |compiler| {
            compiler.array(1, register::RESULT, bounds, |_, _| {})
        });
    },
    decode: |reader, field, _| {
        push_entries(reader, field, Flow::In, (reader.args[2] as u32).into())
    },
    yields: &[&ENTRIES],
};

pub static MESSAGES_OUT: Custom = Custom {
    width: Some(ULong),
    plan: |compiler, _| {
        let (count, word) = (compiler.low_half(2), compiler.abi.word());
        let bounds = (8 * word, compiler.vector_limit());
        compiler.during(Flow::In, |compiler| {
            compiler.flagged(step_flag::NOT_LATE, |compiler| {
                compiler.array(1, count, bounds, |_, _| {})
            });
        });
        compiler.during(Flow::Out, |compiler| {
            compiler.array(1, register::RESULT, bounds, |compiler, entry| {
                let filled = compiler.load(entry, 7 * word, 4);
                plan_contents(compiler, entry, filled);
            });
        });
    },
    decode: |reader, field, _| {
        push_entries(reader, field, Flow::Out, reader.success().unwrap_or(0))
    },
    yields: &[&ENTRIES],
};

fn push_entries(reader: &mut ArgumentReader, field: &'static Field, flow: Flow, count: u64) {
    let (address, word) = (reader.args[1], reader.abi.word());
    let len = 8 * word * count.min(reader.detail.elements() as u64) as usize;
    let [before, after] =
        [CallPhase::Entry, CallPhase::Exit].map(|phase| reader.at(phase, address, len));
    reader.follow(&field.name, flow, address, |reader| {
        let entries = reader.array(address, len / (8 * word), 8 * word)?;
        reader.list(
            &field.name,
            count,
            entries.len() / (8 * word),
            |reader, index| {
                let entry = |all: Option<Span>| {
                    all.map(|all| all.skip(index * 8 * word))
                        .filter(|entry| entry.len() >= 8 * word)
                };
                let moved = entry(after).map(|entry| entry.skip(7 * word));
                let (room, filled) = match flow {
                    Flow::Out => (
                        entry(before),
                        moved.map_or(0, |moved| reader.number_in(moved, U32)),
                    ),
                    _ => (None, u64::MAX),
                };
                reader.group(&Name::NONE, Group::Struct, |reader| {
                    push_header(
                        reader,
                        &ENTRY[0].name,
                        entries.skip(index * 8 * word),
                        room,
                        filled,
                    );
                    moved
                        .into_iter()
                        .for_each(|moved| reader.value_in(&ENTRY[1], moved));
                });
            },
        );
        reader.note_fault(address, entries, 8 * word, len / (8 * word));
        Some(())
    });
}
