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
