//! Takes over the terminal for a ratatui view. The terminal is restored on drop, on a panic, on a
//! signal and on Ctrl-Z. It is taken over again when the job returns to the foreground.

use std::{
    io::{self, IsTerminal, Stdout},
    sync::{
        Arc, Once,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    thread,
    time::{Duration, Instant},
};

use ratatui::{
    Frame, Terminal,
    backend::CrosstermBackend,
    crossterm::{
        cursor::Show,
        event::{self, Event, KeyCode, KeyEvent, KeyModifiers},
        execute,
        terminal::{self, EnterAlternateScreen, LeaveAlternateScreen},
    },
};
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use signal_hook::{
    SigId,
    consts::{SIGCONT, SIGINT, SIGQUIT, SIGTERM, SIGTSTP},
};

use rtrace_kernel::terminal::{is_in_background, stop_by, stop_the_rest_of_the_job};

/// How often to check for signals, since one that is delivered to another thread does not wake this
/// one.
const POLL_INTERVAL: Duration = Duration::from_millis(100);

static TAKEN: AtomicBool = AtomicBool::new(false);

pub enum ScreenInput {
    Key(KeyEvent),
    /// The wait timed out, or the screen must be redrawn.
    Redraw,
    /// The user pressed Ctrl-C, a terminating signal arrived, or the terminal hung up.
    Quit,
}

pub struct Screen {
    terminal: Terminal<CrosstermBackend<Stdout>>,
    must_quit: Arc<AtomicBool>,
    must_stop: Arc<AtomicBool>,
    was_continued: Arc<AtomicBool>,
    handlers: Vec<SigId>,
}

impl Screen {
    /// Whether stdin and stdout are a terminal that can show a full-screen view.
    pub fn is_available() -> bool {
        io::stdin().is_terminal()
            && io::stdout().is_terminal()
            && std::env::var_os("TERM").is_some_and(|name| name != "dumb")
    }

    pub fn take() -> io::Result<Self> {
        static HOOK: Once = Once::new();
        HOOK.call_once(|| {
            let earlier = std::panic::take_hook();
            std::panic::set_hook(Box::new(move |panic| {
                leave();
                earlier(panic);
            }));
        });
        let mut screen = Self {
            terminal: Terminal::new(CrosstermBackend::new(io::stdout()))?,
            must_quit: Arc::default(),
            must_stop: Arc::default(),
            was_continued: Arc::default(),
            handlers: Vec::new(),
        };
        for (signal, flag) in [
            (SIGINT, &screen.must_quit),
            (SIGQUIT, &screen.must_quit),
            (SIGTERM, &screen.must_quit),
            (SIGTSTP, &screen.must_stop),
            (SIGCONT, &screen.was_continued),
        ] {
            let handler = signal_hook::flag::register(signal, flag.clone())?;
            screen.handlers.push(handler);
        }
        enter()?;
        Ok(screen)
    }

    /// Draws a frame, unless the job is in the background. The caller must escape any text that
    /// comes from a traced program.
    pub fn draw(&mut self, view: impl FnOnce(&mut Frame)) -> io::Result<()> {
        if self.apply_job_control()? {
            self.terminal.draw(view)?;
        }
        Ok(())
    }

    /// Waits for input, for at most `timeout`.
    pub fn input(&mut self, timeout: Duration) -> io::Result<ScreenInput> {
        let start = Instant::now();
        let mut pause = Duration::ZERO;
        loop {
            let was_shown = TAKEN.load(Relaxed);
            if !was_shown {
                // In the background, typed input belongs to the shell, so sleep instead of polling
                // for it.
                thread::sleep(std::mem::take(&mut pause));
            }
            // Wait here and not in crossterm, which spins for ever on a terminal that has hung up.
            if hangs_up_within(pause) || self.must_quit.load(Relaxed) {
                return Ok(ScreenInput::Quit);
            }
            let is_stale = self.must_stop.load(Relaxed) || self.was_continued.load(Relaxed);
            if is_stale || was_shown == is_in_background() {
                self.apply_job_control()?;
                return Ok(ScreenInput::Redraw);
            }
            if was_shown && event::poll(Duration::ZERO)? {
                return match event::read()? {
                    Event::Key(key) => self.key(key),
                    _ => Ok(ScreenInput::Redraw),
                };
            }
            pause = timeout.saturating_sub(start.elapsed()).min(POLL_INTERVAL);
            if pause.is_zero() {
                return Ok(ScreenInput::Redraw);
            }
        }
    }

    fn key(&mut self, key: KeyEvent) -> io::Result<ScreenInput> {
        match (key.modifiers, key.code) {
            (KeyModifiers::CONTROL, KeyCode::Char('c')) => return Ok(ScreenInput::Quit),
            (KeyModifiers::CONTROL, KeyCode::Char('l')) => self.clear()?,
            (KeyModifiers::CONTROL, KeyCode::Char('z')) => {
                leave();
                stop_the_rest_of_the_job();
                stop_by(libc::SIGTSTP);
            }
            _ => return Ok(ScreenInput::Key(key)),
        }
        Ok(ScreenInput::Redraw)
    }

    /// Applies job control: stops if SIGTSTP arrived, and holds the terminal only while the job is
    /// in the foreground. Returns whether it holds the terminal.
    fn apply_job_control(&mut self) -> io::Result<bool> {
        if self.must_stop.swap(false, Relaxed) {
            leave();
            stop_by(libc::SIGTSTP);
        }
        // SIGSTOP cannot be caught, so after any SIGCONT the shell may have drawn on the screen and
        // changed the terminal's modes.
        let is_stale = self.was_continued.swap(false, Relaxed);
        if is_in_background() {
            leave();
            return Ok(false);
        }
        if is_stale || !TAKEN.load(Relaxed) {
            enter()?;
            self.clear()?;
        }
        Ok(true)
    }

    /// Forces a full redraw. `Terminal::clear` is avoided because it queries the cursor's position
    /// and blocks for the reply.
    fn clear(&mut self) -> io::Result<()> {
        let size = self.terminal.size()?;
        self.terminal.resize(size.into())
    }
}

impl Drop for Screen {
    fn drop(&mut self) {
        leave();
        for handler in self.handlers.drain(..) {
            signal_hook::low_level::unregister(handler);
        }
        // signal-hook never removes its handler, which would swallow Ctrl-Z while a command shuts
        // down.
        _ = signal_hook::flag::register_conditional_default(SIGTSTP, Arc::new(true.into()));
    }
}

/// Waits up to `pause` for input, and returns whether the terminal has hung up.
fn hangs_up_within(pause: Duration) -> bool {
    let stdin = io::stdin();
    let mut fds = [PollFd::new(&stdin, PollFlags::IN)];
    let gone = PollFlags::HUP | PollFlags::ERR | PollFlags::NVAL;
    poll(&mut fds, Timespec::try_from(pause).ok().as_ref()).is_ok()
        && fds[0].revents().intersects(gone)
}

fn enter() -> io::Result<()> {
    TAKEN.store(true, Relaxed);
    // Disable raw mode first, because crossterm does nothing if it believes that raw mode is still
    // on.
    terminal::disable_raw_mode()?;
    terminal::enable_raw_mode()?;
    execute!(io::stdout(), EnterAlternateScreen)
}

fn leave() {
    if TAKEN.swap(false, Relaxed) {
        // These fail only if the terminal is gone.
        let _ = execute!(io::stdout(), LeaveAlternateScreen, Show);
        if !is_in_background() {
            let _ = terminal::disable_raw_mode();
        }
    }
}
