//! The settings that every row of the benchmark shares.

/// The tools that the benchmark runs, its scratch folder, and the scale of its workloads.
pub struct Bench {
    pub rtrace: String,
    pub strace: String,
    pub py_spy: String,
    pub programs: String,
    pub folder: tempfile::TempDir,
    pub scale: f64,
}

impl Bench {
    pub fn file(&self, name: &str) -> String {
        self.folder.path().join(name).display().to_string()
    }

    pub fn scaled(&self, size: u64) -> u64 {
        ((size as f64 * self.scale) as u64).max(1)
    }
}
