use proptest::{prelude::*, test_runner::RngSeed};

use super::{ProbeFormat, decode};
use rtrace_model::{Nanos, Probe, Record};

fn values(fields: &str, printing: &str, body: &[u8]) -> Option<Vec<String>> {
    let format = ProbeFormat::parse(format!("a:b\0{fields}\nprint fmt: {printing}").as_bytes())?;
    let mut probe = Probe::default();
    decode(
        &Record::about_the_trace(Nanos(0), 0, body),
        &format,
        &mut probe,
    )?;
    Some(
        probe
            .fields
            .iter()
            .map(|it| String::from_utf8_lossy(&probe.text[it.value.clone()]).into())
            .collect(),
    )
}

#[test]
fn names_follow_the_rules_of_c() {
    let named = |printing: &str, value: u8| {
        values(
            "field:u8 x; offset:0; size:1; signed:0;",
            printing,
            &[value, 0, 0, 0],
        )
        .unwrap()
        .concat()
    };
    let flags = r#""%s", __print_flags(REC->x, "|", { (unsigned long)(1UL << 1 | 1), "BOTH" }, { UNKNOWN, "?" }, { 8 - 2 - 2, "FOUR" }, { 1, "ONE" })"#;
    assert_eq!(
        [7, 9, 0].map(|value| named(flags, value)),
        ["BOTH|FOUR", "ONE|0x8", "0"]
    );
    let symbols = r#""%*d %s", 3, 4, __print_symbolic(REC->x & ~1, { 010, "EIGHT" })"#;
    assert_eq!([9, 3].map(|value| named(symbols, value)), ["EIGHT", "3"]);
    assert_eq!(
        named(&format!(r#""%s", __print_flags({}"#, "(".repeat(50_000)), 5),
        "5"
    );
}

#[test]
fn a_number_that_the_kernel_splits_is_shown_in_its_parts() {
    let shown = |kind: &str, printing: &str, value: u32| {
        let field = format!("field:{kind} x; offset:0; size:4; signed:0;");
        values(&field, printing, &value.to_le_bytes())
            .unwrap()
            .concat()
    };
    let halves =
        "((unsigned int) ((REC->x) >> 20)), ((unsigned int) ((REC->x) & ((1U << 20) - 1)))";
    for (kind, printing, value, expected) in [
        (
            "dev_t",
            format!(r#""dev %d,%d", {halves}"#),
            8 << 20 | 17,
            "8,17",
        ),
        (
            "u32",
            format!(r#""dev=0x%x:0x%02x", {halves}"#),
            254 << 20 | 1,
            "0xfe:0x01",
        ),
        ("dev_t", String::new(), 8 << 20 | 17, "8:17"),
        ("u32", r#""ofs=%lu", REC->x << 12"#.into(), 3, "3"),
        ("u32", r#""error=%d", REC->x"#.into(), -5_i32 as u32, "-5"),
        (
            "u32",
            r#""%s", REC->x ? "write" : "read""#.into(),
            1,
            "write",
        ),
        (
            "u32",
            r#""%s", REC->x < 5 ? "early" : "late""#.into(),
            7,
            "7 (late)",
        ),
        (
            "u32",
            r#""%u(%s)", REC->x, REC->x < 9 ? __print_symbolic(REC->x, { 1, "A" }) : "-""#.into(),
            256,
            "256",
        ),
        (
            "u32",
            r#""cpu=%u flags=%s", REC->x & 15, __print_flags(REC->x & 16, "|", { 16, "P" })"#
                .into(),
            19,
            "19 (P)",
        ),
    ] {
        assert_eq!(shown(kind, &printing, value), expected, "{printing}");
    }
}

#[test]
fn one_field_can_choose_the_names_or_the_length_of_another() {
    let fields = "field:u8 isa; offset:0; size:1; signed:0;\nfield:u8 why; offset:1; size:1; signed:0;\n\
                  field:u8 code[4]; offset:2; size:4; signed:0;\nfield:u8 mac[6]; offset:0; size:6; signed:0;";
    let printing = r#""%s %s %pM", REC->isa == 1 ? __print_symbolic(REC->why, { 7, "INTEL" }) : __print_symbolic(REC->why, { 7, "AMD" }),
        __print_hex(REC->code, REC->isa), REC->mac"#;
    assert_eq!(
        values(fields, printing, &[2, 7, 0xab, 1, 9, 9]).unwrap(),
        ["2", "AMD", "ab01", "02:07:ab:01:09:09"]
    );
}

#[test]
fn a_relative_array_counts_from_the_end_of_its_field() {
    let field = "field:__rel_loc s16[] x; offset:4; size:4; signed:1;";
    assert_eq!(
        values(field, "", &[0, 0, 0, 0, 1, 0, 4, 0, 9, 255, 255, 2, 0]).unwrap(),
        ["[-1, 2]"]
    );
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::with_cases(500) })]

    #[test]
    fn any_description_and_any_record_give_one_value_or_none(
        field in r"field:(__data_loc |__rel_loc )?(char|int|u64|void \*)(\[\] x| x(\[[0-9]\])?); offset:[0-9]; size:1?[0-9]; signed:[01];",
        printing in r#""%(s|x|o|pI4|pISpc)", (__print_flags\(REC->x, "a", \{|__print_symbolic\(|REC->x|[-(){},?:/%~]|<<|>>|0|63|99|"b"| )*"#,
        body in prop::collection::vec(prop_oneof![0..4_u8, any::<u8>()], 0..40),
    ) {
        prop_assert!(values(&field, &printing, &body).is_none_or(|values| values.len() == 1));
    }
}
