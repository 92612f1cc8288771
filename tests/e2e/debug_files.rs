//! Symbols, line tables and unwind tables are found wherever linkers, distributions and
//! debug-information tools put them.

mod host {
    use crate::harness::{Scratch, run, trace};
    use crate::stacks::host::{call_of, prepare};
    use crate::stacks::{CHAIN, assert_whole, frame, symbols};

    /// Runs `script` to build `app`. Then checks the function names, the inlined frame and a source
    /// line in the stack of one of its syscalls.
    #[track_caller]
    fn assert_has_lines(script: &str) {
        let scratch = Scratch::new();
        prepare(&scratch, script);
        let trace = trace("-k -e trace=getppid", &[&scratch.path("app")]);
        let call = trace.call("getppid");
        assert_whole(call, &format!("folded {CHAIN} main"));
        assert_eq!(
            frame(call, "middle")["line"],
            trace.fact("middle"),
            "{call}"
        );
    }

    #[track_caller]
    fn assert_has_names(script: &str) {
        let scratch = Scratch::new();
        prepare(&scratch, script);
        assert_whole(&call_of(&scratch.path("app")), &format!("{CHAIN} main"));
    }

    #[test]
    fn split_dwarf_is_read_from_loose_files_and_from_packages() {
        for version in [4, 5] {
            assert_has_lines(&format!("build app -gdwarf-{version} -gsplit-dwarf"));
        }
        assert_has_lines("build app -gdwarf-4 -gsplit-dwarf; dwp -e app; rm *.dwo");
        assert_has_lines("mkdir old; cd old; build app -gsplit-dwarf; mv * ..; cd ..; rmdir old");
    }

    #[test]
    fn every_kind_of_compressed_section_is_read() {
        for kind in ["zlib", "zlib-gnu", "zstd"] {
            assert_has_lines(&format!(
                "build app; objcopy --compress-debug-sections={kind} app"
            ));
        }
    }

    #[test]
    fn old_dwarf_another_linker_and_a_static_program_have_lines() {
        assert_has_lines("build app -gdwarf-2");
        assert_has_lines("build app -fuse-ld=gold -Wl,--gdb-index");
        assert_has_lines("build app -static");
    }

    #[test]
    fn dwarf_needs_neither_a_symbol_table_nor_an_index_of_addresses() {
        assert_has_lines(
            "build app; objcopy -S --keep-section='.debug_*' app; objcopy -R .debug_aranges app",
        );
    }

    #[test]
    fn a_supplement_is_found_by_either_kind_of_link() {
        for flag in ["", "--dwarf-5"] {
            assert_has_lines(&format!(
                "build app; cp app twin; dwz {flag} -m common -M common app twin"
            ));
        }
    }

    #[test]
    fn debug_frame_unwinds_from_the_program_or_from_its_debug_file() {
        let build =
            "build app -fno-asynchronous-unwind-tables -fno-unwind-tables -fomit-frame-pointer";
        assert_has_lines(build);
        assert_has_lines(&format!(
            "{build}; mkdir .debug; objcopy --only-keep-debug app .debug/app.debug
             objcopy -S --add-gnu-debuglink=.debug/app.debug app"
        ));
    }

    #[test]
    fn mini_debug_info_names_a_stripped_program() {
        assert_has_names(
            "build app; objcopy --only-keep-debug app mini; objcopy -g mini; xz mini
             objcopy -S --add-section .gnu_debugdata=mini.xz app",
        );
    }

    #[test]
    fn a_program_without_section_headers_has_its_exported_names_and_unwinds() {
        let scratch = Scratch::new();
        // Zeroes `e_shoff` in the ELF header, and then `e_shnum` and `e_shstrndx`.
        prepare(
            &scratch,
            "build app -rdynamic -fomit-frame-pointer
             dd if=/dev/zero of=app bs=1 seek=40 count=8 conv=notrunc
             dd if=/dev/zero of=app bs=1 seek=60 count=4 conv=notrunc",
        );
        assert_whole(&call_of(&scratch.path("app")), "getppid ? ? ? main");
    }

    #[test]
    fn a_bare_label_in_assembly_names_the_code_after_it() {
        let scratch = Scratch::new();
        let edit =
            r"build app.s -S -g0; sed -i '/\.\(type\|size\)\s*middle/d' app.s; gcc app.s -o app";
        prepare(&scratch, edit);
        assert_whole(&call_of(&scratch.path("app")), CHAIN);
    }

    #[test]
    fn perfs_cache_stands_in_for_a_binary_that_is_gone() {
        let scratch = Scratch::new();
        let folded = prepare(
            &scratch,
            "export HOME=$PWD; build app
             perf record -q --buildid-all -e cpu-clock:u -F 199 --call-graph dwarf -o perf.data ./app spin > /dev/null
             rm app; $RTRACE export -i perf.data --format folded",
        );
        assert!(folded.contains(";main;outer;middle;leaf"), "{folded}");
        let without = run(
            &format!("export -i {} --format folded", scratch.path("perf.data")),
            &[],
        );
        assert!(!without.succeeded().stdout.contains("middle"));
    }

    #[test]
    fn perfs_cache_has_the_names_of_a_program_that_was_stripped_since() {
        let scratch = Scratch::new();
        let traced = prepare(
            &scratch,
            "export HOME=$PWD; build whole; perf buildid-cache --add whole; strip whole -o app; rm whole
             $RTRACE -k -e trace=getppid ./app 2>&1",
        );
        assert!(traced.contains("at middle (app) "), "{traced}");
        assert!(!symbols(&call_of(&scratch.path("app"))).contains("middle"));
    }
}
