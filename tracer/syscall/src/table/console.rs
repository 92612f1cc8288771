//! The ioctls of virtual consoles and their keyboards.

use super::{ioctl_names::*, vocabulary::*};

const fn named(set: &'static Choices, width: Width) -> Type {
    Type::Number(width, Notation::Special(set))
}

static LIGHTS: Flags = flags!("LED_", general: LED_SCR = 1, LED_NUM = 2, LED_CAP = 4);
static KEYBOARDS: Choices = choices!("KB_", general: KB_84 = 1, KB_101 = 2, KB_OTHER = 3);
static DISPLAYS: Choices = choices!(Unknown::DecimalFamily("KD_"), general: KD_TEXT = 0, KD_GRAPHICS = 1, KD_TEXT0 = 2, KD_TEXT1 = 3);
static MODES: Choices = choices!(Unknown::DecimalFamily("K_"), general: K_RAW = 0, K_XLATE = 1, K_MEDIUMRAW = 2, K_UNICODE = 3, K_OFF = 4);
static META: Choices =
    choices!(Unknown::DecimalFamily("K_"), general: K_METABIT = 3, K_ESCPREFIX = 4);
static KEY_CODE: Type = uniform!("kbkeycode", hex32: scancode keycode);
static REPEAT: Type = uniform!("kbd_repeat", int: delay period);

pub static CONSOLE: Field = ioctls!(
    [KDGKBTYPE] => [number_out(&named(&KEYBOARDS, U8))],
    [KDGETMODE] => [number_out(&named(&DISPLAYS, I32))],
    [KDSETMODE] => (plain(named(&DISPLAYS, Long))),
    [KDGKBMODE] => [number_out(&named(&MODES, I32))],
    [KDSKBMODE] => (plain(named(&MODES, Long))),
    [KDGKBMETA] => [number_out(&named(&META, I32))],
    [KDSKBMETA] => (plain(named(&META, Long))),
    [KDGETLED, KDGKBLED] => [rare_out(&Type::Number(U8, Notation::Flags(&LIGHTS)))],
    [KDSETLED, KDSKBLED] => (plain(flags_in("", ULong, &LIGHTS).ty)),
    [KDSIGACCEPT] => (plain(signal("").ty)),
    [KDGETKEYCODE] => [rare_latest(&KEY_CODE)],
    [KDSETKEYCODE] => [rare_in(&KEY_CODE)],
    [KDKBDREP] => [rare_in(&REPEAT), answer(2, &REPEAT)],
    [KDENABIO, KDDISABIO, KDMAPDISP, KDUNMAPDISP, PIO_FONTRESET] => [hex("argp", ULong).json_only()],
);
