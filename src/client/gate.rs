//! The one gate that every write passes, and that leadership can close.

use std::io::{self, IoSlice};
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};

use parking_lot::Mutex;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::time::{Instant, sleep_until};

pub(super) const NOT_THE_LEADER: &str = "this process is not the leader";

/// Holds the moment at which it closes. Clones share it. The default gate is open for good.
#[derive(Clone, Default)]
pub struct Gate(Option<Arc<Mutex<Instant>>>);

impl Gate {
    pub fn closed() -> Self {
        Self(Some(Arc::new(Instant::now().into())))
    }

    /// The gate closes by itself at the deadline, also in a process that was frozen meanwhile.
    pub fn open_until(&self, deadline: Instant) {
        if let Some(until) = &self.0 {
            *until.lock() = deadline;
        }
    }

    /// Returns once the gate is closed.
    pub async fn closing(&self) {
        let Some(until) = &self.0 else {
            return std::future::pending().await;
        };
        loop {
            let deadline = *until.lock();
            if deadline <= Instant::now() {
                return;
            }
            sleep_until(deadline).await;
        }
    }

    /// Runs `write` only while the gate is open, and returns `None` once it is closed. A timer
    /// could fire late, so the clock is read at every poll.
    pub(super) async fn pass<T>(&self, write: impl Future<Output = T>) -> Option<T> {
        let mut write = std::pin::pin!(write);
        let checked = std::future::poll_fn(|context| {
            if self.is_closed() {
                Poll::Ready(None)
            } else {
                write.as_mut().poll(context).map(Some)
            }
        });
        tokio::select! {
            result = checked => result,
            () = self.closing() => None,
        }
    }

    /// Puts the socket itself behind the gate. A write that has passed may still be in a buffer
    /// when the process is frozen, and must not be sent when it resumes as a former leader.
    pub(super) fn guard<S>(&self, socket: S) -> GatedSocket<S> {
        GatedSocket {
            gate: self.clone(),
            socket,
        }
    }

    fn is_closed(&self) -> bool {
        self.0
            .as_ref()
            .is_some_and(|until| *until.lock() <= Instant::now())
    }
}

/// A socket that sends only while the gate is open.
pub(super) struct GatedSocket<S> {
    gate: Gate,
    socket: S,
}

impl<S: AsyncRead + Unpin> AsyncRead for GatedSocket<S> {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        Pin::new(&mut self.socket).poll_read(context, buffer)
    }
}

impl<S: AsyncWrite + Unpin> AsyncWrite for GatedSocket<S> {
    fn poll_write(
        self: Pin<&mut Self>,
        context: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        self.poll_write_vectored(context, &[IoSlice::new(bytes)])
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        slices: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        if self.gate.is_closed() {
            return Poll::Ready(Err(io::Error::other(NOT_THE_LEADER)));
        }
        Pin::new(&mut self.socket).poll_write_vectored(context, slices)
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.socket).poll_flush(context)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.socket).poll_shutdown(context)
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use tokio::io::AsyncWriteExt;
    use tokio::time::sleep;

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_write_neither_starts_nor_goes_on_past_the_deadline() {
        let gate = Gate::closed();
        let second = Duration::from_secs(1);
        assert_eq!(gate.pass(async {}).await, None);
        gate.open_until(Instant::now() + 3 * second);
        assert_eq!(gate.pass(sleep(2 * second)).await, Some(()));
        assert_eq!(gate.pass(sleep(2 * second)).await, None);
        assert_eq!(Gate::default().pass(sleep(9 * second)).await, Some(()));
    }

    #[tokio::test(start_paused = true)]
    async fn bytes_that_wait_past_the_deadline_are_not_sent() {
        let gate = Gate::closed();
        let mut socket = gate.guard(Vec::new());
        gate.open_until(Instant::now() + Duration::from_secs(1));
        socket.write_all(b"early").await.unwrap();
        sleep(Duration::from_secs(2)).await;
        assert!(socket.write_all(b"late").await.is_err() && socket.socket == b"early");
    }
}
