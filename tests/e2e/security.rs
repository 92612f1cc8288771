//! Permissions of output files, link attacks and `-s 0`. Traces hold secrets, and rtrace runs as
//! root.

mod host {
    use crate::harness::*;
    use std::fs::{self, File};
    use std::os::unix::fs::{FileExt, PermissionsExt, lchown, symlink};

    const NOBODY: Option<u32> = Some(65534);

    #[test]
    fn only_the_owner_can_read_a_trace() {
        let scratch = Scratch::new();
        let folder = scratch.folder();
        shell(&format!(
            "umask 0; $RTRACE -o {folder}/a true && $RTRACE -ff -o {folder}/b true"
        ))
        .succeeded();
        let modes = fs::read_dir(folder)
            .unwrap()
            .map(|file| file.unwrap().metadata().unwrap());
        assert_eq!(
            Vec::from_iter(modes.map(|file| file.permissions().mode() & 0o777)),
            [0o600; 2]
        );
    }

    #[test]
    fn under_sudo_the_user_can_read_new_files_and_owns_only_those_that_they_could_have_made() {
        let (own, roots) = (Scratch::new(), Scratch::new());
        lchown(own.folder(), NOBODY, None).unwrap();
        fs::set_permissions(roots.folder(), fs::Permissions::from_mode(0o755)).unwrap();
        let (given, shared) = (own.path("recording"), roots.path("trace"));
        let old = own.write("old", "");
        fs::set_permissions(&old, fs::Permissions::from_mode(0o600)).unwrap();
        shell(&format!(
            "export SUDO_UID=65534 SUDO_GID=65534; $RTRACE record --engine ptrace --no-samples --tree -o {given} true \
             && $RTRACE --engine ptrace -o {shared} true && $RTRACE --engine ptrace -o {old} true"
        ))
        .succeeded();
        let may = |user: u32, test: &str, path: &str| {
            let line =
                format!("setpriv --reuid {user} --regid {user} --clear-groups test {test} {path}");
            shell(&line).status == 0
        };
        let rights = |path| {
            [
                may(65534, "-r", path),
                may(65534, "-w", path),
                may(65533, "-r", path),
            ]
        };
        assert_eq!(rights(&given), [true, true, false]);
        assert_eq!(rights(&shared), [true, false, false]);
        assert_eq!(rights(&old), [false; 3]);
    }

    /// A world-writable folder without the sticky bit, where the kernel's protection against
    /// symlink attacks does not apply.
    fn shared_folder() -> Scratch {
        let shared = Scratch::new();
        fs::set_permissions(shared.folder(), fs::Permissions::from_mode(0o777)).unwrap();
        shared
    }

    #[test]
    fn a_symbolic_link_of_another_user_is_not_followed() {
        let (private, shared) = (Scratch::new(), shared_folder());
        for (link, target, output) in [
            ("to-file", private.write("precious", "precious"), "to-file"),
            ("to-nothing", private.path("new"), "to-nothing"),
            (
                "to-folder",
                private.folder().to_owned(),
                "to-folder/precious",
            ),
        ] {
            symlink(target, shared.path(link)).unwrap();
            lchown(shared.path(link), NOBODY, NOBODY).unwrap();
            for append in ["", "-A"] {
                run(&format!("{append} -o {}", shared.path(output)), &["true"])
                    .refused(125, &[link]);
            }
        }
        assert_eq!(private.read("precious"), "precious");
        assert_eq!(fs::read_dir(private.folder()).unwrap().count(), 1);
    }

    #[test]
    fn a_hard_link_in_a_shared_folder_is_not_written_through() {
        let (private, shared) = (Scratch::new(), shared_folder());
        fs::hard_link(private.write("precious", "precious"), shared.path("trace")).unwrap();
        run(&format!("-o {}", shared.path("trace")), &["true"]);
        assert_eq!(private.read("precious"), "precious");
    }

    #[test]
    fn our_own_link_is_followed() {
        let scratch = Scratch::new();
        symlink(scratch.path("real"), scratch.path("link")).unwrap();
        run(&format!("-o {}", scratch.path("link")), &["true"]).succeeded();
        line_with(&scratch.read("real"), "exit_group(0)");
    }

    /// Whether `secret` is anywhere in a process's memory. For rtrace, that includes its ring
    /// buffers.
    fn holds(pid: i64, secret: &str) -> bool {
        let memory = File::open(format!("/proc/{pid}/mem")).unwrap();
        let maps = fs::read_to_string(format!("/proc/{pid}/maps")).unwrap();
        maps.lines().filter(|line| line.contains(" r")).any(|line| {
            let mut bounds = line
                .split(['-', ' '])
                .map(|hex| u64::from_str_radix(hex, 16).unwrap());
            let (from, to) = (bounds.next().unwrap(), bounds.next().unwrap());
            let mut bytes = vec![0; (to - from) as usize];
            let _ = memory.read_at(&mut bytes, from);
            memchr::memmem::find(&bytes, secret.as_bytes()).is_some()
        })
    }

    #[test]
    fn s_0_keeps_buffers_in_the_kernel() {
        const SECRET: &str = "swordfish-4711";
        for (limit, copied) in [(0, false), (32, true)] {
            let mut live = Live::start(&format!("--buffer 1M -s {limit}"), &["cat"]);
            live.rtrace.send(SECRET);
            live.wait_for("the write", |line| line["name"] == "write");
            assert_eq!(holds(live.rtrace.pid(), SECRET), copied);
        }
    }
}
