//! Netlink messages: their headers and errors, and the choice of decoder for their bodies.
//!
//! Only the socket shows whether data is netlink, and describing the socket on every send would be
//! slow. So the plan describes it only when the data starts with a plausible message length. The
//! plan copies more than `-s` allows only if the socket is a netlink socket, and copies whole
//! messages only if the first header looks like one that can be decoded.

use linux_raw_sys::netlink::*;
use rtrace_ebpf::piece::kind;

use super::{
    attributes::{TEXT, U8_VALUE, attributes, push_place, push_run, several},
    diagnostics,
    routing::{self, BODIES, family},
    vocabulary::*,
};
use rtrace_model::OpenFile;

pub static PROTOCOLS: Choices = choices!("NETLINK_", netlink: NETLINK_ROUTE, NETLINK_UNUSED, NETLINK_USERSOCK, NETLINK_FIREWALL,
    NETLINK_SOCK_DIAG, NETLINK_NFLOG, NETLINK_XFRM, NETLINK_SELINUX, NETLINK_ISCSI, NETLINK_AUDIT, NETLINK_FIB_LOOKUP,
    NETLINK_CONNECTOR, NETLINK_NETFILTER, NETLINK_IP6_FW, NETLINK_DNRTMSG, NETLINK_KOBJECT_UEVENT, NETLINK_GENERIC,
    NETLINK_SCSITRANSPORT, NETLINK_ECRYPTFS, NETLINK_RDMA, NETLINK_CRYPTO, NETLINK_SMC);

macro_rules! types {
    ($prefix:literal, $($more:tt)*) => { choices!($prefix, netlink: NLMSG_NOOP, NLMSG_ERROR, NLMSG_DONE, NLMSG_OVERRUN, $($more)*) };
}

static ANY_TYPES: Choices = types!("NLMSG_",);
static GENERIC_TYPES: Choices = types!("GENERIC_FAMILY_", nlctrl = 16);
static DIAG_TYPES: Choices = types!(
    "SOCK_DIAG_",
    TCPDIAG_GETSOCK = 18,
    SOCK_DIAG_BY_FAMILY = 20,
    SOCK_DESTROY = 21
);

/// Declares the flags of a header. Their high byte has different meanings in a query, a change and
/// a reply.
macro_rules! header_flags {
    ($($more:tt)*) => {
        flags_in("nlmsg_flags", U16, &flags!("NLM_F_", netlink: NLM_F_REQUEST, NLM_F_MULTI, NLM_F_ACK, NLM_F_ECHO,
            NLM_F_DUMP_INTR, NLM_F_DUMP_FILTERED, $($more)*)).at(6, 6)
    };
}
static ANY_FLAGS: Field = header_flags!();
static GET_FLAGS: Field = header_flags!(NLM_F_DUMP, NLM_F_ROOT, NLM_F_MATCH, NLM_F_ATOMIC);
static NEW_FLAGS: Field = header_flags!(NLM_F_REPLACE, NLM_F_EXCL, NLM_F_CREATE, NLM_F_APPEND);
static ACK_FLAGS: Field = header_flags!(NLM_F_CAPPED, NLM_F_ACK_TLVS);
static DELETE_FLAGS: Field = header_flags!(NLM_F_NONREC, NLM_F_BULK);

pub const HEADER_SIZE: usize = 16;

/// The bytes of each message's body that are captured in addition to `-s`: enough for an error's
/// number and the header of the message that caused it.
pub const TYPED_SIZE: usize = 20;

static HEADER: [Field; 6] = place([
    uint("nlmsg_len"),
    choice_in("nlmsg_type", U16, &ANY_TYPES),
    ANY_FLAGS,
    uint("nlmsg_seq"),
    int("nlmsg_pid"),
    chars("body", 0).flattened(),
]);

/// The messages in a buffer. JSON has both these and the raw data, while text shows only the
/// messages.
pub static HEADERS: Field = array_in(
    "nlmsgs",
    &Type::Struct(&Struct::new("nlmsghdr", &HEADER)),
    Len::Result,
)
.json_only();

static ERROR: [Field; 3] = [
    int("error"),
    number("error", I32, Notation::Errno).label("error=-"),
    int("msg"),
];
static REASONS: Choices = choices!("NLMSGERR_ATTR_", general: NLMSGERR_ATTR_UNUSED = 0, NLMSGERR_ATTR_MSG = 1, NLMSGERR_ATTR_OFFS = 2,
    NLMSGERR_ATTR_COOKIE = 3, NLMSGERR_ATTR_POLICY = 4, NLMSGERR_ATTR_MISS_TYPE = 5, NLMSGERR_ATTR_MISS_NEST = 6);
static EXPLANATION: Type = attributes!(REASONS: [NLMSGERR_ATTR_MSG] => TEXT, [NLMSGERR_ATTR_COOKIE] => several(&U8_VALUE),
    [NLMSGERR_ATTR_OFFS, NLMSGERR_ATTR_MISS_TYPE, NLMSGERR_ATTR_MISS_NEST] => UINT);

static COMMANDS: Choices = choices!("CTRL_CMD_", general: CTRL_CMD_UNSPEC = 0, CTRL_CMD_NEWFAMILY = 1, CTRL_CMD_DELFAMILY = 2,
    CTRL_CMD_GETFAMILY = 3, CTRL_CMD_NEWOPS = 4, CTRL_CMD_DELOPS = 5, CTRL_CMD_GETOPS = 6, CTRL_CMD_NEWMCAST_GRP = 7,
    CTRL_CMD_DELMCAST_GRP = 8, CTRL_CMD_GETMCAST_GRP = 9, CTRL_CMD_GETPOLICY = 10);
static FAMILY_NAMES: Choices = choices!("CTRL_ATTR_", general: CTRL_ATTR_UNSPEC = 0, CTRL_ATTR_FAMILY_ID = 1, CTRL_ATTR_FAMILY_NAME = 2,
    CTRL_ATTR_VERSION = 3, CTRL_ATTR_HDRSIZE = 4, CTRL_ATTR_MAXATTR = 5, CTRL_ATTR_OPS = 6, CTRL_ATTR_MCAST_GROUPS = 7,
    CTRL_ATTR_POLICY = 8, CTRL_ATTR_OP_POLICY = 9, CTRL_ATTR_OP = 10);
/// The header of a message to generic netlink's controller, which looks up the number of a family.
static CONTROL: Field = field(
    "",
    structure!("genlmsghdr": choice_in("cmd", U8, &COMMANDS), uint8("version"), hex("reserved", U16).unless_zero()),
);
static FAMILY: Type = attributes!(FAMILY_NAMES: [CTRL_ATTR_FAMILY_ID] => Type::Number(U16, Notation::Hex), [CTRL_ATTR_FAMILY_NAME] => TEXT,
    [CTRL_ATTR_VERSION, CTRL_ATTR_HDRSIZE, CTRL_ATTR_MAXATTR, CTRL_ATTR_OP] => UINT);

static OTHER_BODY: [Field; 2] = [family("family"), int("data")];

#[derive(Clone, Copy)]
struct Message {
    protocol: u32,
    /// The captured part of the message, which includes at least its header.
    span: Span,
    /// The length in the message's header, or the rest of the buffer if that is less.
    len: usize,
}

/// Pushes what [`plan_data`](super::netlink_plan::plan_data) captured.
pub fn data(
    reader: &mut ArgumentReader,
    field: &'static Field,
    address: u64,
    len: u64,
) -> Option<()> {
    static AS_BYTES: [Field; 2] = [int("buf").json_only(), int("iov_base").json_only()];
    static AS_MESSAGES: [Field; 2] = [int("").text_only(), int("iov_base").text_only()];
    let protocol = (len >= HEADER_SIZE as u64 && reader.detail.bytes() != 0)
        .then(|| protocol(reader))
        .flatten();
    let first = protocol.and_then(|protocol| Message::at(reader, protocol, (address, len), 0));
    let Some(first) = first.filter(|first| first.len >= HEADER_SIZE) else {
        return reader.buffer(&field.name, address, len, Content::Data);
    };
    let within_vector = usize::from(field.name.key != "buf");
    let as_bytes = &AS_BYTES[within_vector].name;
    if reader
        .buffer(as_bytes, address, len, Content::Data)
        .is_none()
    {
        reader.push(as_bytes, Value::Unreadable(address));
    }
    let name = &AS_MESSAGES[within_vector].name;
    if first.len.next_multiple_of(4) as u64 >= len {
        first.push(reader, name, true);
    } else {
        push_all(
            reader,
            name,
            first.protocol,
            (address, len),
            |reader, each| each.push(reader, &Name::NONE, true),
        );
    }
    push_all(
        reader,
        &HEADERS.name,
        first.protocol,
        (address, len),
        |reader, each| {
            reader.group(&Name::NONE, Group::Struct, |reader| {
                each.push_header(reader);
                if matches!(each.protocol, NETLINK_ROUTE | NETLINK_SOCK_DIAG)
                    && each.len > HEADER_SIZE
                    && each.is_whole()
                {
                    reader.group(&HEADER[5].name, Group::Bare, |reader| {
                        each.push_body(reader, true)
                    });
                }
            });
        },
    );
    Some(())
}

fn protocol(reader: &ArgumentReader) -> Option<u32> {
    let file = reader
        .memory
        .find(kind::FILE, reader.args[0] as i32 as u64, reader.phase, 0)?;
    let (socket, _) = OpenFile::parse(reader.bytes(file))?.socket()?;
    (i32::from(socket.family) == libc::AF_NETLINK).then_some(socket.protocol.into())
}

fn push_all(
    reader: &mut ArgumentReader,
    name: &'static Name,
    protocol: u32,
    data: (u64, u64),
    each: impl Fn(&mut ArgumentReader, Message),
) {
    reader.group(name, Group::List, |reader| {
        let mut done = 0;
        for _ in 0..reader.detail.elements() {
            let Some(next) = Message::at(reader, protocol, data, done)
                .filter(|_| reader.mark() < limits::VALUES)
            else {
                break;
            };
            each(reader, next);
            if next.len < HEADER_SIZE {
                return;
            }
            done += next.len.next_multiple_of(4) as u64;
        }
        if done < data.1 {
            reader.push(&Name::NONE, Value::Cut);
        }
    });
}

impl Message {
    fn at(
        reader: &ArgumentReader,
        protocol: u32,
        (address, len): (u64, u64),
        offset: u64,
    ) -> Option<Self> {
        let room = len.checked_sub(offset)? as usize;
        let own = reader.some(address.wrapping_add(offset), room);
        let shared = reader
            .some(address, len as usize)
            .map(|all| all.skip(offset as usize));
        let span = own.into_iter().chain(shared).max_by_key(|span| span.len)?;
        Self::within(reader, protocol, span, room)
    }

    fn within(reader: &ArgumentReader, protocol: u32, span: Span, room: usize) -> Option<Self> {
        let len = (reader.number_in(span, U32) as usize).min(room);
        (span.len() >= HEADER_SIZE).then_some(Self {
            protocol,
            span: span.take(len.max(HEADER_SIZE)),
            len,
        })
    }

    fn kind(self, reader: &ArgumentReader) -> u32 {
        reader.number_in(self.span.skip(4), U16) as u32
    }

    fn flags(self, reader: &ArgumentReader) -> u32 {
        reader.number_in(self.span.skip(6), U16) as u32
    }

    /// Whether the message is incomplete because of an unreadable page, and not because of the
    /// capture limit.
    fn is_torn(self, reader: &ArgumentReader) -> bool {
        let address = (!self.is_whole())
            .then(|| reader.memory.address_of(self.span))
            .flatten();
        address.is_some_and(|address| ArgumentReader::is_torn(address, self.span, self.len))
    }

    fn is_whole(self) -> bool {
        self.span.len() >= self.len
    }

    fn push_header(self, reader: &mut ArgumentReader) {
        let kind = self.kind(reader);
        let (types, flags) = match (self.protocol, kind) {
            (_, NLMSG_ERROR) => (&ANY_TYPES, &ACK_FLAGS),
            (NETLINK_ROUTE, 16..) => (
                &routing::TYPES,
                [&NEW_FLAGS, &DELETE_FLAGS, &GET_FLAGS, &ANY_FLAGS][kind as usize % 4],
            ),
            (NETLINK_SOCK_DIAG, 16..) => (&DIAG_TYPES, &GET_FLAGS),
            (NETLINK_GENERIC, 16..) => (&GENERIC_TYPES, &GET_FLAGS),
            _ => (&ANY_TYPES, &ANY_FLAGS),
        };
        reader.members(&HEADER[..1], self.span);
        reader.push(
            &HEADER[1].name,
            Value::Number(kind.into(), Notation::Choice(types)),
        );
        reader.members(std::slice::from_ref(flags), self.span);
        reader.members(&HEADER[3..5], self.span);
    }

    /// Pushes the message. `outermost` is false for the original message that an error message
    /// quotes.
    fn push(self, reader: &mut ArgumentReader, name: &'static Name, outermost: bool) {
        let header = |reader: &mut ArgumentReader, name| {
            reader.group(name, Group::Struct, |reader| self.push_header(reader))
        };
        if self.len <= HEADER_SIZE {
            return header(reader, name);
        }
        reader.group(name, Group::List, |reader| {
            header(reader, &Name::NONE);
            self.push_body(reader, outermost);
        });
    }

    fn push_body(self, reader: &mut ArgumentReader, outermost: bool) {
        let (kind, body) = (self.kind(reader), self.span.skip(HEADER_SIZE));
        let listed = diagnostics::BODIES
            .iter()
            .find(|known| known.0 as u64 == reader.number_in(body, U8));
        match (self.protocol, kind) {
            (_, NLMSG_ERROR) if body.len() >= TYPED_SIZE && outermost => {
                self.push_error(reader, body)
            }
            (_, NLMSG_DONE) if self.len == HEADER_SIZE + 4 => reader.value_in(&ELEMENT, body),
            (NETLINK_ROUTE, 16..) if !body.is_empty() => {
                match BODIES.iter().find(|known| known.0 == kind & !3) {
                    Some((_, fixed, attributes)) => self.push_known(reader, fixed, &attributes.ty),
                    None => reader.group(&Name::NONE, Group::Struct, |reader| {
                        reader.value_in(&OTHER_BODY[0], body);
                        self.push_bytes(reader, &OTHER_BODY[1].name, 1);
                    }),
                }
            }
            (NETLINK_GENERIC, 16) if body.len() >= 4 => self.push_known(reader, &CONTROL, &FAMILY),
            (NETLINK_SOCK_DIAG, 20 | 21) => match (listed, self.flags(reader) & NLM_F_REQUEST) {
                (Some((_, [_, reply, attributes])), 0) => {
                    self.push_known(reader, reply, &attributes.ty)
                }
                (Some((_, [request, ..])), _) => self.push_known(reader, request, &INT),
                (None, _) => self.push_bytes(reader, &Name::NONE, 0),
            },
            _ => self.push_bytes(reader, &Name::NONE, 0),
        }
    }

    fn push_known(
        self,
        reader: &mut ArgumentReader,
        fixed: &'static Field,
        attributes: &'static Type,
    ) {
        let (body, size) = (self.span.skip(HEADER_SIZE), fixed.ty.size(reader.abi));
        if let (Type::Struct(structure), true) = (fixed.ty, body.len() < size) {
            return reader.group(&Name::NONE, Group::Struct, |reader| {
                reader.members(structure.fields, body.take(1));
                if self.len >= HEADER_SIZE + size && self.is_torn(reader) {
                    push_place(reader, body.skip(2));
                } else {
                    reader.push(&Name::NONE, Value::Abridged);
                }
            });
        }
        reader.value_in(fixed, body);
        reader.torn_at = body
            .start
            .checked_add(body.len)
            .filter(|_| self.is_torn(reader));
        match (body.skip(size.next_multiple_of(4)), attributes) {
            _ if !self.is_whole() && reader.torn_at.is_none() => {
                self.push_bytes(reader, &Name::NONE, size)
            }
            (run, _) if run.is_empty() => {}
            (run, Type::Shown(Type::Shown(..), custom)) => (custom.decode)(
                reader,
                &ELEMENT,
                Scope {
                    parent: body,
                    ..Scope::memory(run)
                },
            ),
            (run, _) => push_run(reader, attributes, run, body),
        }
        reader.torn_at = None;
    }

    /// Pushes any bytes of the body from `offset` onwards.
    fn push_bytes(self, reader: &mut ArgumentReader, name: &'static Name, offset: usize) {
        let left = self.len.saturating_sub(HEADER_SIZE + offset);
        let span = self
            .span
            .skip(HEADER_SIZE + offset)
            .take(reader.detail.bytes());
        if span.len() < left.min(reader.detail.bytes()) && self.is_torn(reader) {
            push_place(reader, span);
        } else if left > 0 {
            reader.push(
                name,
                Value::Bytes {
                    span,
                    content: Content::Binary,
                    cut: span.len() < left,
                },
            );
        }
    }

    fn push_error(self, reader: &mut ArgumentReader, body: Span) {
        let is_capped = self.flags(reader) & NLM_F_CAPPED != 0;
        let room = if is_capped || !self.is_whole() {
            HEADER_SIZE
        } else {
            body.len() - 4
        };
        let Some(answered) = Self::within(reader, self.protocol, body.skip(4), room) else {
            return;
        };
        let push = |reader: &mut ArgumentReader| {
            reader.group(&Name::NONE, Group::Struct, |reader| {
                match reader.number_in(body, I32) as i64 {
                    error @ ..0 => reader.push(
                        &ERROR[1].name,
                        Value::Number(error.unsigned_abs(), Notation::Errno),
                    ),
                    _ => reader.value_in(&ERROR[0], body),
                }
                answered.push(reader, &ERROR[2].name, false);
            });
        };
        let run = body.skip(4 + answered.span.len().next_multiple_of(4));
        if run.is_empty() || !self.is_whole() {
            push(reader);
            if !self.is_whole() {
                self.push_bytes(reader, &Name::NONE, TYPED_SIZE);
            }
        } else {
            reader.group(&Name::NONE, Group::List, |reader| {
                push(reader);
                push_run(reader, &EXPLANATION, run, run);
            });
        }
    }
}
