//! Tells the frames of frameworks and standard libraries from the program's own.

use rtrace_model::{Frame, Language};

/// Java has no paths to go by, so only these well-known packages count as frameworks.
const JAVA_FRAMEWORKS: [&str; 24] = [
    "akka",
    "ch.qos.logback",
    "com.fasterxml",
    "com.google.common",
    "com.mysql",
    "com.zaxxer",
    "io.grpc",
    "io.micronaut",
    "io.netty",
    "io.quarkus",
    "io.undertow",
    "io.vertx",
    "jakarta",
    "kotlin",
    "kotlinx",
    "okhttp3",
    "org.apache",
    "org.eclipse.jetty",
    "org.glassfish",
    "org.hibernate",
    "org.postgresql",
    "org.springframework",
    "reactor",
    "scala",
];
/// The folders of Go's standard library that have frames in the stacks of most programs.
const GO_STANDARD: [&str; 17] = [
    "bufio", "compress", "context", "crypto", "database", "encoding", "fmt", "internal", "io",
    "log", "net", "os", "reflect", "runtime", "sync", "syscall", "testing",
];

const STARTUP: [&str; 8] = [
    "_start",
    "__libc_start_main",
    "__libc_start_main_impl",
    "__libc_start_call_main",
    "start_thread",
    "clone",
    "clone3",
    "call_stub",
];

/// Whose code a frame is in.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub enum Origin<'a> {
    /// The program's own code, or code that is not known to be anyone else's.
    Own,
    /// The kernel, the C library and the like. Their few frames say what a thread was doing.
    System,
    /// What calls `main` or a thread's function. It is the same in every stack.
    Startup,
    /// A language's runtime or standard library, with its name.
    Standard(&'a str),
    /// An installed package, with its name.
    Package(&'a str),
}

impl<'a> Origin<'a> {
    pub fn of(frame: &'a Frame) -> Self {
        let symbol = frame.symbol.as_deref().unwrap_or_default();
        let file = frame.file.as_deref().unwrap_or_default();
        let Some(language) = frame.language else {
            return Self::of_native(frame, symbol, file);
        };
        let (package, standard) = match language {
            Language::Python => (folder_after(file, "-packages/"), "Python's library"),
            Language::JavaScript => (folder_after(file, "/node_modules/"), "Node"),
            Language::Java => {
                let has = |it: &&str| {
                    symbol
                        .strip_prefix(it)
                        .is_some_and(|it| it.starts_with('.'))
                };
                (JAVA_FRAMEWORKS.into_iter().find(has), "the JDK")
            }
        };
        let facts = language.facts();
        let is_standard = facts.library_paths.iter().any(|it| file.contains(it))
            || (facts.library_symbols.iter()).any(|it| symbol.starts_with(it));
        match package {
            Some(name) => Self::Package(name.trim_end_matches(".py")),
            None if is_standard => Self::Standard(standard),
            None => Self::Own,
        }
    }

    fn of_native(frame: &'a Frame, symbol: &'a str, file: &'a str) -> Self {
        let module = frame.module.as_ref();
        let name = module.map_or("[", |it| &it.name);
        let path = module.and_then(|it| it.path.to_str()).unwrap_or_default();
        let begins = |starts: &[&str]| starts.iter().any(|it| name.starts_with(it));
        if !frame.kernel && STARTUP.contains(&symbol) {
            Self::Startup
        } else if frame.kernel
            || begins(&["[", "libc.", "ld-", "libpthread", "libpython", "python"])
        {
            Self::System
        } else if path.contains("/lib-dynload/") {
            Self::Standard("Python's library")
        } else if name == "node" || begins(&["libnode", "libuv"]) {
            Self::Standard("Node")
        } else if name == "java" || begins(&["libjvm", "libjava", "libjli"]) {
            Self::Standard("the JDK")
        } else if file.ends_with(".go") || file.ends_with(".s") {
            Self::of_go(symbol, file)
        } else if file.starts_with("/rustc/") || file.starts_with("library/") {
            Self::Standard("Rust's library")
        } else if let Some((_, rest)) = file.split_once("/registry/src/") {
            // The registry's folder is followed by the crate's name and version.
            let folder = rest.split('/').nth(1).unwrap_or(rest);
            Self::Package(folder.rsplit_once('-').map_or(folder, |it| it.0))
        } else {
            folder_after(path, "-packages/").map_or(Self::Own, Self::Package)
        }
    }

    fn of_go(symbol: &'a str, file: &'a str) -> Self {
        let top = symbol.split(['.', '/']).next().unwrap_or_default();
        // A dependency is in a folder such as `gin@v1.9.1`, even with `-trimpath`.
        if let Some((module, _)) = file.split_once("@v").filter(|_| top != "main") {
            let is_version = |it: &&str| {
                it.strip_prefix('v')
                    .is_some_and(|it| it.parse::<u8>().is_ok())
            };
            let name = module.rsplit('/').find(|it| !is_version(it));
            if name != Some("toolchain") {
                return Self::Package(name.unwrap_or(module));
            }
        }
        match file.split_once("/vendor/") {
            _ if GO_STANDARD.contains(&top) => Self::Standard("Go's library"),
            Some((_, rest)) => Self::Package(rest.rsplit('/').nth(1).unwrap_or(rest)),
            None => Self::Own,
        }
    }

    pub fn library(self) -> Option<&'a str> {
        match self {
            Self::Standard(name) | Self::Package(name) => Some(name),
            Self::Startup => Some("start-up code"),
            Self::Own | Self::System => None,
        }
    }
}

/// The name that follows the last `marker` in `path`. That of a scoped npm package has two parts.
fn folder_after<'a>(path: &'a str, marker: &str) -> Option<&'a str> {
    let (_, rest) = path.rsplit_once(marker)?;
    let end = rest
        .match_indices('/')
        .nth(usize::from(rest.starts_with('@')));
    Some(end.map_or(rest, |(end, _)| &rest[..end]))
}
