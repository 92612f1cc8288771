//! Catches signals, and tells those of the terminal's keys from those that a process sent.

use std::{collections::VecDeque, io, os::unix};

use signal_hook::iterator::{backend::SignalDelivery, exfiltrator::WithRawSiginfo};
use tokio::net::UnixStream;

use rtrace_kernel::launch::sender_of;

#[derive(Clone, Copy)]
pub struct CaughtSignal {
    pub number: i32,
    /// Then the whole foreground process group has had it.
    pub from_terminal: bool,
    pub sender: i32,
    /// It is known to have reached the command too, by way of the process group.
    pub is_shared: bool,
}

/// tokio's own signals do not say where they came from.
pub struct Signals {
    delivery: SignalDelivery<UnixStream, WithRawSiginfo>,
    caught: VecDeque<CaughtSignal>,
}

impl Signals {
    /// Needs a tokio runtime. They stay caught for as long as the process lives.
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

    /// It may be cancelled and called again.
    pub async fn next(&mut self) -> CaughtSignal {
        loop {
            if let Some(signal) = self.caught.pop_front() {
                return signal;
            }
            // Both ends are ours and open, so neither step can fail but for want of bytes.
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
