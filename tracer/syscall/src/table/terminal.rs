//! The ioctls of terminals, and the generic file ioctls whose numbers are in the same family.

use super::{interfaces::IFREQ, ioctl_names::*, vocabulary::*};

static INPUT: Flags = flags!(Rest::Silent, general: IGNBRK, BRKINT, IGNPAR, PARMRK, INPCK, ISTRIP, INLCR, IGNCR, ICRNL, IUCLC, IXON,
    IXANY, IXOFF, IMAXBEL, IUTF8);
static OUTPUT: Flags = flags!(Rest::Silent, general: NL0 & NLDLY, NL1 & NLDLY, CR0 & CRDLY, CR1 & CRDLY, CR2 & CRDLY, CR3 & CRDLY,
    TAB0 & TABDLY, TAB1 & TABDLY, TAB2 & TABDLY, XTABS & TABDLY, BS0 & BSDLY, BS1 & BSDLY, VT0 & VTDLY, VT1 & VTDLY, FF0 & FFDLY,
    FF1 & FFDLY, OPOST, OLCUC, ONLCR, OCRNL, ONOCR, ONLRET, OFILL, OFDEL);

/// Declares the baud rates in `c_cflag`: the output's, and the input's if it is set separately.
macro_rules! speeds {
    ($($speed:ident)*) => {{
        use linux_raw_sys::general::*;
        &[
            Constant { name: "B0", value: 0, mask: CBAUD as u64 },
            $(Constant { name: stringify!($speed), value: $speed as u64, mask: CBAUD as u64 },)*
            $(Constant { name: concat!(stringify!($speed), "<<IBSHIFT"), value: ($speed as u64) << IBSHIFT, mask: CIBAUD as u64 },)*
        ]
    }};
}

static CONTROL: Flags = Flags {
    rest: Rest::Silent,
    constants: &joined::<75>(
        speeds!(B50 B75 B110 B134 B150 B200 B300 B600 B1200 B1800 B2400 B4800 B9600 B19200 B38400 BOTHER B57600
        B115200 B230400 B460800 B500000 B576000 B921600 B1000000 B1152000 B1500000 B2000000 B2500000 B3000000 B3500000 B4000000),
        constants!(general: CS5 & CSIZE, CS6 & CSIZE, CS7 & CSIZE, CS8 & CSIZE, CSTOPB, CREAD, PARENB, PARODD, HUPCL, CLOCAL, CMSPAR, CRTSCTS),
    ),
};

static LOCAL: Flags = flags!(Rest::Silent, general: ISIG, ICANON, XCASE, ECHO, ECHOE, ECHOK, ECHONL, NOFLSH, IEXTEN, ECHOCTL, ECHOPRT,
    ECHOKE, FLUSHO, PENDIN, TOSTOP, EXTPROC);
static DISCIPLINES: Choices = choices!("N_", general: N_TTY = 0, N_SLIP = 1, N_MOUSE = 2, N_PPP = 3, N_HDLC = 13, N_HCI = 15, N_NULL = 27);
static MODEM: Flags = flags!("TIOCM_", general: TIOCM_LE, TIOCM_DTR, TIOCM_RTS, TIOCM_ST, TIOCM_SR, TIOCM_CTS, TIOCM_CAR, TIOCM_RNG,
    TIOCM_DSR, TIOCM_OUT1, TIOCM_OUT2, TIOCM_LOOP);
static QUEUES: Choices = choices!("TC", general: TCIFLUSH, TCOFLUSH, TCIOFLUSH);
static FLOW: Choices = choices!("TC", general: TCOOFF, TCOON, TCIOFF, TCION);

macro_rules! characters {
    ($($index:tt)*) => { [$(number("", U8, Notation::Offset).label(concat!("[", stringify!($index), "]="))),*] };
}
static CHARACTERS: [Field; 19] = place(characters!(
    VINTR VQUIT VERASE VKILL VEOF VTIME VMIN VSWTC VSTART VSTOP VSUSP VEOL VREPRINT VDISCARD VWERASE VLNEXT VEOL2 17 18
));
static C_CC: Type = Type::Inline(&Type::Number(U8, Notation::Offset), 19);
static NAMED_CHARACTERS: Custom = Custom {
    width: None,
    plan: no_plan,
    decode: |reader, field, scope| {
        reader.group(&field.name, Group::List, |reader| {
            reader.members(&CHARACTERS, scope.span().take(field.ty.size(reader.abi)))
        })
    },
    yields: &[],
};

macro_rules! termios {
    ($tag:literal: $($more:expr),*) => {
        structure!($tag: flags("c_iflag", &INPUT), flags("c_oflag", &OUTPUT), flags("c_cflag", &CONTROL), flags("c_lflag", &LOCAL),
            choice_in("c_line", U8, &DISCIPLINES).verbose(), field("c_cc", Type::Shown(&C_CC, &NAMED_CHARACTERS)).verbose(), $($more),*)
    };
}
static TERMIOS: Type = termios!("termios":);
static TERMIOS2: Type =
    termios!("termios2": uint("c_ispeed").verbose(), uint("c_ospeed").verbose());
static WINDOW: Type = structure!("winsize": integer("ws_row", U16), integer("ws_col", U16), integer("ws_xpixel", U16), integer("ws_ypixel", U16));
static TERMIO: Type = structure!("termio": flags_in("c_iflag", U16, &INPUT), flags_in("c_oflag", U16, &OUTPUT),
    flags_in("c_cflag", U16, &CONTROL), flags_in("c_lflag", U16, &LOCAL), choice_in("c_line", U8, &DISCIPLINES).verbose(),
    field("c_cc", Type::Shown(&Type::Inline(&Type::Number(U8, Notation::Offset), 8), &NAMED_CHARACTERS)).verbose());
static MODEM_LINES: Type = Type::Number(U32, Notation::Flags(&MODEM));

pub static TERMINAL: Field = ioctls!(
    [TCGETS] => [output("termios", &TERMIOS)],
    [TCGETS2] => [output("termios", &TERMIOS2)],
    [TIOCGWINSZ] => [output("winsize", &WINDOW)],
    [FIONREAD, TIOCGPGRP, TIOCGSID, TIOCOUTQ, TIOCGPTN, TIOCGPTLCK, TIOCGPKT, TIOCGETD, TIOCGEXCL, TIOCGSOFTCAR] => [output("arg", &INT)],
    [FIONBIO, FIOASYNC, TIOCSPGRP, TIOCSPTLCK, TIOCPKT, TIOCSETD, TIOCSSOFTCAR] => [input("arg", &INT)],
    [FIOCLEX, FIONCLEX, TIOCEXCL, TIOCNXCL, TIOCNOTTY, TIOCCONS, TIOCSBRK, TIOCCBRK, TIOCVHANGUP] => [],
    [TIOCSSERIAL] => [hex("argp", ULong).json_only()],
    [TIOCGPTPEER] => [hex("argp", ULong)] -> Returns::Descriptor,
    [TCSETS, TCSETSW, TCSETSF] => [input("termios", &TERMIOS)],
    [TCSETS2, TCSETSW2, TCSETSF2] => [input("termios", &TERMIOS2)],
    [TIOCGLCKTRMIOS] => [output("termios", &TERMIOS).or(&ARGP)],
    [TIOCSLCKTRMIOS] => [input("termios", &TERMIOS).or(&ARGP)],
    [TCGETA] => [output("termios", &TERMIO).or(&ARGP)],
    [TCSETA, TCSETAW, TCSETAF] => [input("termios", &TERMIO).or(&ARGP)],
    [TIOCSWINSZ] => [input("winsize", &WINDOW)],
    [TCSBRK, TCSBRKP, TIOCSCTTY] => [int("arg")],
    [TCFLSH] => [choice("which", &QUEUES)],
    [TCXONC] => [choice("which", &FLOW)],
    [TIOCSTI] => [bytes_in("buf", Len::Fixed(1))],
    [TIOCGDEV] => [number_out(&UINT)],
    [TIOCMGET] => [output("flags", &MODEM_LINES)],
    [TIOCMSET, TIOCMBIS, TIOCMBIC] => [input("flags", &MODEM_LINES)],
    [TUNSETIFF] => [input("ifreq", &IFREQ).flattened().followed_if(|call, _| !call.detail.strace_lines)],
);
