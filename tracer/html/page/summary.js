// The answer that the page opens on: the finding, the slowest requests, and what is missing.

import { button, byId, element, fill } from "#dom";
import { CallTree, profilesOf } from "#profile";
import { Selection } from "#selection";
import { withMargin } from "#state";
import { duration, inLines, number, percent, plural } from "#words";

/** @import { Child } from "#dom" */
/** @import { Store } from "#state" */
/** @import { Source, Trace } from "#trace" */

const LISTED = 6;

/**
 * Says which of these sources the recording lacks, and how to record them.
 * @param {Trace} trace
 * @param {Source[]} sources
 */
export function lackOf({ header }, ...sources) {
  const lacks = sources.flatMap((it) => (header.lacks[it] ? [header.lacks[it]] : []));
  if (lacks.length === 0) return undefined;
  const flags = lacks.map(([, how]) => how.replace(/^record /, ""));
  return element(
    "p",
    "lack",
    `This recording has ${lacks.map(([what]) => what).join(" and ")}. Try `,
    element("code", "", `rtrace record ${flags.join(" ")}`),
  );
}

/**
 * @param {string} title
 * @param {Child[]} content
 */
const section = (title, ...content) => element("section", "", element("h2", "", title), ...content);

/**
 * @param {string} figure
 * @param {string} text
 * @param {() => void} action
 */
function entry(figure, text, action, more = "") {
  const words = element("span", "", text, element("span", "hint", more));
  const made = button("entry", action, element("b", "", figure), words);
  made.title = more;
  return made;
}

/** What makes the page show less than happened. @param {Trace} trace */
function warnings({ header, events }) {
  const all = header.losses.map(({ type, text, remedy }) => {
    const effect = type === "sched" ? ". A state is blank where a wait may be missing" : "";
    return `rtrace ${text}${effect}${remedy ? `. Try ${remedy}` : ""}.`;
  });
  if (header.slot) {
    all.push(
      `Summarised: a page holds ${number(header.most_events)} events, and this run has ${number(events)}. ` +
        `Similar events within ${duration(header.slot)} are added up, and totals are still exact. ` +
        "To see each event, export a part with --time.",
    );
  }
  if (header.narrowed_by) {
    all.push(`Only a part of the recording was exported, with ${header.narrowed_by}.`);
  }
  return all;
}

/**
 * The slowest requests that the program served, or else those that it sent.
 * @param {Trace} trace
 */
function slowestRequests(trace) {
  const names = trace.namesOf(trace.has("served") ? "served" : "sent");
  const rows = Selection.everything(trace).rows(names);
  return Array.from(rows.filter((row) => trace.count[row] === 1))
    .sort((one, other) => trace.time[other] - trace.time[one])
    .slice(0, LISTED);
}

/** @param {Store} store */
function heaviestFunctions(store) {
  const profile = profilesOf(store.trace)[0];
  const tree = new CallTree(Selection.everything(store.trace), profile);
  const entries = tree
    .functions()
    .slice(0, LISTED)
    .map(({ box, self }) => ({
      share: percent(self, tree.root.total),
      label: box.label,
      open: () => store.set({ tab: "flame", profile: "", find: box.label }),
    }));
  return { title: profile.title, entries };
}

/** The processes that started during the run and lasted longest. @param {Store} store */
function longestPrograms(store) {
  const programs = store.trace.header.threads.flatMap((it, thread) =>
    it.span && it.pid === it.tid ? [{ ...it, span: it.span, thread }] : [],
  );
  const took = (/** @type {{span: number[]}} */ { span }) => span[1] - span[0];
  const brief = programs.filter((it) => took(it) < store.trace.end * 0.9);
  return (brief.length > LISTED ? brief : [])
    .sort((one, other) => took(other) - took(one))
    .slice(0, LISTED)
    .map((it) =>
      entry(duration(took(it)), it.brief || it.name, () =>
        store.set({ threads: [it.thread], span: null, view: withMargin(it.span) }),
      ),
    );
}

/** @param {Trace} trace */
function diagnosis(trace) {
  const { why, cut_by } = trace.header;
  const line = (/** @type {string} */ text) =>
    element("div", text.startsWith("  ") ? "cause" : "", text);
  if (why) return element("pre", "", ...why.trimEnd().split("\n").map(line));
  const reason = `${cut_by} leaves out part of each thread's time.`;
  return lackOf(trace, "calls", "waits") ?? element("p", "hint", reason);
}

/**
 * Fills in the lines at the top of the page, and returns the summary's pane.
 * @param {Store} store
 */
export function summarise(store) {
  const { trace } = store;
  const { header } = trace;
  const requests = slowestRequests(trace);
  const functions = heaviestFunctions(store);
  const programs = longestPrograms(store);
  const [heaviest] = functions.entries;
  const finding =
    header.why?.split("\n")[0] ??
    (heaviest && `${functions.title}: ${heaviest.share} in ${heaviest.label}`);
  const threads = header.threads.filter((it) => it.span).length;
  const began = new Date(header.wall_ms).toISOString().slice(0, 19);
  const about = [
    duration(header.duration),
    plural(trace.events, "event"),
    plural(threads, "thread"),
    header.host,
    `${began.replace("T", " ")} UTC`,
  ];
  document.title = `${header.title} · rtrace`;
  fill(byId("title"), header.title);
  fill(byId("about"), about.filter(Boolean).join(" · "));
  fill(byId("finding"), finding);
  byId("finding").title = finding ?? "";
  fill(byId("warnings"), ...warnings(trace).map((it) => element("p", "", it)));

  const request = (/** @type {number} */ row) => {
    const [exchange, ...causes] = inLines(trace.describe(row));
    const open = () => store.selectEvent(row, { view: store.viewOf(row) });
    return entry(duration(trace.time[row]), exchange, open, causes.join(" "));
  };
  const sources = /** @type {Source[]} */ (Object.keys(header.lacks));
  const buffers = header.has_buffers
    ? "This page holds the contents of buffers, which may be secret."
    : "The contents of buffers are left out, and -s 32 adds them.";
  const origin = `rtrace ${header.version} on Linux ${header.kernel}. ${buffers}`;
  const found = [
    requests.length > 0 &&
      section(
        trace.has("served") ? "Slowest requests" : "Slowest requests sent",
        ...requests.map(request),
      ),
    programs.length > 0 && section("Programs that ran longest", ...programs),
    heaviest &&
      section(
        `${functions.title}: the heaviest functions`,
        ...functions.entries.map((it) => entry(it.share, it.label, it.open)),
      ),
  ];
  const recording = section(
    "About this recording",
    ...header.notices.map((it) => element("p", "notice", it)),
    ...sources.map((it) => lackOf(trace, it)),
    element("p", "hint", origin),
  );
  return element(
    "div",
    "summary",
    element("div", "", ...found),
    element("div", "", section("Where the time went", diagnosis(trace)), recording),
  );
}
