//! The IPv6 counters of a network interface. The kernel sends them in the order of an enum that it
//! has rearranged twice, so their names depend on the release.

use super::{
    attributes::{payload, push_table},
    vocabulary::*,
};

/// Names the counters in order. Those that have always been together come between the two lists.
macro_rules! counters {
    ($($first:ident)*; $($last:ident)*) => {
        counters!(@all NUM INPKTS INOCTETS INDELIVERS $($first)* INHDRERRORS INTOOBIGERRORS INNOROUTES INADDRERRORS INUNKNOWNPROTOS
            INTRUNCATEDPKTS INDISCARDS OUTDISCARDS OUTNOROUTES REASMTIMEOUT REASMREQDS REASMOKS REASMFAILS FRAGOKS FRAGFAILS FRAGCREATES
            INMCASTPKTS OUTMCASTPKTS INBCASTPKTS OUTBCASTPKTS INMCASTOCTETS OUTMCASTOCTETS INBCASTOCTETS OUTBCASTOCTETS CSUMERRORS $($last)*)
    };
    (@all $($name:ident)*) => {
        Choices {
            constants: &numbered([$(concat!("IPSTATS_MIB_", stringify!($name))),*]),
            unknown: Unknown::DecimalFamily("IPSTATS_MIB_"),
        }
    };
}

const fn numbered<const N: usize>(names: [&'static str; N]) -> [Constant; N] {
    let blank = Constant {
        name: "",
        value: 0,
        mask: 0,
    };
    let (mut all, mut index) = ([blank; N], 0);
    while index < N {
        all[index] = Constant {
            name: names[index],
            value: index as u64,
            mask: index as u64,
        };
        index += 1;
    }
    all
}

static BEFORE_6_7: Choices = counters!(OUTFORWDATAGRAMS OUTPKTS OUTOCTETS; NOECTPKTS ECT1PKTS ECT0PKTS CEPKTS REASM_OVERLAPS);
static FROM_6_7: Choices = counters!(OUTFORWDATAGRAMS OUTREQUESTS OUTOCTETS; NOECTPKTS ECT1PKTS ECT0PKTS CEPKTS REASM_OVERLAPS OUTPKTS);
static FROM_6_15: Choices = counters!(NOECTPKTS ECT1PKTS ECT0PKTS CEPKTS OUTREQUESTS OUTPKTS OUTOCTETS OUTFORWDATAGRAMS; REASM_OVERLAPS);

/// The counters are shown without names for a kernel whose order is not known: one that is newer
/// than these lists, or that has another number of counters than its release had.
pub static IP_COUNTERS: Custom = payload(|reader, _, scope| {
    let (span, count) = (scope.span(), scope.span().len() / 8);
    let names = match reader.kernel {
        Some(release) if release < (6, 7) => Some(&BEFORE_6_7),
        Some(release) if release < (6, 15) => Some(&FROM_6_7),
        Some(release) if release <= (7, 3) => Some(&FROM_6_15),
        _ => None,
    };
    match names.filter(|names| names.constants.len() == count) {
        Some(names) => push_table(reader, span, U64, names, 0),
        None => {
            let shown = span.take(8 * reader.detail.elements());
            reader.elements(&Name::NONE, &UINT64, shown, count as u64);
        }
    }
});
