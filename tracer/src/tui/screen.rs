//! The whole terminal, for a ratatui view. It is given back on a drop, a panic, a signal or Ctrl-Z.

use std::{
    io::{self, IsTerminal, Stdout},
    sync::{
        Arc, Once,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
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
use rustix::{
    event::{PollFd, PollFlags, Timespec, poll},
    process::{Signal, getpid, kill_process},
};
use signal_hook::{
    SigId,
    consts::{SIGINT, SIGQUIT, SIGTERM},
};

/// How long a signal that went to another thread may go unnoticed.
const GLANCE: Duration = Duration::from_millis(100);

static TAKEN: AtomicBool = AtomicBool::new(false);

pub enum ScreenInput {
    Key(KeyEvent),
    /// The time is up, or the screen must be drawn again.
    Redraw,
    /// Ctrl-C, a signal, or the terminal is gone.
    Quit,
}

pub struct Screen {
    terminal: Terminal<CrosstermBackend<Stdout>>,
    signalled: Arc<AtomicBool>,
    handlers: Vec<SigId>,
}

impl Screen {
    /// Whether there is somebody to show a view to.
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
            signalled: Arc::default(),
            handlers: Vec::new(),
        };
        for signal in [SIGINT, SIGQUIT, SIGTERM] {
            let handler = signal_hook::flag::register(signal, screen.signalled.clone())?;
            screen.handlers.push(handler);
        }
        enter()?;
        Ok(screen)
    }

    /// Text from a traced program must be escaped before it is drawn.
    pub fn draw(&mut self, view: impl FnOnce(&mut Frame)) -> io::Result<()> {
        self.terminal.draw(view).map(drop)
    }

    /// Waits for the user, for `patience` at most.
    pub fn input(&mut self, patience: Duration) -> io::Result<ScreenInput> {
        let start = Instant::now();
        let mut pause = Duration::ZERO;
        loop {
            // crossterm spins for ever on a terminal that has hung up, so the waiting is done here.
            if hangs_up_within(pause) || self.signalled.load(Relaxed) {
                return Ok(ScreenInput::Quit);
            }
            if event::poll(Duration::ZERO)? {
                return match event::read()? {
                    Event::Key(key) => self.key(key),
                    _ => Ok(ScreenInput::Redraw),
                };
            }
            pause = patience.saturating_sub(start.elapsed()).min(GLANCE);
            if pause.is_zero() {
                return Ok(ScreenInput::Redraw);
            }
        }
    }

    fn key(&mut self, key: KeyEvent) -> io::Result<ScreenInput> {
        match (key.modifiers, key.code) {
            (KeyModifiers::CONTROL, KeyCode::Char('c')) => return Ok(ScreenInput::Quit),
            (KeyModifiers::CONTROL, KeyCode::Char('l')) => {}
            (KeyModifiers::CONTROL, KeyCode::Char('z')) => {
                leave();
                kill_process(getpid(), Signal::TSTP)?;
                enter()?;
            }
            _ => return Ok(ScreenInput::Key(key)),
        }
        let size = self.terminal.size()?;
        self.terminal.resize(size.into())?;
        Ok(ScreenInput::Redraw)
    }
}

impl Drop for Screen {
    fn drop(&mut self) {
        leave();
        for handler in self.handlers.drain(..) {
            signal_hook::low_level::unregister(handler);
        }
    }
}

/// Returns early if there is input.
fn hangs_up_within(pause: Duration) -> bool {
    let stdin = io::stdin();
    let mut fds = [PollFd::new(&stdin, PollFlags::IN)];
    let gone = PollFlags::HUP | PollFlags::ERR | PollFlags::NVAL;
    poll(&mut fds, Timespec::try_from(pause).ok().as_ref()).is_ok()
        && fds[0].revents().intersects(gone)
}

fn enter() -> io::Result<()> {
    TAKEN.store(true, Relaxed);
    terminal::enable_raw_mode()?;
    execute!(io::stdout(), EnterAlternateScreen)
}

fn leave() {
    if TAKEN.swap(false, Relaxed) {
        // These fail only if the terminal is gone.
        let _ = execute!(io::stdout(), LeaveAlternateScreen, Show);
        let _ = terminal::disable_raw_mode();
    }
}
