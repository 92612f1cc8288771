//! `seccomp --merge` loosens a profile only where it would refuse a traced call, and reports each
//! change.

use super::*;

/// A profile with the syscalls that `confined` needs to start, and one rule of each kind that
/// container engines' profiles have.
fn limited_profile() -> Value {
    let learnt = run("seccomp", &[&program("confined")]).succeeded().stdout;
    let learnt: Value = serde_json::from_str(&learnt).unwrap();
    let allow = "SCMP_ACT_ALLOW";
    json!({
        "defaultAction": "SCMP_ACT_ERRNO",
        "defaultErrnoRet": 1,
        "archMap": [
            { "architecture": "SCMP_ARCH_X86_64", "subArchitectures": ["SCMP_ARCH_X32"] },
            { "architecture": "SCMP_ARCH_AARCH64", "subArchitectures": ["SCMP_ARCH_ARM"] },
            { "architecture": "SCMP_ARCH_RISCV64", "subArchitectures": null },
        ],
        "syscalls": [
            { "names": Vec::from_iter(&seen(&learnt.to_string()) | &["wait4".to_owned()].into()), "action": allow },
            learnt["syscalls"][1],
            { "names": ["socket"], "action": allow,
              "args": [{ "index": 0, "value": libc::AF_UNIX, "op": "SCMP_CMP_EQ" }] },
            { "names": ["clone"], "action": allow, "excludes": { "caps": ["CAP_SYS_ADMIN"] },
              "args": [{ "index": 0, "value": libc::CLONE_NEWUSER, "op": "SCMP_CMP_MASKED_EQ" }] },
            { "names": ["clone", "mount", "setns"], "action": allow, "includes": { "caps": ["CAP_SYS_ADMIN"] } },
            { "names": ["clone3"], "action": "SCMP_ACT_ERRNO", "errnoRet": libc::ENOSYS },
            { "names": ["chroot"], "action": allow, "includes": { "caps": ["CAP_SYS_CHROOT"] } },
            { "names": ["kcmp"], "action": allow, "includes": { "minKernel": "4.8" } },
            { "names": ["getpgid"], "action": "SCMP_ACT_LOG" },
            { "names": ["acct"], "action": "SCMP_ACT_ERRNO", "errnoRet": libc::EACCES },
            { "names": ["acct"], "action": allow },
        ],
    })
}

/// Runs `seccomp --merge` on `base`. Returns the merged profile and rtrace's stderr.
fn merge(base: &Value, options: &str, command: &[&str]) -> (Value, String) {
    let scratch = Scratch::new();
    let file = scratch.write("base", base.to_string());
    let merged = run(&format!("seccomp --merge {file} {options}"), command).succeeded();
    (serde_json::from_str(&merged.stdout).unwrap(), merged.stderr)
}

#[test]
fn a_run_that_meets_every_rule_changes_nothing() {
    let (base, confined) = (limited_profile(), program("confined"));
    let words = [&*confined, "unix", "fork", "chroot", "kcmp", "getpgid"];
    assert_eq!(merge(&base, "", &words), (base.clone(), String::new()));
    let scratch = Scratch::new();
    let (recording, _) = record(&scratch, "run", "--syscalls", &words);
    assert_eq!(merge(&base, &format!("-i {recording}"), &[]).0, base);
}

#[test]
fn only_the_rules_that_would_refuse_a_call_give_way() {
    let (base, confined) = (limited_profile(), program("confined"));
    let (merged, notices) = merge(&base, "", &[&confined, "fork", "mount", "getsid"]);
    let mut expected = base.clone();
    let added = ["getsid", "mount"].map(String::from).into();
    expected["syscalls"][0]["names"] = json!(&seen(&base.to_string()) | &added);
    expected["syscalls"][4]["names"] = json!(["clone", "setns"]);
    assert_eq!(merged, expected);
    let notices = Vec::from_iter(notices.lines());
    assert_eq!(notices.len(), 2, "{notices:?}");
    assert!(notices[0].ends_with("allowed: getsid") && notices[1].contains("mount had a rule"));
}

#[test]
fn the_kernel_refuses_after_a_merge_what_no_run_needed() {
    let (base, confined) = (limited_profile(), program("confined"));
    for (learnt_with, status) in [("unix", 1), ("inet", 0)] {
        let (merged, notices) = merge(&base, "", &[&confined, learnt_with]);
        assert_eq!(notices.contains("socket had a rule"), status == 0);
        let container = Container::new(&["./confined", "inet"], merged, true);
        fs::copy(&confined, container.0.path("data/confined")).unwrap();
        assert_eq!(container.run().status, status);
    }
}

#[test]
#[cfg(target_arch = "x86_64")]
fn a_thread_starts_without_clone3_getting_round_the_limits_on_clone() {
    let (base, confined) = (limited_profile(), program("confined"));
    let (merged, notices) = merge(&base, "", &[&confined, "thread"]);
    assert!(notices.contains("clone3 stays refused"), "{notices}");
    assert!(!seen(&merged.to_string()).contains("clone3"));
    let container = Container::new(&["./confined", "thread"], merged, true);
    fs::copy(&confined, container.0.path("data/confined")).unwrap();
    container.run().succeeded();
}

#[test]
fn the_runtimes_calls_do_not_override_a_rule_or_an_earlier_choice() {
    let limit = json!({ "names": ["setuid"], "action": "SCMP_ACT_ALLOW",
        "args": [{ "index": 0, "value": 1000, "op": "SCMP_CMP_EQ" }] });
    let base = json!({ "defaultAction": "SCMP_ACT_ERRNO", "syscalls": [limit] });
    let (merged, notices) = merge(&base, "", &[]);
    assert_eq!(merged["syscalls"][1], limit);
    assert_eq!(merged.to_string().matches("\"setuid\"").count(), 1);
    assert!(notices.contains("may need them: setuid\n") && notices.contains(" setgid "));

    let narrow = run("seccomp --runtime-calls none", &["true"]).succeeded();
    let narrow: Value = serde_json::from_str(&narrow.stdout).unwrap();
    assert_eq!(merge(&narrow, "", &["true"]).0, narrow);
    let (_, notices) = merge(&narrow, "--runtime-calls all", &[]);
    assert!(notices.contains(" setuid "), "{notices}");
}

#[test]
#[cfg(target_arch = "x86_64")]
fn a_new_architecture_joins_the_arch_map() {
    let base = limited_profile();
    let (merged, notices) = merge(&base, "", &[&program("int80")]);
    let mut expected = base["archMap"].clone();
    expected[0]["subArchitectures"] = json!(["SCMP_ARCH_X32", "SCMP_ARCH_X86"]);
    assert_eq!(merged["archMap"], expected);
    assert!(merged.get("architectures").is_none() && notices.contains("SCMP_ARCH_X86\n"));
}

#[test]
fn a_unit_keeps_its_architectures_and_its_way_of_refusing() {
    let scratch = Scratch::new();
    for settings in [
        "",
        "SystemCallArchitectures=native ppc64\nSystemCallErrorNumber=ENOSYS\n",
    ] {
        let start = format!("[Service]\n{settings}SystemCallFilter=");
        let unit = scratch.write("unit", format!("{start}read\n"));
        let merged = run(
            &format!("seccomp --format systemd --merge {unit}"),
            &["true"],
        );
        assert!(merged.stdout.starts_with(&start), "{merged:?}");
    }
}
