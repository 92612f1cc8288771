//! Folded stacks, and the flame graphs that inferno draws from them.

use std::{
    collections::BTreeMap,
    io::{self, Write},
    rc::Rc,
};

use inferno::flamegraph::{self, Options, TextTruncateDirection, color::BackgroundColor};
use rustc_hash::{FxHashMap, FxHashSet};

use super::palette::FlamePalette;
use rtrace_analysis::{
    identity::Functions,
    profile::{Measure, Profile, Weight},
};
use rtrace_format::amount::{gaps, headline};
use rtrace_model::{Frame, Language, NoticeBoard, failure::printable};

/// The root of a stack whose outer frames are missing.
const CUT: &str = "[truncated]";
/// In a differential graph, the root of the stacks that have lost most of their weight.
const VANISHED: &str = "[vanished]";
/// In a differential graph, the colour of a box that grew although its function did not.
const MOVED: &str = "rgb(205,205,205)";

/// The widest title, in columns. It fits between Reset Zoom and Search in a window of 960 pixels.
const TITLE_COLUMNS: usize = 72;

/// Weights by stack. Keys are sorted frame by frame and not as joined text, so that `a.1` does not
/// come between `a` and `a;b`.
type Folded = BTreeMap<Vec<Rc<str>>, Weight>;

struct FlameStyle<'a> {
    /// Whether each stack starts with the thread's name.
    comm: bool,
    /// Whether every Python or JavaScript function has its file, and not only those that need it.
    files: bool,
    palette: Option<&'a mut FlamePalette>,
}

/// Writes one line per stack: the thread's name, the frames from outermost to innermost, and the
/// weight.
pub fn write_folded(profile: &Profile, mut out: impl Write) -> io::Result<()> {
    let style = FlameStyle {
        comm: true,
        files: false,
        palette: None,
    };
    for (names, weight) in fold(profile, &Functions::of_profile(profile), style) {
        let width = width(&profile.measure, weight);
        writeln!(out, "{} {width}", names.join(";"))?;
    }
    Ok(())
}

/// Writes a flame graph as an SVG that can be searched and zoomed.
pub fn write_svg(profile: &Profile, title: &str, out: impl Write) -> io::Result<()> {
    let mut palette = FlamePalette::default();
    let style = FlameStyle {
        comm: true,
        files: true,
        palette: Some(&mut palette),
    };
    let line = |(names, weight): (Vec<Rc<str>>, _)| {
        format!("{} {}", names.join(";"), width(&profile.measure, weight))
    };
    let mut options = options(title, &headline(profile));
    options.count_name = match &profile.measure {
        Measure::Samples { is_clock: true, .. } => "samples".into(),
        measure => unit(measure),
    };
    let folded = fold(profile, &Functions::of_profile(profile), style);
    let lines = folded.into_iter().map(line).collect();
    // inferno looks up the colour of the root box, "all", under an empty name.
    palette.leave_neutral("");
    let legend = palette.legend();
    options.palette_map = Some(&mut palette.colors);
    draw(options, lines, &legend, out)
}

/// Writes a differential flame graph. Widths come from `after`. A box is red if the function's own
/// weight grew, and blue if it shrank. The weights of `before` are first multiplied by `scale`.
///
/// A stack that lost most of its weight would be too narrow to see, so what it lost is drawn too,
/// under [`VANISHED`].
pub fn write_differential_svg(
    [before, after]: [&Profile; 2],
    scale: f64,
    title: &str,
    mut out: impl Write,
) -> io::Result<()> {
    // Leave out thread names: two builds of a program often have different names.
    let style = || FlameStyle {
        comm: false,
        files: true,
        palette: None,
    };
    let functions = Functions::of_two_runs([before, after]);
    let mut pairs = BTreeMap::<_, [u64; 2]>::new();
    for (side, (profile, scale)) in [(before, scale), (after, 1.0)].into_iter().enumerate() {
        for (names, weight) in fold(profile, &functions, style()) {
            let scaled = value(&profile.measure, weight) as f64 * scale;
            pairs.entry(names).or_default()[side] = scaled.round() as u64;
        }
    }
    let (mut lines, mut vanished) = (Vec::new(), Vec::new());
    let mut growth = FxHashMap::<&str, i128>::default();
    for (names, &[old, new]) in &pairs {
        let (stack, lost) = (names.join(";"), old.saturating_sub(new));
        lines.push(format!("{stack} {old} {new}"));
        if lost > new {
            // inferno takes the width from the second number, and the colour from the difference.
            vanished.push(format!(
                "{VANISHED};{stack} {} {lost}",
                lost.saturating_mul(2)
            ));
        }
        if let Some(function) = names.last() {
            *growth.entry(function).or_default() += i128::from(new) - i128::from(old);
        }
    }
    lines.append(&mut vanished);
    let legend = "widths are the second run's; red grew, blue shrank, grey moved";
    let mut subtitle = format!("{}: {legend}", after.measure.name());
    for (run, profile) in [("first", before), ("second", after)] {
        subtitle.extend(gaps(profile).map(|gap| format!("; in the {run}, {gap}")));
    }
    let mut options = options(title, &subtitle);
    options.count_name = unit(&after.measure);
    let mut svg = Vec::new();
    draw(options, lines, "", &mut svg)?;
    let not_grown = growth.into_iter().filter(|it| it.1 <= 0);
    let not_grown = not_grown.map(|it| it.0).collect();
    out.write_all(without_red(&String::from_utf8_lossy(&svg), &not_grown).as_bytes())
}

/// Repaints the red boxes of `functions`. inferno colours each box by its own change, so a function
/// that got faster would be red under a new caller.
fn without_red(svg: &str, functions: &FxHashSet<&str>) -> String {
    let repaint = |part: &str| {
        let (title, shape) = part.split_once("</title><rect")?;
        let name = quick_xml::escape::unescape(title.rsplit_once(" (")?.0).ok()?;
        let (before, color) = shape.split_once("fill=\"")?;
        let (color, after) = color.split_once('"')?;
        (color.starts_with("rgb(255,") && functions.contains(&*name))
            .then(|| format!("{title}</title><rect{before}fill=\"{MOVED}\"{after}"))
    };
    let parts = svg.split_inclusive("<title>");
    parts
        .map(|it| repaint(it).unwrap_or_else(|| it.into()))
        .collect()
}

fn options<'a>(title: &str, subtitle: &str) -> Options<'a> {
    let mut options = Options::default();
    options.title = text(title);
    options.subtitle = Some(text(subtitle));
    options.bgcolors = Some(BackgroundColor::Grey);
    options.deterministic = true;
    options.text_truncate_direction = TextTruncateDirection::Right;
    // In flame chart mode inferno does not sort the lines. It reverses them, which `draw` undoes.
    options.flame_chart = true;
    options
}

/// Renders folded `lines` as an SVG. `extra` is SVG markup to draw on top of the graph.
fn draw(
    mut options: Options,
    mut lines: Vec<String>,
    extra: &str,
    mut out: impl Write,
) -> io::Result<()> {
    if lines.iter().all(|line| line.ends_with(" 0")) {
        // inferno fails on an empty profile. Draw a placeholder, so the browser has something to
        // show.
        lines = vec!["[nothing was recorded] 1".into()];
        options.count_name = "placeholder".into();
    }
    let title = std::mem::take(&mut options.title);
    options.title = shortened(&title);
    let mut svg = Vec::new();
    flamegraph::from_lines(
        &mut options,
        lines.iter().rev().map(String::as_str),
        &mut svg,
    )?;
    if let Some(element) = memchr::memmem::find(&svg, b"<text id=\"title\"")
        && let Some(length) = memchr::memchr(b'>', &svg[element..])
    {
        // The title is moved down, clear of the legend.
        let mut opening = String::from(" dy=\"7\">");
        if options.title != title {
            opening += &format!("<title>{}</title>", quick_xml::escape::escape(&title));
        }
        let bracket = element + length;
        svg.splice(bracket..=bracket, opening.bytes());
    }
    let end = memchr::memmem::rfind(&svg, b"</svg>").unwrap_or(svg.len());
    svg.splice(end..end, extra.bytes().chain(notices().into_bytes()));
    out.write_all(&svg)
}

/// The start of a title, within [`TITLE_COLUMNS`].
fn shortened(title: &str) -> String {
    let mut columns = 0;
    let first_beyond = title.char_indices().find(|(_, character)| {
        // No character before the Hangul Jamo block is two columns wide.
        columns += if *character < '\u{1100}' { 1 } else { 2 };
        columns > TITLE_COLUMNS
    });
    first_beyond.map_or(title.into(), |(end, _)| format!("{}…", &title[..end]))
}

/// SVG that says how many notices there are, and shows them as a tooltip.
fn notices() -> String {
    let notices = NoticeBoard::current().all();
    let label = match notices.len() {
        0 => return String::new(),
        1 => "1 notice".to_owned(),
        count => format!("{count} notices"),
    };
    let lines = Vec::from_iter(notices.iter().map(|notice| text(&notice.to_string())));
    format!(
        "<text id=\"notices\" x=\"10\" y=\"48\" style=\"fill:rgb(190,0,0)\">\
         <title>{}</title>{label}: point here</text>",
        quick_xml::escape::escape(lines.join("\n"))
    )
}

/// The width of a stack's box. Clock samples all have the same period, and users expect a sample
/// count, so they are counted and not summed.
fn width(measure: &Measure, weight: Weight) -> u64 {
    match measure {
        Measure::Samples { is_clock: true, .. } => weight.count,
        _ => value(measure, weight),
    }
}

fn value(measure: &Measure, weight: Weight) -> u64 {
    if measure.is_time() {
        (weight.value + 500) / 1000
    } else {
        weight.value
    }
}

fn unit(measure: &Measure) -> String {
    if measure.is_time() {
        "µs".into()
    } else if measure.is_bytes() {
        "bytes".into()
    } else {
        // The SVG's script assumes that the last parenthesis in a title starts the numbers.
        text(measure.name()).replace('(', "[").replace(')', "]")
    }
}

fn fold(profile: &Profile, functions: &Functions, mut style: FlameStyle) -> Folded {
    let mut known = FxHashMap::<*const Frame, Rc<str>>::default();
    let mut folded = Folded::new();
    for entry in profile.entries() {
        let mut names: Vec<Rc<str>> = Vec::new();
        names.extend(style.comm.then(|| field(&entry.owner.comm).into()));
        names.extend(entry.stack.cut().map(|_| CUT.into()));
        if let Some(palette) = &mut style.palette {
            names.iter().for_each(|name| palette.leave_neutral(name));
        }
        for frame in entry.stack.frames().iter().rev() {
            let name = known.entry(&**frame).or_insert_with(|| {
                // A Java method's name includes its class, which says as much as its file.
                let name = field(&match frame.language {
                    Some(Language::Python | Language::JavaScript) if style.files => {
                        functions.of(frame).label_with_file()
                    }
                    _ => functions.of(frame).label(),
                });
                match &mut style.palette {
                    Some(palette) => palette.paint(name, frame).into(),
                    None => name.into(),
                }
            });
            names.push(name.clone());
        }
        if entry.stack.frames().is_empty() {
            names.push("[unknown]".into());
        }
        *folded.entry(names).or_default() += entry.weight;
    }
    folded
}

/// Makes text safe for the SVG. inferno escapes markup, but not the characters that XML forbids.
fn text(raw: &str) -> String {
    printable(raw).replace(['\u{fffe}', '\u{ffff}'], "\u{fffd}")
}

/// Makes a name safe for the folded format, which has no escapes: a name must not contain `;`,
/// start like a comment, or end with a number that could be read as a weight.
fn field(raw: &str) -> String {
    let mut name = text(raw.trim_matches(' ')).replace(';', ":");
    name = name.trim().into();
    if let Some((head, tail)) = name.rsplit_once(' ')
        && tail.bytes().all(|byte| matches!(byte, b'0'..=b'9' | b'.'))
    {
        name = format!("{head}_{tail}");
    }
    if name.is_empty() || name == "#" || name.starts_with("# ") {
        name.insert(0, '_');
    }
    name
}

#[cfg(test)]
mod tests {
    use super::*;
    use rtrace_analysis::{
        profile::Owner,
        sketch::{profile, stack},
    };

    fn written(write: impl FnOnce(&mut Vec<u8>) -> io::Result<()>) -> String {
        let mut bytes = Vec::new();
        write(&mut bytes).unwrap();
        String::from_utf8(bytes).unwrap()
    }

    fn svg(profile: &Profile) -> String {
        written(|out| write_svg(profile, "<b>title</b>\x1b", out))
    }

    #[test]
    fn folded_lines_go_from_the_thread_to_the_leaf() {
        let profile = profile(&[("main;b", 1), ("main;a;k:sys", 2)]);
        let folded = written(|out| write_folded(&profile, out));
        assert_eq!(folded, "app;main;a;sys 2\napp;main;b 1\n");
    }

    #[test]
    fn markup_in_names_stays_text() {
        let name = "</title><script>alert(1)</script>]]>&\x01\u{ffff}\n";
        let svg = svg(&profile(&[(name, 1)]));
        assert!(svg.contains("&lt;script&gt;alert(1)"));
        assert!(svg.contains("&lt;b&gt;title"));
        assert!(!svg.contains("<script>alert") && !svg.contains(['\x01', '\x1b', '\u{ffff}']));
    }

    #[test]
    fn no_name_is_taken_for_a_weight_a_comment_or_two_frames() {
        let mut profile = Profile::new(Measure::Faults);
        for comm in ["# x", "", " ", "#"] {
            profile.add(
                &Owner::named(comm),
                &stack(["[u8; 4]", "w 12"].into_iter()),
                5,
            );
        }
        let svg = svg(&profile);
        assert!(svg.contains("all (20 faults, 100%)"), "{svg}");
        assert!(svg.contains("[u8: 4] (5 faults") && svg.contains("w_12 (5 faults"));
    }

    #[test]
    fn a_function_is_one_box_even_beside_a_longer_name() {
        let svg = svg(&profile(&[("a", 1), ("a.cold", 1), ("a;b", 2)]));
        assert!(svg.contains("<title>a (3 faults"), "{svg}");
    }

    #[test]
    fn the_legend_names_the_kinds_of_code_that_are_drawn() {
        let svg = svg(&profile(&[("main;k:sys", 1)]));
        let legend = svg.split_once("<g id=\"legend\">").unwrap().1;
        assert!(legend.contains(">Native<") && legend.contains(">Kernel<"));
        assert!(!legend.contains(">Java<") && legend.trim_end().ends_with("</g></svg>"));
    }

    #[test]
    fn a_long_title_is_cut_and_its_tooltip_has_all_of_it() {
        for (letter, fitting) in [("a", 72), ("語", 36)] {
            let title = letter.repeat(200) + "<";
            let svg = written(|out| write_svg(&profile(&[("a", 1)]), &title, out));
            let (whole, shown) = (letter.repeat(200), letter.repeat(fitting));
            assert!(svg.contains(&format!("<title>{whole}&lt;</title>{shown}…</text>")));
        }
    }

    #[test]
    fn an_empty_profile_is_still_a_picture() {
        assert!(svg(&profile(&[])).contains("nothing was recorded"));
    }

    #[test]
    fn a_differential_graph_gives_each_change() {
        let before = profile(&[("main;a", 50), ("main;b", 50)]);
        let after = profile(&[("main;a", 75), ("main;b", 25)]);
        let svg = written(|out| write_differential_svg([&before, &after], 1.0, "", out));
        assert!(svg.contains("a (75 faults, 75.00%; +25.00%)"), "{svg}");
        assert!(svg.contains("b (25 faults, 25.00%; -25.00%)"));
    }

    #[test]
    fn a_speed_up_on_a_new_path_has_no_red_and_shows_the_old_path() {
        let before = profile(&[("main;old;work<T>", 90)]);
        let after = profile(&[("main;new;work<T>", 30)]);
        let draw = |runs| written(|out| write_differential_svg(runs, 1.0, "", out));
        let svg = draw([&before, &after]);
        assert!(svg.contains("<title>[vanished] (90 faults"), "{svg}");
        assert!(svg.contains("<title>old (90 faults") && svg.contains("<title>new (30 faults"));
        assert!(
            !svg.contains("fill=\"rgb(255,") && svg.contains(",255)\""),
            "{svg}"
        );
        assert!(draw([&after, &before]).contains("fill=\"rgb(255,"));
    }
}
