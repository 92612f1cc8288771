//! Tells which goroutine serves which stream, in a server such as gRPC's.
//!
//! One goroutine reads the connection, and starts another for each stream. Those write nothing to the
//! connection themselves. So one is known as a stream's only if no other stream was open whenever it
//! was seen.

use rtrace_model::Nanos;

/// With more streams or goroutines than this on a connection, none is told from the others.
const MOST: usize = 256;

/// What one reading goroutine has started. `K` identifies a goroutine.
pub struct Streams<K> {
    /// The id of each open request, and when it was read.
    open: Vec<(u64, Nanos)>,
    handlers: Vec<Handler<K>>,
    /// Up to this time, some streams or goroutines were left out.
    crowded_until: Nanos,
}

struct Handler<K> {
    key: K,
    first_seen: Nanos,
    last_seen: Nanos,
    /// The latest end of a stream that this goroutine may have served.
    rival_ended: Nanos,
}

impl<K> Default for Streams<K> {
    fn default() -> Self {
        Self {
            open: Vec::new(),
            handlers: Vec::new(),
            crowded_until: Nanos(0),
        }
    }
}

impl<K: Copy + Eq> Streams<K> {
    pub fn begin(&mut self, id: u64, read: Nanos) {
        if self.open.len() == MOST {
            // The forgotten streams may stay open for any time.
            (self.open, self.crowded_until) = (Vec::new(), Nanos(u64::MAX));
        }
        self.open.push((id, read));
    }

    /// A goroutine that the reader started has been seen at `now`.
    pub fn see(&mut self, key: K, first_seen: Nanos, now: Nanos) {
        if let Some(handler) = self.handlers.iter_mut().rfind(|it| it.key == key) {
            handler.last_seen = now;
        } else if self
            .open
            .first()
            .is_some_and(|(_, read)| *read <= first_seen)
        {
            if self.handlers.len() == MOST {
                self.handlers.clear();
                self.crowded_until = self.crowded_until.max(now);
            }
            self.handlers.push(Handler {
                key,
                first_seen,
                last_seen: now,
                rival_ended: Nanos(0),
            });
        }
    }

    /// Ends a request, and returns the goroutine that served it, if that is certain.
    pub fn end(&mut self, id: u64, now: Nanos) -> Option<K> {
        let index = self.open.iter().position(|it| it.0 == id)?;
        let (_, read) = self.open.remove(index);
        let oldest = self.open.first().map_or(Nanos(u64::MAX), |it| it.1);
        let (mut found, mut count) = (None, 0);
        for handler in self.handlers.iter_mut().filter(|it| it.first_seen >= read) {
            if handler.first_seen < oldest && handler.last_seen > handler.rival_ended {
                (found, count) = (Some(handler.key), count + 1);
            }
            handler.rival_ended = now;
        }
        self.handlers.retain(|it| it.first_seen >= oldest);
        found.filter(|_| count == 1 && read > self.crowded_until)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Request 1 is read at 10 and request 2 at 20. The goroutine `a` is seen at these times.
    fn served(seen: &[u64], ends: [(u64, u64); 2]) -> [Option<char>; 2] {
        let (mut streams, mut found) = (Streams::default(), [None; 2]);
        for time in 0..100 {
            if time == 10 || time == 20 {
                streams.begin(time / 10, Nanos(time));
            } else if seen.contains(&time) {
                streams.see('a', Nanos(seen[0]), Nanos(time));
            } else if let Some((id, _)) = ends.iter().find(|it| it.1 == time) {
                found[*id as usize - 1] = streams.end(*id, Nanos(time));
            }
        }
        found
    }

    #[test]
    fn a_goroutine_is_a_streams_only_if_no_other_stream_was_open_whenever_it_was_seen() {
        let (in_order, nested) = ([(1, 50), (2, 60)], [(2, 50), (1, 60)]);
        assert_eq!(served(&[15, 45], in_order), [Some('a'), None]);
        assert_eq!(served(&[25, 55], in_order), [None, Some('a')]);
        assert_eq!(served(&[25, 55], nested), [Some('a'), None]);
        for (seen, ends) in [
            ([25, 45], in_order),
            ([25, 45], nested),
            ([5, 55], in_order),
        ] {
            assert_eq!(served(&seen, ends), [None; 2]);
        }
    }
}
