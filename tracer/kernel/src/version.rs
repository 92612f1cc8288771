//! Finds which stable release of Linux is running. This is used only for kernel bugs and behaviour
//! that cannot be probed. Features are detected by trying them.

use std::{fmt, fs, sync::LazyLock};

#[derive(Clone, Copy, Debug, Eq, Ord, PartialEq, PartialOrd)]
pub struct LinuxVersion(pub u32, pub u32, pub u32);

impl LinuxVersion {
    /// The running kernel's version, or `None` without `/proc`.
    pub fn running() -> Option<Self> {
        static RUNNING: LazyLock<Option<LinuxVersion>> = LazyLock::new(|| {
            let banner = fs::read_to_string("/proc/version").ok()?;
            let ubuntus = fs::read_to_string("/proc/version_signature").unwrap_or_default();
            LinuxVersion::of_banner(&format!("{banner} {ubuntus}"))
        });
        *RUNNING
    }

    /// Parses `/proc/version`. Debian and Ubuntu always end their release number with 0, and give
    /// the real version after the `#` of the build number. The compiler's version comes before the
    /// `#` and can look like a kernel version, so that part is skipped.
    fn of_banner(banner: &str) -> Option<Self> {
        let release = Self::at_start_of(banner.split_whitespace().nth(2)?)?;
        let build = banner.split_once('#').map_or("", |(_, build)| build);
        let named = build.split_whitespace().filter_map(Self::at_start_of);
        let same_series = named.filter(|it| (it.0, it.1) == (release.0, release.1));
        Some(same_series.fold(release, Self::max))
    }

    fn at_start_of(word: &str) -> Option<Self> {
        let digits = word
            .split(|c: char| !c.is_ascii_digit() && c != '.')
            .next()?;
        let mut numbers = digits.split('.').map(|number| number.parse().ok());
        let (major, minor) = (numbers.next()??, numbers.next()??);
        Some(Self(major, minor, numbers.next().flatten().unwrap_or(0)))
    }
}

impl fmt::Display for LinuxVersion {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{}.{}.{}", self.0, self.1, self.2)
    }
}

#[cfg(test)]
mod tests {
    use super::LinuxVersion;

    #[test]
    fn a_distributions_banner_gives_the_stable_release() {
        for (banner, expected) in [
            (
                "6.1.0-9-amd64 (a@b) (gcc 6.1.99) #1 SMP PREEMPT_DYNAMIC Debian 6.1.27-1 (2023-05-08)",
                Some((6, 1, 27)),
            ),
            (
                "6.8.0-45-generic (a@b) #45-Ubuntu SMP\n Ubuntu 6.8.0-45.45-generic 6.8.12\n",
                Some((6, 8, 12)),
            ),
            (
                "6.1.25-37.47.amzn2023.x86_64 (a@b) #1 SMP Mon Apr 24 2023",
                Some((6, 1, 25)),
            ),
            (
                "7.3-cloud-amd64 (a@b) #1 SMP Debian 7.3~rc7-1~exp1 (2026-10-12)",
                Some((7, 3, 0)),
            ),
            (
                "6.6.87.2-microsoft-standard-WSL2 (a@b) #1 SMP",
                Some((6, 6, 87)),
            ),
            ("unknown", None),
            ("", None),
        ] {
            let found = LinuxVersion::of_banner(&format!("Linux version {banner}"));
            assert_eq!(found.map(|it| (it.0, it.1, it.2)), expected, "{banner}");
        }
    }
}
