//! Finished stacks: unwound and symbolized, so that they can be shown without the binaries.

use std::{
    ffi::OsStr,
    fmt,
    hash::{BuildHasher, DefaultHasher, Hash, Hasher},
    ops::Range,
    path::PathBuf,
    sync::{Arc, LazyLock},
};

use rustc_hash::FxBuildHasher;

/// A call stack. Cloning, comparing and hashing are cheap, since they do not visit the frames.
#[derive(Clone, Debug)]
pub struct Stack(Arc<StackContents>);

#[derive(Debug)]
struct StackContents {
    id: StackId,
    frames: Box<[Arc<Frame>]>,
    cut: Option<Truncation>,
}

/// A hash of a stack's contents, so equal stacks have equal ids even after a cache evicts one. It
/// is valid for one run of rtrace, and must not be stored.
#[derive(Clone, Copy, Debug, Eq, Hash, Ord, PartialEq, PartialOrd)]
pub struct StackId(pub u64);

impl Stack {
    /// Makes a stack from `frames`, innermost first.
    pub fn new(frames: impl IntoIterator<Item = Arc<Frame>>, cut: Option<Truncation>) -> Self {
        let frames: Box<[_]> = frames.into_iter().collect();
        let mut digest = DefaultHasher::new();
        cut.hash(&mut digest);
        // `DefaultHasher` is strong but slow, so it is fed one fast hash per frame.
        frames
            .iter()
            .for_each(|frame| digest.write_u64(frame.digest()));
        let id = StackId(digest.finish());
        Self(Arc::new(StackContents { id, frames, cut }))
    }

    pub fn id(&self) -> StackId {
        self.0.id
    }

    /// The frames, innermost first: the kernel's, if any, and then the program's.
    pub fn frames(&self) -> &[Arc<Frame>] {
        &self.0.frames
    }

    /// Why the stack does not reach the thread's outermost frame. `None` if it is complete.
    pub fn cut(&self) -> Option<Truncation> {
        self.0.cut
    }
}

impl PartialEq for Stack {
    fn eq(&self, other: &Self) -> bool {
        self.id() == other.id()
    }
}

impl Eq for Stack {}

impl Hash for Stack {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.id().hash(state);
    }
}

/// Why a stack's outer frames are missing.
#[derive(Clone, Copy, Debug, Eq, Hash, Ord, PartialEq, PartialOrd)]
pub enum Truncation {
    /// The stack is deeper than the part that was copied.
    TooDeep,
    /// The last frame has neither unwind tables nor a usable frame pointer.
    NoUnwindInfo,
    /// The last frame's file is gone, or is no longer the one that was mapped.
    MissingFile,
    /// The copy of the stack was lost, because a buffer was full.
    Lost,
}

impl Truncation {
    pub const ALL: [Self; 4] = [
        Self::TooDeep,
        Self::NoUnwindInfo,
        Self::MissingFile,
        Self::Lost,
    ];

    /// The name of this reason in JSON and in files.
    pub fn name(self) -> &'static str {
        match self {
            Self::TooDeep => "too_deep",
            Self::NoUnwindInfo => "no_unwind_info",
            Self::MissingFile => "missing_file",
            Self::Lost => "lost",
        }
    }
}

/// One function's part in a stack. An inlined function has a frame of its own, with the same
/// address as the frame after it.
///
/// Every string comes from the traced program, and must be escaped for wherever it is shown.
#[derive(Clone, Debug, Default, Eq, Hash, PartialEq)]
pub struct Frame {
    /// The instruction that was running; in a caller, the return address.
    pub addr: u64,
    /// The function's name, demangled.
    pub symbol: Option<Arc<str>>,
    /// `None` if nothing is known to be mapped at the address.
    pub module: Option<Arc<Module>>,
    /// The offset of `addr` in the module's file. Equal to `addr` where there is no file, as in the
    /// kernel or in JIT code.
    pub offset: u64,
    /// The range of the function that contains `addr`, in the same terms as `offset`. Empty if only
    /// the start is known.
    pub symbol_range: Option<Range<u64>>,
    pub file: Option<Arc<str>>,
    pub line: Option<u32>,
    /// The file that defines the function, if that is known and is not `file`. A function's lines
    /// can come from an included file, and a symbol table can give a file but no lines.
    pub defined_in: Option<Arc<str>>,
    /// The line at which the function begins.
    pub first_line: Option<u32>,
    /// The function was inlined into that of the next frame.
    pub inlined: bool,
    pub kernel: bool,
    /// The frame is in a KVM guest.
    pub guest: bool,
    /// Set if an interpreter or a virtual machine ran the function, and supplied its name and line.
    pub language: Option<Language>,
}

/// Everything that reports, exports and recordings need to know about a language.
pub struct LanguageFacts {
    /// The language's name in JSON. In brackets, it is also the module of the language's frames.
    pub name: &'static str,
    /// The language's name in legends.
    pub title: &'static str,
    /// The red, green and blue of the language's frames in pictures.
    pub color: [u8; 3],
    /// The bit that marks the language's frames in a recording. It must never change.
    pub recording_flag: u64,
    /// A frame belongs to a library if the path of its source file contains one of these.
    pub library_paths: &'static [&'static str],
    /// A frame belongs to a library if its symbol starts with one of these.
    pub library_symbols: &'static [&'static str],
    /// A native frame belongs to the runtime if its module's name starts with one of these.
    pub runtime_modules: &'static [&'static str],
}

macro_rules! languages {
    ($($language:ident { $($facts:tt)* })*) => {
        /// A language whose frames are named by an interpreter or a virtual machine.
        #[derive(Clone, Copy, Debug, Eq, Hash, Ord, PartialEq, PartialOrd)]
        pub enum Language {
            $($language),*
        }

        impl Language {
            pub const ALL: &[Self] = &[$(Self::$language),*];

            pub const fn facts(self) -> &'static LanguageFacts {
                match self {
                    $(Self::$language => &LanguageFacts { $($facts)* }),*
                }
            }
        }
    };
}

languages! {
    Python {
        name: "python",
        title: "Python",
        color: [95, 160, 223],
        recording_flag: 8,
        library_paths: &["/lib/python", "/lib64/python", "-packages/", "<frozen "],
        library_symbols: &[],
        runtime_modules: &[],
    }
    Java {
        name: "java",
        title: "Java",
        color: [85, 195, 95],
        recording_flag: 16,
        library_paths: &[],
        library_symbols: &["java.", "javax.", "jdk.", "sun.", "com.sun."],
        runtime_modules: &["libjvm"],
    }
    JavaScript {
        name: "javascript",
        title: "JavaScript",
        color: [200, 215, 70],
        recording_flag: 256,
        library_paths: &["node:", "/node_modules/"],
        library_symbols: &[],
        runtime_modules: &[],
    }
}

impl Language {
    /// The language's name in JSON.
    pub fn name(self) -> &'static str {
        self.facts().name
    }

    /// The module of the language's frames, such as `[python]`.
    pub fn module(self) -> Arc<Module> {
        static MODULES: LazyLock<Vec<Arc<Module>>> = LazyLock::new(|| {
            let module = |it: &Language| Module::fileless(&format!("[{}]", it.name()));
            Language::ALL.iter().map(module).collect()
        });
        MODULES[self as usize].clone()
    }
}

/// The kind of code that a frame ran. Flame graphs and exports give each kind its own colour.
#[derive(Clone, Copy, Debug, Eq, Hash, Ord, PartialEq, PartialOrd)]
pub enum CodeKind {
    Language(Language),
    Jit,
    Native,
    Kernel,
}

impl CodeKind {
    pub fn title(self) -> &'static str {
        match self {
            Self::Language(language) => language.facts().title,
            Self::Jit => "JIT",
            Self::Native => "Native",
            Self::Kernel => "Kernel",
        }
    }
}

impl Frame {
    /// A function of an interpreter or a virtual machine. It has no address of its own.
    pub fn of_language(
        language: Language,
        symbol: Arc<str>,
        file: Option<Arc<str>>,
        line: Option<u32>,
    ) -> Self {
        Self {
            symbol: Some(symbol),
            module: Some(language.module()),
            file,
            line,
            language: Some(language),
            ..Self::default()
        }
    }

    pub fn code_kind(&self) -> CodeKind {
        match (self.language, self.module.as_ref().map(|it| &*it.name)) {
            (Some(language), _) => CodeKind::Language(language),
            _ if self.kernel => CodeKind::Kernel,
            (_, Some(Module::JIT | Module::ANON)) => CodeKind::Jit,
            _ => CodeKind::Native,
        }
    }

    /// Whether this frame is merged into the next one in views that hide inlined functions. A
    /// virtual machine inlines a method only some of the time, so its methods are never merged.
    pub fn is_folded(&self) -> bool {
        self.inlined && self.language.is_none()
    }

    /// The source file of the function as a whole.
    pub fn function_file(&self) -> Option<&Arc<str>> {
        self.defined_in.as_ref().or(self.file.as_ref())
    }

    fn digest(&self) -> u64 {
        let module = self
            .module
            .as_ref()
            .map(|it| (it.path.as_os_str(), &it.build_id));
        let code = (
            self.addr,
            self.offset,
            &self.symbol_range,
            self.inlined,
            self.kernel,
            self.language,
            self.first_line,
        );
        FxBuildHasher.hash_one((code, &self.symbol, &self.file, self.line, module))
    }

    /// The frame's display name, unescaped: the symbol, or else `module+0xoffset`, or else the
    /// address.
    pub fn label(&self) -> impl fmt::Display + '_ {
        fmt::from_fn(|formatter| match (&self.symbol, &self.module) {
            (Some(symbol), _) => formatter.write_str(symbol),
            (None, Some(module)) => write!(formatter, "{}+{:#x}", module.name, self.offset),
            (None, None) => write!(formatter, "{:#x}", self.addr),
        })
    }
}

/// A binary, or another container of code such as the kernel or a JIT's memory.
#[derive(Clone, Debug, Eq, Hash, Ord, PartialEq, PartialOrd)]
pub struct Module {
    /// A file name such as `libc.so.6`, or a name in brackets: `[kernel]`, `[vdso]`, `[jit]`,
    /// `[anon]` or a kernel module.
    pub name: String,
    /// The path in the process's mount namespace. Equal to `name` if the module is not a file.
    pub path: PathBuf,
    /// The GNU build id. Empty if the file has none, or could not be read.
    pub build_id: Vec<u8>,
}

impl Module {
    /// The module of JIT code whose function is known. Unnamed JIT code is in [`Self::ANON`].
    pub const JIT: &str = "[jit]";
    pub const ANON: &str = "[anon]";

    pub fn fileless(name: &str) -> Arc<Self> {
        Arc::new(Self::new(name.into(), Vec::new()))
    }

    pub fn new(path: PathBuf, build_id: Vec<u8>) -> Self {
        let name = path.file_name().unwrap_or(OsStr::new(Self::ANON));
        let name = name.to_string_lossy().into_owned();
        Self {
            name,
            path,
            build_id,
        }
    }
}
