//! A real pseudo-terminal, provided by tmux.

use super::{Scratch, command, wait_for};

pub struct Terminal(pub Scratch);

impl Terminal {
    pub fn tmux(&self, words: &[&str]) -> String {
        let mut tmux = command(&["tmux", "-u", "-f/dev/null", "-S", &self.0.path("socket")]);
        String::from_utf8_lossy(&tmux.args(words).output().unwrap().stdout).into_owned()
    }

    pub fn press(&self, keys: &[&str]) {
        self.tmux(&[&["send-keys"], keys].concat());
    }

    #[track_caller]
    pub fn wait_until(&self, what: &str, holds: impl Fn(&str) -> bool) -> String {
        wait_for(what, || Some(self.screen()).filter(|screen| holds(screen)))
    }

    #[track_caller]
    pub fn wait_for(&self, text: &str) -> String {
        self.wait_until(text, |screen| screen.contains(text))
    }

    pub fn screen(&self) -> String {
        self.tmux(&["capture-pane", "-p"])
    }
}

impl Drop for Terminal {
    fn drop(&mut self) {
        self.tmux(&["kill-server"]);
    }
}
