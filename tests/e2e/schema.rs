//! The JSON schema: it is consistent, it keeps every released field, and real traces match it.

mod host {
    use crate::harness::{Live, Process, Scratch, command, program, run};
    use rtrace_format::{json::member_schema::JsonType, schema};
    use serde_json::{Value, json};
    use std::{
        collections::{BTreeMap, BTreeSet},
        env, fs,
        path::Path,
    };
    use syn::{Pat, visit::Visit};

    /// A type's name in tests/released/fields.txt, such as `string` or `object[]`.
    fn spelt(ty: &JsonType) -> String {
        match ty {
            JsonType::Array(element) => spelt(element) + "[]",
            _ => ty.name().to_owned(),
        }
    }

    /// Every key path in the schema, with each type that it has in any line.
    fn key_paths() -> BTreeMap<String, BTreeSet<String>> {
        let mut paths = BTreeMap::<_, BTreeSet<_>>::new();
        for member in rtrace_reports::json_lines()
            .iter()
            .flat_map(|line| &line.members)
        {
            for (path, ty) in member.key_paths() {
                paths.entry(path).or_default().insert(spelt(ty));
            }
        }
        for args in schema::calls().values() {
            for (path, ty) in args.key_paths() {
                let types = paths.entry(format!("args.{path}")).or_default();
                types.insert(spelt(ty));
            }
        }
        paths
    }

    /// Validates lines with Python's jsonschema, and returns its error for each line that it
    /// rejects.
    fn rejected(lines: &[Value]) -> Vec<String> {
        const VALIDATE: &str = "import json, sys
from jsonschema import Draft202012Validator as Validator
schema = json.load(open(sys.argv[1]))
validator = Validator(schema)
for line in json.load(open(sys.argv[2])):
    error = next(validator.iter_errors(line), None)
    if error: print(error.message[:200], 'in', json.dumps(line)[:500])";
        let scratch = Scratch::new();
        let schema = scratch.write("schema", run("schema", &[]).succeeded().stdout);
        let lines = scratch.write("lines", json!(lines).to_string());
        let mut python = command(&["/usr/bin/python3", "-c", VALIDATE, &schema, &lines]);
        let errors = Process::start(&mut python).finish().succeeded().stdout;
        errors.lines().map(str::to_owned).collect()
    }

    /// A line's structure without its values, used to find lines of the same shape.
    fn outline(value: &Value) -> String {
        match value {
            Value::Object(members) => {
                let member = |(key, value)| format!("{key}({})", outline(value));
                members.iter().map(member).collect()
            }
            Value::Array(items) => {
                Vec::from_iter(BTreeSet::from_iter(items.iter().map(outline))).concat()
            }
            other => format!("{:?}", std::mem::discriminant(other)),
        }
    }

    #[test]
    fn each_key_path_has_one_type_over_all_lines_and_calls() {
        let paths = key_paths();
        for (path, types) in &paths {
            assert!(types.len() == 1, "{path}: {types:?}");
            assert!(!types.iter().any(|ty| ty.starts_with("null")), "{path}");
        }
        assert!(paths.len() < 1000, "{} key paths", paths.len());
    }

    /// For each type of line and each call, its key paths with their types.
    fn fields() -> BTreeMap<String, BTreeSet<String>> {
        let typed = |paths: Vec<(String, &JsonType)>| -> BTreeSet<_> {
            let field = |(path, ty)| format!("{path}:{}", spelt(ty));
            paths.into_iter().map(field).collect()
        };
        let mut fields = BTreeMap::new();
        for line in rtrace_reports::json_lines() {
            let own = line.members.iter().filter(|member| member.key != "args");
            let paths = own.flat_map(|member| member.key_paths()).collect();
            fields.insert(line.name.to_owned(), typed(paths));
        }
        for (name, args) in schema::calls() {
            fields.insert(format!("{name}()"), typed(args.key_paths()));
        }
        fields
    }

    /// Run this test with `ADD_FIELDS=1` to add new fields to the list. Never remove a field from
    /// it.
    #[test]
    fn no_released_field_has_gone_or_changed_its_type() {
        let list = concat!(env!("CARGO_MANIFEST_DIR"), "/../tests/released/fields.txt");
        let (released, fields) = (fs::read_to_string(list).unwrap(), fields());
        for line in released.lines() {
            let mut words = line.split(' ');
            let owner = words.next().unwrap();
            let now = fields.get(owner).expect(owner);
            words.for_each(|field| assert!(now.contains(field), "{owner} had {field}"));
        }
        let line = |(owner, fields): (String, BTreeSet<_>)| {
            Vec::from_iter([owner].into_iter().chain(fields)).join(" ") + "\n"
        };
        let current: String = fields.into_iter().map(line).collect();
        if env::var_os("ADD_FIELDS").is_some() {
            fs::write(list, &current).unwrap();
        }
        assert!(
            current == fs::read_to_string(list).unwrap(),
            "there are new fields: run this again with ADD_FIELDS=1"
        );
    }

    #[test]
    fn the_manual_names_every_member_of_every_line() {
        let page = include_str!("../../docs/json.md");
        for line in rtrace_reports::json_lines() {
            let rows = [
                &format!("| `{}` |", line.name),
                "| Any line |",
                "| About a thread |",
                "| Any event |",
            ];
            let rows: String = page
                .lines()
                .filter(|row| rows.iter().any(|start| row.starts_with(start)))
                .collect();
            for member in line.members.iter().filter(|it| !it.key.ends_with("_b64")) {
                let key = &member.key;
                assert!(rows.contains(&format!("`{key}`")), "{}.{key}", line.name);
            }
        }
    }

    /// Counts the `match` expressions that name a kind of event and also have a wildcard arm.
    #[derive(Default)]
    struct WildcardMatches(usize);

    impl Visit<'_> for WildcardMatches {
        fn visit_expr_match(&mut self, expression: &syn::ExprMatch) {
            struct NamesKind(bool);
            impl Visit<'_> for NamesKind {
                fn visit_path(&mut self, path: &syn::Path) {
                    let owner = path.segments.iter().rev().nth(1);
                    let kinds = ["Kind", "EventType", "Shown"];
                    self.0 |= owner.is_some_and(|it| kinds.iter().any(|kind| it.ident == kind));
                }
            }
            fn takes_all(pattern: &Pat) -> bool {
                match pattern {
                    Pat::Wild(_) => true,
                    Pat::Ident(name) => name.ident != "None",
                    Pat::Tuple(tuple) => tuple.elems.iter().all(takes_all),
                    _ => false,
                }
            }
            let (arms, mut names_kind) = (&expression.arms, NamesKind(false));
            arms.iter().for_each(|arm| names_kind.visit_pat(&arm.pat));
            let has_wildcard = arms.iter().any(|arm| takes_all(&arm.pat));
            self.0 += usize::from(names_kind.0 && has_wildcard);
            syn::visit::visit_expr_match(self, expression);
        }
    }

    fn wildcard_matches(source: &str) -> usize {
        let mut found = WildcardMatches::default();
        found.visit_file(&syn::parse_file(source).unwrap());
        found.0
    }

    #[test]
    fn no_match_on_a_kind_of_event_can_swallow_a_new_one() {
        let swallowing = "fn f() { match (kind, task) { (Kind::Exit(_), _) => {} _ => {} } }";
        assert_eq!(wildcard_matches(swallowing), 1);
        let tracer = Path::new(env!("CARGO_MANIFEST_DIR"));
        let stages = "model decode analysis format writer reports export".split(' ');
        let mut left = Vec::from_iter(stages.map(|stage| tracer.join(stage).join("src")));
        while let Some(path) = left.pop() {
            match fs::read_dir(&path) {
                Ok(entries) => left.extend(entries.map(|entry| entry.unwrap().path())),
                Err(_) => {
                    let text = fs::read_to_string(&path).unwrap();
                    assert_eq!(wildcard_matches(&text), 0, "{path:?}");
                }
            }
        }
    }

    #[test]
    fn the_index_template_maps_every_key_path() {
        let template = run("schema --format opensearch", &[]).succeeded().stdout;
        let template: Value = serde_json::from_str(&template).unwrap();
        for (path, types) in key_paths() {
            let mappings = &template["template"]["mappings"];
            let keys = path.split('.');
            let mapping = keys.fold(mappings, |outer, key| &outer["properties"][key]);
            let stored_as = match mapping["type"].as_str().unwrap_or("nothing") {
                "keyword" | "binary" | "date_nanos" => "string",
                "long" => "integer",
                "double" => "number",
                other => other,
            };
            assert_eq!(
                stored_as,
                types.first().unwrap().trim_end_matches(['[', ']']),
                "{path}"
            );
        }
    }

    #[test]
    fn real_lines_of_every_type_are_valid() {
        let scratch = Scratch::new();
        let [assorted, odd_bytes, burn, uring] =
            ["assorted", "odd_bytes", "burn", "uring"].map(program);
        let folder = scratch.folder();
        let script =
            format!("cd {folder}; {assorted} .; {odd_bytes}; {burn}; {uring}; sleep 1.2; kill $$");
        let mut lines = Vec::new();
        for options in [
            "--sched --faults --sample --uring -k -yy -v -i -C --per-thread --tag a=b --identify",
            "--why",
            "--tree",
            "--touched",
            "-e open",
            "-C -e sched:sched_switch,sched:sched_process_exec,timer:hrtimer_expire_entry",
            "--rate-limit 1 -C --interval 100ms",
        ] {
            lines.extend(Live::start(options, &["sh", "-c", &script]).finish().lines);
        }
        let probes = "--no-samples --func typed --func escape --usdt shop:sale";
        let (file, _) = crate::recording::record(&scratch, "data", probes, &[&program("probed")]);
        lines.extend(crate::recording::script(&format!("-C -i {file}")).lines);
        let allocates = ["/usr/bin/python3", "-c", "bytearray(1 << 24)"];
        let (file, _) = crate::recording::record(&scratch, "heap", "--heap", &allocates);
        lines.extend(crate::recording::script(&format!("-i {file}")).lines);
        let guest = concat!(env!("CARGO_MANIFEST_DIR"), "/../tests/recordings/kvm.data");
        lines.extend(crate::recording::script(&format!("--guest -i {guest}")).lines);
        lines.extend(crate::harness::trace("--requests -C -k", &[&program("answers")]).lines);
        let leaks = ["sh", "-c", "exec 7</dev/null"];
        lines.extend(crate::harness::trace("--touched -k", &leaks).lines);
        let (parent, _) = crate::wait_chains::unread_child();
        let options = format!("--why --timeout 1s --descendants -p {}", parent.pid());
        lines.extend(Live::attach(&options).finish().lines);
        let waits = "import asyncio; asyncio.run(asyncio.sleep(99))";
        let timed = Live::start("--why -k --timeout 2s", &["/usr/bin/python3", "-c", waits]);
        lines.extend(timed.finish().lines);
        let counted = run("stat --json -r 2", &["true"]).succeeded().stdout;
        lines.extend(counted.lines().map(|line| line.parse::<Value>().unwrap()));
        // The validator takes 10 ms for each call, so keep one line of each shape.
        let mut seen = BTreeSet::new();
        lines.retain(|line| {
            seen.insert(format!("{}{}{}", line["type"], line["name"], outline(line)))
        });
        assert_eq!(rejected(&lines), [""; 0]);
        for kind in rtrace_reports::json_lines().iter().map(|line| line.name) {
            assert!(lines.iter().any(|line| line["type"] == kind), "no {kind}");
        }
    }

    #[test]
    fn the_schema_rejects_wrong_lines() {
        let good = json!({
            "ts": "2026-01-02T03:04:05.000000006Z", "seq": 1, "type": "syscall", "pid": 2, "tid": 2,
            "comm": "a", "name": "close", "args": { "fd": 3 }, "ret": 0, "dur_ns": null,
        });
        let mut lines = vec![good.clone()];
        for (key, wrong) in [
            ("ts", json!("2026-01-02T03:04:05Z")),
            ("type", json!("other")),
            ("pid", json!(null)),
            ("ret", json!("0")),
            ("args", json!({ "fd": "3" })),
            ("args", json!({ "path": "/" })),
            ("tags", json!({ "port": 80 })),
            ("extra", json!(1)),
        ] {
            lines.push(good.clone());
            lines.last_mut().unwrap()[key] = wrong;
        }
        assert_eq!(rejected(&lines).len(), lines.len() - 1);
    }
}
