//! Reading directories. The entries are only counted, unless `-v` is given.

use rtrace_ebpf::plan::register;

use super::vocabulary::*;

static TYPES: Choices = choices!("DT_", general: DT_UNKNOWN, DT_FIFO, DT_CHR, DT_DIR, DT_BLK, DT_REG, DT_LNK, DT_SOCK, DT_WHT = 14);
static D_TYPE: Field = choice_in("d_type", U8, &TYPES);
static ENTRY: [Field; 5] = place([
    uint64("d_ino"),
    uint64("d_off"),
    integer("d_reclen", U16),
    D_TYPE,
    chars("d_name", 4096),
]);
/// A `linux_dirent`, which keeps the file's type in the last byte of the entry.
static OLD_ENTRY: [Field; 4] = place([
    size("d_ino"),
    size("d_off"),
    integer("d_reclen", U16),
    chars("d_name", 4096),
]);

static COUNT: Field = uint("entries").label("");
static LIST: Field = array_out("", &Type::Struct(&Struct::new("", &ENTRY)), Len::Result);

const fn entries<const OLD: bool>() -> Custom {
    static YIELDS: [&Field; 2] = [&COUNT, &LIST];
    Custom {
        width: Some(ULong),
        plan: |compiler, _| {
            let most = if compiler.detail.bytes() == 0 {
                0
            } else {
                limits::RECORDS
            };
            compiler.during(Flow::Out, |compiler| {
                compiler.copy(1, register::RESULT, most)
            });
        },
        decode: decode::<OLD>,
        yields: &YIELDS,
    }
}

fn decode<const OLD: bool>(reader: &mut ArgumentReader, field: &'static Field, _: Scope) {
    let (address, len) = (reader.args[1], reader.success().unwrap_or(0));
    let fields: &[Field] = if OLD { &OLD_ENTRY } else { &ENTRY };
    let at = fields[2].offset_on(reader.abi);
    let next = |reader: &ArgumentReader, rest: &mut Span| {
        let len = reader.number_in(rest.skip(at), U16) as usize;
        let entry = (len > at && len <= rest.len()).then(|| rest.take(len));
        *rest = rest.skip(len);
        entry
    };
    reader.follow(&field.name, Flow::Out, address, |reader| {
        if reader.detail.bytes() == 0 {
            reader.push(&field.name, Value::Unfilled(address));
            return Some(());
        }
        let all = reader.some(address, len.min(limits::RECORDS as u64) as usize)?;
        let (mut rest, cut) = (all, (all.len() as u64) < len);
        let count = std::iter::from_fn(|| next(reader, &mut rest)).count();
        if !reader.detail.verbose {
            let noun = &["entry", "entries"];
            reader.push(
                &COUNT.name,
                Value::Counted {
                    address,
                    count: count as u32,
                    noun,
                    cut,
                },
            );
            return Some(());
        }
        rest = all;
        reader.list(
            &field.name,
            count as u64 + u64::from(cut),
            count,
            |reader, _| {
                let entry = next(reader, &mut rest).unwrap_or_default();
                reader.group(&Name::NONE, Group::Struct, |reader| {
                    reader.members(fields, entry);
                    if OLD {
                        reader.value_in(&D_TYPE, entry.skip(entry.len().saturating_sub(1)));
                    }
                });
            },
        );
        Some(())
    });
}

static ENTRIES: Custom = entries::<false>();
static OLD_ENTRIES: Custom = entries::<true>();
static OLDEST_ENTRY: Type = structure!("": size("d_ino"), size("d_off"), integer("d_reclen", U16));

#[rustfmt::skip]
pub static CALLS: &[SyscallRow] = &[
    call("getdents64", DESC, &[fd("fd"), custom("dirp", &ENTRIES), uint("count")]),
    call("getdents", DESC, &[fd("fd"), custom("dirp", &OLD_ENTRIES), uint("count")]),
    call("readdir", DESC, &[fd("fd"), pointer("dirent", Flow::OutIfAny, Pointee::One(&OLDEST_ENTRY)).flattened(), uint("count")]),
];
