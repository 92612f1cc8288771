//! The table of a profile's rows: as text, as JSON, or as an interactive outline.

mod json;
pub mod outline;
mod text;

pub(crate) use json::key_members;
pub use json::write_json;
pub use text::write_text;

use super::{
    amount::amount,
    table::{Align, Layout},
};
use rtrace_analysis::{
    call_graph::{CallGraph, Direction, GroupKey, Key, RowOrder},
    profile::{Measure, Profile, Weight},
};

/// Options for drawing call trees as text.
#[derive(Clone, Copy, Debug, Default)]
pub struct TreeLook {
    pub style: TreeStyle,
    /// Branches below this percentage are left out.
    pub least: Option<f64>,
    /// The maximum number of branches shown under one node.
    pub most: Option<usize>,
}

#[derive(Clone, Copy, Debug, Default, Eq, PartialEq)]
pub enum TreeStyle {
    #[default]
    Graph,
    /// Each percentage is relative to the parent node.
    Fractal,
    /// Each call chain is printed separately, one frame per line. `Folded` puts a chain on one
    /// line.
    Flat,
    Folded,
}

pub struct ProfileTable<'a> {
    pub profile: &'a Profile,
    pub graph: &'a CallGraph,
    pub order: RowOrder,
    /// The trees to show under each row.
    pub trees: Vec<Direction>,
    pub look: TreeLook,
    /// Rows and branches below this percentage are left out.
    pub least: Option<f64>,
    /// If not empty, only rows that contain this text in a key column are shown. Case is ignored.
    pub search: String,
    pub most_rows: Option<usize>,
}

impl ProfileTable<'_> {
    pub fn rows(&self) -> Vec<usize> {
        let search = self.search.to_lowercase();
        let mut rows = self.graph.ranked(self.order);
        rows.retain(|&number| {
            let row = &self.graph.rows[number];
            let weight = match self.order {
                RowOrder::Own => row.own,
                RowOrder::Total => row.total,
            };
            let found = |&column| cell(&row.key, column).to_lowercase().contains(&search);
            self.percent(weight) >= self.least.unwrap_or(0.0)
                && (search.is_empty() || self.graph.grouping.columns.iter().any(found))
        });
        rows.truncate(self.most_rows.unwrap_or(usize::MAX));
        rows
    }

    pub fn percent(&self, weight: Weight) -> f64 {
        weight.percent_of(self.graph.total)
    }

    pub fn layout(&self, rows: &[usize]) -> Layout {
        let counted = match self.profile.measure {
            Measure::Samples { .. } => "Samples",
            Measure::Blocked | Measure::CallTime => "Time",
            Measure::Faults => "Faults",
            Measure::Calls => "Calls",
            Measure::Held | Measure::Allocated => "Bytes",
        };
        let figures = ["Self", "Total", counted].map(|title| (title, Align::Right));
        let keys = self.graph.grouping.columns.iter().map(|&it| title(it));
        let mut layout = Layout::new(figures.into_iter().chain(keys));
        rows.iter().for_each(|&row| layout.fit(&self.cells(row)));
        layout
    }

    pub fn cells(&self, number: usize) -> Vec<String> {
        let row = &self.graph.rows[number];
        let mut cells = vec![
            format!("{:6.2}%", self.percent(row.own)),
            format!("{:6.2}%", self.percent(row.total)),
            match &self.profile.measure {
                Measure::Samples { .. } => row.own.count.to_string(),
                measure => amount(measure, row.own.value),
            },
        ];
        let columns = self.graph.grouping.columns.iter();
        cells.extend(columns.map(|&column| cell(&row.key, column)));
        cells
    }

    /// A row's label in a call tree, which omits the process and thread. The text is not escaped.
    pub fn step(&self, number: usize) -> String {
        let wanted = [GroupKey::Symbol, GroupKey::Line, GroupKey::Module];
        let columns = wanted
            .into_iter()
            .filter(|it| self.graph.grouping.columns.contains(it));
        let cells: Vec<_> = columns
            .map(|it| cell(&self.graph.rows[number].key, it))
            .collect();
        cells.join("  ")
    }
}

pub fn title(column: GroupKey) -> (&'static str, Align) {
    match column {
        GroupKey::Comm => ("Command", Align::Left),
        GroupKey::Pid => ("Pid", Align::Right),
        GroupKey::Tid => ("Tid", Align::Right),
        GroupKey::Module => ("Module", Align::Left),
        GroupKey::Symbol => ("Symbol", Align::Left),
        GroupKey::Line => ("Line", Align::Left),
    }
}

/// The text of one key column of a row. The text is not escaped.
pub fn cell(key: &Key, column: GroupKey) -> String {
    let known = match column {
        GroupKey::Comm => key.comm.as_deref().map(str::to_owned),
        GroupKey::Pid => key.pid.map(|pid| pid.to_string()),
        GroupKey::Tid => key.tid.map(|tid| tid.to_string()),
        GroupKey::Module => key.module.as_ref().map(|it| it.label.to_string()),
        GroupKey::Symbol => {
            let is_kernel = key.function.as_ref().is_some_and(|it| it.id.kernel);
            let mark = if is_kernel { "[k]" } else { "[.]" };
            key.function_label().map(|name| format!("{mark} {name}"))
        }
        GroupKey::Line => key
            .line
            .as_ref()
            .map(|(file, line)| format!("{}:{line}", file.rsplit('/').next().unwrap_or(file))),
    };
    known.unwrap_or_else(|| "[unknown]".into())
}

pub fn tree_name(direction: Direction) -> &'static str {
    match direction {
        Direction::Callers => "callers",
        Direction::Callees => "callees",
    }
}

impl<'a> ProfileTable<'a> {
    /// A table with every row, sorted by self weight, and no call trees.
    pub fn plain(profile: &'a Profile, graph: &'a CallGraph) -> Self {
        Self {
            profile,
            graph,
            order: RowOrder::Own,
            trees: Vec::new(),
            look: TreeLook::default(),
            least: None,
            search: String::new(),
            most_rows: None,
        }
    }
}
