//! From a stream to its parts.

use std::{
    io::{self, Write},
    mem,
    time::{Duration, Instant},
};

use ballast_model::{Progress, backup::Transfer};
use tokio::{
    sync::{mpsc, watch},
    task::JoinSet,
};

use crate::{Gateway, Keys, aside, sha256};

/// One is filled while others are sent, and one more may wait between them.
const PART_BYTES: usize = 8 << 20;
/// So that one travels while the store syncs another.
const SENT_AT_ONCE: usize = 2;
/// The quickest that still searches for matches: the database's own processor pays for it.
pub(crate) const LEVEL: i32 = 1;

/// Fills a stream, on a thread of its own.
pub type Writer<T> = Box<dyn FnOnce(&mut dyn Write) -> io::Result<T> + Send>;

pub(crate) struct Part {
    /// From 1.
    pub number: usize,
    pub is_last: bool,
    pub sha256: String,
    contents: Vec<u8>,
}

/// What a [`Writer`] writes.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Form {
    Plain,
    Zstd,
}

#[derive(Default)]
pub(crate) struct Stored {
    pub checksums: Vec<String>,
    pub raw_bytes: u64,
    pub stored_bytes: u64,
}

pub(crate) async fn store<T: Send + 'static>(
    gateway: &Gateway,
    keys: &Keys,
    (form, write): (Form, Writer<T>),
    name: impl Fn(&Part) -> String,
) -> io::Result<(T, Stored)> {
    let (sender, mut parts) = mpsc::channel(1);
    let (keys, transfer) = (keys.clone(), gateway.patience.transfer.clone());
    let fill = aside(move || {
        let mut cutter = Cutter { sender, count: 0, contents: Vec::with_capacity(PART_BYTES) };
        let outcome = if keys.encrypt() {
            let mut sealed = keys.seal(&mut cutter)?;
            let outcome = compress(&mut sealed, form, write, transfer)?;
            sealed.finish().map(|_| outcome)?
        } else {
            compress(&mut cutter, form, write, transfer)?
        };
        cutter.cut(true).map(|()| outcome)
    });
    let send = async {
        let (mut stored, mut sending) = (Stored::default(), JoinSet::new());
        while let Some(part) = parts.recv().await {
            // The last part says that the others are there.
            if part.is_last {
                wait_for(&mut sending, 0).await?;
            }
            let (gateway, key, most) =
                (gateway.clone(), name(&part), if part.is_last { 0 } else { SENT_AT_ONCE - 1 });
            stored.stored_bytes += part.contents.len() as u64;
            stored.checksums.push(part.sha256);
            sending.spawn(async move { gateway.put(&key, part.contents).await });
            wait_for(&mut sending, most).await?;
        }
        Ok(stored)
    };
    let ((value, raw_bytes), stored) = tokio::try_join!(fill, send)?;
    Ok((value, Stored { raw_bytes, ..stored }))
}

async fn wait_for(sending: &mut JoinSet<io::Result<()>>, most_left: usize) -> io::Result<()> {
    while sending.len() > most_left {
        sending.join_next().await.transpose()?.transpose()?;
    }
    Ok(())
}

fn compress<T>(
    mut output: impl Write,
    form: Form,
    write: Writer<T>,
    transfer: watch::Sender<Transfer>,
) -> io::Result<(T, u64)> {
    if form == Form::Zstd {
        return Ok((write(&mut output)?, 0));
    }
    let mut counted = Counted::new(zstd::Encoder::new(output, LEVEL)?, transfer);
    let value = write(&mut counted)?;
    counted.inner.finish().map(|_| (value, counted.bytes))
}

struct Cutter {
    sender: mpsc::Sender<Part>,
    count: usize,
    contents: Vec<u8>,
}

impl Cutter {
    fn cut(&mut self, is_last: bool) -> io::Result<()> {
        let contents = mem::take(&mut self.contents);
        self.count += 1;
        let part = Part { number: self.count, is_last, sha256: sha256(&contents), contents };
        self.sender.blocking_send(part).map_err(|_| io::ErrorKind::BrokenPipe.into())
    }
}

impl Write for Cutter {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if self.contents.len() == PART_BYTES || self.sender.is_closed() {
            self.cut(false)?;
            self.contents.reserve_exact(PART_BYTES);
        }
        self.contents.write(&bytes[..bytes.len().min(PART_BYTES - self.contents.len())])
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// Says once a second how much has passed: each time is a report to the operator.
pub(crate) struct Counted<S> {
    inner: S,
    bytes: u64,
    told_at: Instant,
    transfer: watch::Sender<Transfer>,
}

impl<S> Counted<S> {
    pub fn new(inner: S, transfer: watch::Sender<Transfer>) -> Self {
        Self { inner, bytes: 0, told_at: Instant::now(), transfer }
    }

    fn count(&mut self, bytes: usize) -> usize {
        self.bytes += bytes as u64;
        if self.told_at.elapsed() >= Duration::from_secs(1) {
            self.told_at = Instant::now();
            self.transfer.send_modify(|it| {
                it.progress =
                    Progress { done_bytes: self.bytes, total_bytes: it.progress.total_bytes.max(self.bytes) }
            });
        }
        bytes
    }
}

impl<S: Write> Write for Counted<S> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.inner.write(bytes).map(|written| self.count(written))
    }

    fn flush(&mut self) -> io::Result<()> {
        self.inner.flush()
    }
}

impl<S: io::Read> io::Read for Counted<S> {
    fn read(&mut self, bytes: &mut [u8]) -> io::Result<usize> {
        self.inner.read(bytes).map(|read| self.count(read))
    }
}
