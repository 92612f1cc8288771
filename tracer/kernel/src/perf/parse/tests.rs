//! Expected numbers follow perf_event_open(2) and the layouts of the vendors' event registers.

use std::fs;

use proptest::{prelude::*, test_runner::RngSeed};
use tempfile::TempDir;

use super::*;
use crate::perf::PerfEventBuilder;
use rtrace_model::failure;

const PMUS: &[(&str, &str)] = &[
    ("cpu/type", "4"),
    ("cpu/format/event", "config:0-7,32-35"),
    ("cpu/format/umask", "config:8-15"),
    ("cpu/format/inv", "config:23"),
    ("cpu/format/ldlat", "config1:0-15"),
    ("cpu/events/mem-loads", "event=0xcd,umask=0x1,ldlat=3"),
    ("cpu/events/by-mask", "event=0x1,umask=?"),
    ("power/type", "9"),
    ("power/cpumask", "0,8-9"),
    ("power/format/event", "config:0-7"),
    ("power/events/energy-pkg", "event=0x02"),
    ("power/events/energy-pkg.scale", "2.5e-1"),
    ("power/events/energy-pkg.unit", "Joules"),
];

fn machine(pmus: &[(&str, &str)]) -> (Catalog, TempDir) {
    let sysfs = tempfile::tempdir().unwrap();
    let write = |folder: &str, (file, text): &(&str, &str)| {
        let path = sysfs.path().join(folder).join(file);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, format!("{text}\n")).unwrap();
    };
    pmus.iter()
        .for_each(|file| write("bus/event_source/devices", file));
    write("kernel/tracing/events", &("sched/sched_switch/id", "300"));
    write("kernel/tracing/events", &("sched/sched_waking/id", "301"));
    (Catalog::at(sysfs.path()), sysfs)
}

#[test]
fn every_spelling_gives_the_kernels_numbers() {
    let (catalog, _sysfs) = machine(PMUS);
    for (text, kind, config, config1) in [
        ("instructions", 0, 1, 0),
        ("cs", 1, 3, 0),
        ("dTLB-store-misses", 3, 0x1_01_03, 0),
        ("r01c2", 4, 0x1c2, 0),
        ("cpu/r01c2/", 4, 0x1c2, 0),
        ("cpu/event=0x1c2,umask=3,inv/", 4, 0x1_0080_03c2, 0),
        ("cpu/config=7,config1=0x10/k", 4, 7, 16),
        ("mem-loads", 4, 0x1cd, 3),
        ("cpu/mem-loads,ldlat=32/", 4, 0x1cd, 32),
        ("cpu/by-mask,umask=2/", 4, 0x201, 0),
        ("sched:sched_switch", 2, 300, 0),
    ] {
        let spec = catalog.parse_one(text).unwrap();
        let found = (
            spec.name.as_str(),
            spec.kind,
            spec.config[0],
            spec.config[1],
        );
        assert_eq!(found, (text, kind, config, config1));
    }
}

#[test]
fn an_alias_brings_its_unit_and_cpus() {
    let (catalog, _sysfs) = machine(PMUS);
    let spec = catalog.parse_one("power/energy-pkg,name=energy/").unwrap();
    assert_eq!((spec.scale, spec.unit.as_deref()), (0.25, Some("Joules")));
    assert_eq!(
        (spec.name.as_str(), spec.cpus),
        ("energy", Some(vec![0, 8, 9]))
    );
}

#[test]
fn braces_group_and_patterns_expand() {
    let (catalog, _sysfs) = machine(PMUS);
    let groups = catalog
        .parse("{cycles,cpu/event=1,inv/}:u,sched:*_?wi*,s*:*g")
        .unwrap();
    let names = |group: &Vec<EventSpec>| group.iter().map(|spec| spec.name.clone()).collect();
    let names: Vec<Vec<String>> = groups.iter().map(names).collect();
    let expected = [
        &["cycles:u", "cpu/event=1,inv/:u"][..],
        &["sched:sched_switch"],
        &["sched:sched_waking"],
    ];
    assert_eq!(names, expected);
    let modes = groups[0][1].modes.unwrap();
    assert!(modes.user && !modes.kernel);
}

#[test]
fn a_generic_event_reaches_every_kind_of_core() {
    let (catalog, _sysfs) = machine(&[
        ("cpu_atom/type", "10"),
        ("cpu_atom/cpus", "2-3"),
        ("cpu_core/type", "4"),
        ("cpu_core/cpus", "0-1"),
    ]);
    let specs = catalog
        .parse_one("instructions")
        .unwrap()
        .on_each_kind_of_core();
    let configs: Vec<_> = specs.iter().map(|spec| spec.config[0]).collect();
    assert_eq!(configs, [10 << 32 | 1, 4 << 32 | 1]);
}

#[test]
fn each_cpu_samples_with_its_own_pmu_or_lets_an_old_kernel_choose() {
    let (catalog, _sysfs) = machine(&[
        ("armv8_cortex_a55/type", "8"),
        ("armv8_cortex_a55/cpus", "0-1"),
        ("armv8_cortex_a76/type", "9"),
        ("armv8_cortex_a76/cpus", "2"),
    ]);
    let cycles = catalog.parse_one("cycles:P").unwrap();
    for (cpu, pmu) in [(0, 8), (1, 8), (2, 9)] {
        let first = PerfEventBuilder::new(&cycles).cpu(cpu);
        let tries = std::iter::successors(Some(first), PerfEventBuilder::fallback);
        let tries: Vec<_> = tries
            .map(|it| (it.attr.config >> 32, it.attr.precise_ip()))
            .collect();
        assert_eq!(
            tries,
            [pmu, 0]
                .map(|pmu| [3, 2, 1, 0].map(|precision| (pmu, precision)))
                .concat()
        );
    }
    let refusal = failure::describe(&catalog.parse("r11").unwrap_err().into());
    assert!(refusal.contains("try: armv8_cortex_a55/r11/"), "{refusal}");
}

#[test]
fn mistakes_are_named_with_a_hint() {
    let (catalog, _sysfs) = machine(PMUS);
    for (text, expected) in [
        ("cylces:u", "unknown event 'cylces'; try: cycles"),
        ("sched:sched_swich", "try: sched:sched_switch"),
        ("cpu/umsk=1/", "try: umask"),
        ("cpu/umask=256/", "8 bits"),
        ("cpu/umask=x/", "not a number"),
        ("cpu/by-mask/", "try: cpu/by-mask,umask=N/"),
        ("cpo/event=1/", "try: cpu"),
        ("cpu/event=1", "must end with '/'"),
        ("cycles:z", "modifier 'z'"),
        ("{cycles", "not closed"),
        ("cycles,", "missing"),
    ] {
        let error = catalog.parse(text).unwrap_err().into();
        let line = failure::describe(&error);
        assert!(line.contains(expected), "{text}: {line}");
        assert_eq!(failure::status(&error), 2);
    }
}

#[test]
fn any_text_is_refused_or_gives_events() {
    let (catalog, _sysfs) = machine(PMUS);
    let config = ProptestConfig {
        rng_seed: RngSeed::Fixed(7),
        failure_persistence: None,
        ..ProptestConfig::default()
    };
    proptest!(config, |(text in "(cs|cpu|event|sched|r1|0x|é|[{}/:,=*u9 ]){0,9}")| {
        if let Ok(groups) = catalog.parse(&text) {
            prop_assert!(!groups.is_empty() && groups.iter().all(|group| !group.is_empty()));
        }
    });
}
