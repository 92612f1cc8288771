//! Tests of the folding of frames.

use std::sync::Arc;

use crate::timeline::{frames::StackTexts, libraries::Origin};
use rtrace_model::{Frame, Language, Module, Stack};

fn python(symbol: &str, file: &str) -> Frame {
    Frame::of_language(Language::Python, symbol.into(), Some(file.into()), Some(1))
}

fn native(symbol: &str, file: &str) -> Frame {
    Frame {
        symbol: Some(symbol.into()),
        file: Some(file.into()),
        module: Some(Arc::new(Module::new("/bin/app".into(), Vec::new()))),
        ..Frame::default()
    }
}

fn lines(frames: impl IntoIterator<Item = Frame>, width: Option<usize>) -> Vec<String> {
    let mut out = Vec::new();
    let stack = Stack::new(frames.into_iter().map(Arc::new), None);
    StackTexts::new(true, width).write(&mut out, &stack);
    let text = String::from_utf8(out).unwrap();
    text.lines().map(|it| it.trim_start().to_owned()).collect()
}

fn in_package(name: &'static str, count: usize) -> impl Iterator<Item = Frame> {
    (0..count).map(move |it| {
        python(
            &format!("{name}{it}"),
            &format!("/site-packages/{name}/a.py"),
        )
    })
}

fn names(lines: &[String]) -> Vec<&str> {
    lines
        .iter()
        .map(|it| it.split(" (").next().unwrap())
        .collect()
}

#[test]
fn the_innermost_frames_the_programs_own_and_what_they_call_are_kept() {
    let frames = in_package("redis", 8).chain([python("price", "/srv/shop.py")]);
    let frames = frames
        .chain(in_package("fastapi", 2))
        .chain(in_package("uvicorn", 9))
        .chain([native("_start", "start.S")]);
    let expected = [
        "at redis0",
        "at redis1",
        "at redis2",
        "… 4 frames in redis",
        "at redis7",
        "at price",
        "… 12 frames in fastapi, uvicorn and start-up code",
    ];
    assert_eq!(names(&lines(frames, None)), expected);
}

#[test]
fn an_installed_program_keeps_its_innermost_frames() {
    let standard = (0..7).map(|it| python(&format!("s{it}"), "/usr/lib/python3.11/socket.py"));
    let frames = standard
        .chain(in_package("pip", 9))
        .chain([python("<module>", "/bin/pip")]);
    let expected = [
        "at s0",
        "at s1",
        "at s2",
        "… 4 frames in Python's library",
        "at pip0",
        "at pip1",
        "at pip2",
        "… 5 frames in pip",
        "at pip8",
        "at <module>",
    ];
    assert_eq!(names(&lines(frames, None)), expected);
}

#[test]
fn recursion_is_folded_whatever_its_pattern() {
    let frames = "abcabbcacbcabd"
        .chars()
        .map(|it| python(&it.to_string(), "/a.py"));
    let expected = [
        "at a",
        "at b",
        "at c",
        "… 10 more frames of a, b and c",
        "at d",
    ];
    assert_eq!(names(&lines(frames, None)), expected);
}

#[test]
fn a_frame_loses_its_outer_folders_to_fit_a_terminal() {
    let frame = python("Basket.price", "/srv/releases/2024/shop/basket.py");
    assert_eq!(
        lines([frame], Some(48)),
        ["at Basket.price …/2024/shop/basket.py:1"]
    );
}

#[test]
fn each_languages_packages_are_recognised() {
    let java = |symbol: &str| Frame::of_language(Language::Java, symbol.into(), None, None);
    let script =
        |file: &str| Frame::of_language(Language::JavaScript, "f".into(), Some(file.into()), None);
    for (frame, origin) in [
        (
            python("f", "/usr/lib/python3/dist-packages/six.py"),
            Origin::Package("six"),
        ),
        (
            script("/app/node_modules/a/node_modules/@koa/router/x.js"),
            Origin::Package("@koa/router"),
        ),
        (script("node:events"), Origin::Standard("Node")),
        (script("/app/server.js"), Origin::Own),
        (
            java("org.springframework.web.Filter.run"),
            Origin::Package("org.springframework"),
        ),
        (java("java.lang.Thread.run"), Origin::Standard("the JDK")),
        (java("scalable.Shop.run"), Origin::Own),
        (
            native(
                "github.com/a/chi/v5.Serve",
                "/go/pkg/mod/github.com/a/chi/v5@v5.0.1/mux.go",
            ),
            Origin::Package("chi"),
        ),
        (
            native(
                "net/http.(*conn).serve",
                "/usr/lib/go/src/net/http/server.go",
            ),
            Origin::Standard("Go's library"),
        ),
        (
            native("github.com/me/shop.Price", "/src/shop/price.go"),
            Origin::Own,
        ),
        (
            native(
                "tokio::run",
                "/.cargo/registry/src/index/tokio-util-1.2.3/src/lib.rs",
            ),
            Origin::Package("tokio-util"),
        ),
        (native("main", "main.c"), Origin::Own),
    ] {
        assert_eq!(Origin::of(&frame), origin, "{frame:?}");
    }
}
