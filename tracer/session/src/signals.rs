//! Catches signals, and distinguishes those from the terminal from those that a process sent.

use std::{collections::VecDeque, io, os::unix};

use signal_hook::iterator::{backend::SignalDelivery, exfiltrator::WithRawSiginfo};
use tokio::net::UnixStream;

use rtrace_kernel::launch::sender_of;

#[derive(Clone, Copy)]
pub struct CaughtSignal {
    pub number: i32,
    /// The signal came from the terminal, so the whole foreground process group received it.
    pub from_terminal: bool,
    pub sender: i32,
    /// The command is known to have received the signal too, through the process group.
    pub is_shared: bool,
}

/// A stream of caught signals. tokio's own signal streams do not give the sender.
pub struct Signals {
    delivery: SignalDelivery<UnixStream, WithRawSiginfo>,
    caught: VecDeque<CaughtSignal>,
}

impl Signals {
    /// Must be called in a tokio runtime. The signals stay caught for the life of the process.
    pub fn catch(numbers: &[i32]) -> io::Result<Self> {
        let (read, write) = unix::net::UnixStream::pair()?;
        read.set_nonblocking(true)?;
        let delivery =
            SignalDelivery::with_pipe(UnixStream::from_std(read)?, write, WithRawSiginfo, numbers)?;
        Ok(Self {
            delivery,
            caught: VecDeque::new(),
        })
    }

    /// Waits for the next signal. This is cancel-safe.
    pub async fn next(&mut self) -> CaughtSignal {
        loop {
            if let Some(signal) = self.caught.pop_front() {
                return signal;
            }
            // We hold both ends of the socket, so the only possible error is `WouldBlock`.
            _ = self.delivery.get_read().readable().await;
            _ = self.delivery.get_read().try_read(&mut [0; 64]);
            self.caught
                .extend(self.delivery.pending().map(|info| CaughtSignal {
                    number: info.si_signo,
                    from_terminal: info.si_code == libc::SI_KERNEL,
                    sender: sender_of(&info),
                    is_shared: false,
                }));
        }
    }
}
