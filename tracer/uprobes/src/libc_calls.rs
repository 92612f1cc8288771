//! The signatures of the C library functions that people trace most often.

use rtrace_model::{Signature, ValueType};

/// The names, the parameters and the result. A type is one letter: see [`value_type`].
const CALLS: &[(&str, &str, char)] = &[
    ("malloc valloc", "z:size", 'p'),
    ("calloc", "z:count z:size", 'p'),
    ("realloc", "p:ptr z:size", 'p'),
    ("aligned_alloc memalign", "z:alignment z:size", 'p'),
    ("posix_memalign", "p:memptr z:alignment z:size", 'i'),
    ("free freeaddrinfo", "p:ptr", 'v'),
    ("strcmp strcasecmp strcoll", "s:s1 s:s2", 'i'),
    ("strncmp strncasecmp", "s:s1 s:s2 z:n", 'i'),
    ("strlen", "s:s", 'z'),
    ("strchr strrchr", "s:s i:c", 's'),
    ("strstr", "s:haystack s:needle", 's'),
    ("strcpy strcat", "p:dest s:src", 's'),
    ("memcpy memmove", "p:dest p:src z:n", 'p'),
    ("memset memchr", "p:s i:c z:n", 'p'),
    ("memcmp", "p:s1 p:s2 z:n", 'i'),
    ("strdup", "s:s", 's'),
    ("getenv secure_getenv", "s:name", 's'),
    ("setenv", "s:name s:value i:overwrite", 'i'),
    ("unsetenv", "s:name", 'i'),
    ("setlocale", "i:category s:locale", 's'),
    ("getaddrinfo", "s:node s:service p:hints p:res", 'i'),
    ("gethostbyname getpwnam getgrnam", "s:name", 'p'),
    ("getpwuid getgrgid", "u:id", 'p'),
    ("fopen fopen64", "s:path s:mode", 'p'),
    ("popen", "s:command s:mode", 'p'),
    ("fdopen", "i:fd s:mode", 'p'),
    ("fclose fflush pclose", "p:stream", 'i'),
    ("fread fwrite", "p:ptr z:size z:count p:stream", 'z'),
    ("fgets", "p:buf i:size p:stream", 's'),
    ("fputs", "s:s p:stream", 'i'),
    ("puts atoi system", "s:s", 'i'),
    ("printf", "s:format", 'i'),
    ("fprintf", "p:stream s:format", 'i'),
    ("snprintf", "p:buf z:size s:format", 'i'),
    ("syslog", "i:priority s:format", 'v'),
    ("strtol", "s:s p:end i:base", 'l'),
    ("strtoul", "s:s p:end i:base", 'z'),
    ("open open64", "s:path i:flags", 'i'),
    ("access", "s:path i:mode", 'i'),
    ("stat lstat stat64 lstat64", "s:path p:statbuf", 'i'),
    ("read write", "i:fd p:buf z:count", 'l'),
    ("close fsync fdatasync", "i:fd", 'i'),
    ("connect bind", "i:fd p:addr u:addrlen", 'i'),
    ("opendir", "s:path", 'p'),
    ("readdir readdir64", "p:dir", 'p'),
    ("realpath", "s:path p:resolved", 's'),
    ("dlopen", "s:path i:flags", 'p'),
    ("dlsym", "p:handle s:symbol", 'p'),
    ("qsort", "p:base z:count z:size p:compare", 'v'),
    ("sleep", "u:time", 'u'),
    ("usleep", "u:time", 'i'),
    ("pthread_create", "p:thread p:attr p:start p:arg", 'i'),
    ("pthread_join", "p:thread p:result", 'i'),
    (
        "pthread_mutex_lock pthread_mutex_trylock pthread_mutex_unlock",
        "p:mutex",
        'i',
    ),
    ("pthread_cond_wait", "p:cond p:mutex", 'i'),
    ("fork getpid getppid rand", "", 'i'),
    ("exit", "i:status", 'v'),
    ("abort", "", 'v'),
];

fn value_type(letter: char) -> ValueType {
    match letter {
        'i' => ValueType::Signed(4),
        'u' => ValueType::Unsigned(4),
        'l' => ValueType::Signed(8),
        'z' => ValueType::Unsigned(8),
        'p' => ValueType::Pointer,
        's' => ValueType::String,
        _ => ValueType::Void,
    }
}

pub fn signature(name: &str) -> Option<Signature> {
    let (_, parameters, result) = CALLS
        .iter()
        .find(|(names, ..)| names.split(' ').any(|it| it == name))?;
    let parameter = |text: &str| Some((text.get(2..)?.into(), value_type(text.chars().next()?)));
    Some((
        parameters.split(' ').filter_map(parameter).collect(),
        value_type(*result),
    ))
}

/// Whether the file with this name is glibc or musl, and not a library such as `libc-client.so`.
pub fn is_libc(file: &str) -> bool {
    ["libc.so", "libc-2.", "libc.musl", "ld-musl"]
        .iter()
        .any(|start| file.starts_with(start))
}

/// Whether a replacement allocator defines this function too.
pub fn is_allocator_call(name: &str) -> bool {
    name.ends_with("alloc") || name.ends_with("memalign") || name == "free"
}

pub fn is_libc_call(name: &str) -> bool {
    signature(name).is_some()
}
