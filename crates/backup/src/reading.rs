//! From parts back to a stream.

use std::{
    io::{self, BufRead, Read},
    pin::Pin,
};

use ballast_model::{
    Password,
    backup::{Object, Replay, Restore},
};
use jiff::Timestamp;
use tokio::sync::mpsc;
use tokio_util::bytes::{Buf, Bytes};

use crate::{
    Gateway, Keys, Manifest, aside,
    full::Stream,
    log::{self, Segment},
    suffix,
    writing::Counted,
};

/// Takes a stream, on a thread.
pub type Consumer = Box<dyn FnOnce(&mut dyn BufRead) -> io::Result<()> + Send>;
/// Fetches a stream for a [`Consumer`].
pub type Reader<'a> = Box<dyn FnOnce(Consumer) -> Pin<Box<dyn Future<Output = io::Result<()>> + 'a>> + 'a>;

/// Reads, on a thread, what a task sends. It fails if that task goes away before it has sent an empty chunk.
pub struct Chunks {
    receiver: mpsc::Receiver<Bytes>,
    current: Bytes,
    has_ended: bool,
}

impl Chunks {
    pub fn channel() -> (mpsc::Sender<Bytes>, Self) {
        let (sender, receiver) = mpsc::channel(1);
        (sender, Self { receiver, current: Bytes::new(), has_ended: false })
    }
}

impl BufRead for Chunks {
    fn fill_buf(&mut self) -> io::Result<&[u8]> {
        // So that a step that is abandoned stops writing at once.
        if self.receiver.is_closed() {
            return Err(io::ErrorKind::BrokenPipe.into());
        }
        if self.current.is_empty() && !self.has_ended {
            self.current = Bytes::new();
            self.current = self.receiver.blocking_recv().ok_or(io::ErrorKind::BrokenPipe)?;
            self.has_ended = self.current.is_empty();
        }
        Ok(&self.current)
    }

    fn consume(&mut self, count: usize) {
        self.current.advance(count);
    }
}

impl Read for Chunks {
    fn read(&mut self, bytes: &mut [u8]) -> io::Result<usize> {
        self.fill_buf()?.read(bytes).inspect(|count| self.consume(*count))
    }
}

/// A backup that is being restored.
pub struct Download {
    gateway: Gateway,
    keys: Keys,
    parts: Vec<Object>,
    users: Vec<Object>,
    pub manifest: Manifest,
    /// The log to replay, in order.
    pub log: Vec<Segment>,
    /// No commit after this is to be replayed.
    pub until: Option<Timestamp>,
}

impl Download {
    /// Fails at once if an object is missing, and not after hours of work.
    pub async fn open(gateway: Gateway, restore: &Restore, passphrases: &[Password]) -> io::Result<Self> {
        let manifest: Manifest = serde_json::from_slice(&gateway.get_intact(&restore.manifest).await?)?;
        let parts = manifest.present_parts(Stream::Data, &gateway, restore.folder()).await?;
        let users = manifest.present_parts(Stream::Users, &gateway, restore.folder()).await?;
        let (log, until) = match restore.replay {
            Replay::Nothing => (Vec::new(), None),
            Replay::Available => (log::after(&gateway, &restore.location, &manifest.log, None).await?, None),
            Replay::Until(time) => {
                (log::after(&gateway, &restore.location, &manifest.log, Some(time)).await?, Some(time))
            }
        };
        let end = log.last().map_or(manifest.log.to, |it| it.range.to);
        if restore.reach.is_some_and(|reach| end.offset < reach.offset) {
            return Err(log::gap(&gateway, &restore.location, end));
        }
        let keys = Keys::open(&gateway, &restore.location, passphrases).await?;
        gateway.patience.transfer.send_modify(|it| it.progress.total_bytes = manifest.raw_bytes);
        Ok(Self { gateway, keys, parts, users, manifest, log, until })
    }

    pub async fn read_full<T: Send + 'static>(
        &self,
        read: impl FnOnce(&mut dyn Read) -> io::Result<T> + Send + 'static,
    ) -> io::Result<T> {
        let transfer = self.gateway.patience.transfer.clone();
        let value = self.read(&self.parts, move |stream| read(&mut Counted::new(stream, transfer))).await?;
        self.gateway.patience.transfer.send_modify(|it| it.progress.done_bytes = self.manifest.raw_bytes);
        Ok(value)
    }

    /// Returns no bytes if the backup has no stream of users.
    pub async fn read_users(&self) -> io::Result<Vec<u8>> {
        if self.users.is_empty() {
            return Ok(Vec::new());
        }
        let whole = |stream: &mut dyn Read| {
            let mut users = Vec::new();
            stream.read_to_end(&mut users).map(|_| users)
        };
        self.read(&self.users, whole).await
    }

    pub async fn read<T: Send + 'static>(
        &self,
        parts: &[Object],
        read: impl FnOnce(&mut dyn Read) -> io::Result<T> + Send + 'static,
    ) -> io::Result<T> {
        let ((sender, chunks), keys) = (Chunks::channel(), self.keys.clone());
        let name = self.gateway.path(parts.first().map_or("", |it| &it.key));
        let consume = aside(move || {
            let compressed: Box<dyn Read> = if name.ends_with(suffix(true)) {
                Box::new(keys.unseal(chunks, &name)?)
            } else {
                Box::new(chunks)
            };
            let mut stream = zstd::Decoder::new(compressed)?;
            let value = read(&mut stream)?;
            io::copy(&mut stream, &mut io::sink()).map(|_| value)
        });
        let fetch = async {
            for part in parts {
                // A reader that has gone says why.
                let Ok(room) = sender.reserve().await else { return Ok(()) };
                room.send(self.gateway.get_intact(part).await?.into());
            }
            let _ = sender.send(Bytes::new()).await;
            Ok(())
        };
        Ok(tokio::try_join!(consume, fetch)?.0)
    }
}
