//! Segments of a log that wait on a member's volume for the archive to have them.
//!
//! A fresh copy has no log from before it was made. If the archive lacks that too, the copy gets it from the primary.

use std::{
    fs::{self, File},
    io::{self, BufReader, BufWriter, Write},
    path::PathBuf,
};

use ballast_link::Wire;
use ballast_model::backup::LogRange;
use tempfile::NamedTempFile;
use tokio::sync::mpsc;
use tokio_util::bytes::Bytes;

use crate::{Chunks, Consumer, Writer, aside, log, writing::LEVEL};

const CHUNK_BYTES: usize = 1 << 20;

#[derive(Clone)]
pub struct Spool(pub PathBuf);

#[derive(Clone)]
pub struct Spooled {
    pub range: LogRange,
    path: PathBuf,
}

impl Spooled {
    pub fn writer(&self) -> Writer<()> {
        let path = self.path.clone();
        Box::new(move |output| zstd::stream::copy_decode(File::open(path)?, output))
    }

    pub fn remove(self) -> io::Result<()> {
        fs::remove_file(self.path)
    }
}

impl Spool {
    /// In the order of the log.
    pub fn segments(&self) -> io::Result<Vec<Spooled>> {
        let paths = match fs::read_dir(&self.0) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Vec::new(),
            entries => entries?.map(|it| Ok(it?.path())).collect::<io::Result<_>>()?,
        };
        let spooled =
            |path: PathBuf| Some(Spooled { range: log::range_of(path.file_name()?.to_str()?)?, path });
        let mut segments: Vec<_> = paths.into_iter().filter_map(spooled).collect();
        segments.sort_by_key(|it| it.range.to);
        Ok(segments)
    }

    /// Takes what [`send`] sends. The segment is there whole and synced, or not at all.
    pub async fn receive<Out, In>(&self, wire: &mut Wire<Out, In>, range: LogRange) -> io::Result<()> {
        let folder = self.0.clone();
        let save = move |mut chunks| {
            fs::create_dir_all(&folder)?;
            let mut file = NamedTempFile::new_in(&folder)?;
            io::copy(&mut chunks, &mut file)?;
            file.as_file().sync_all()?;
            file.persist(folder.join(log::stem(range)))?;
            File::open(folder)?.sync_all()
        };
        pass_on(wire, save).await
    }
}

/// Hands what [`send`] sends to `consume`, as it was written.
pub async fn receive<Out, In>(wire: &mut Wire<Out, In>, consume: Consumer) -> io::Result<()> {
    let decode = |chunks| {
        let mut stream = BufReader::new(zstd::Decoder::with_buffer(chunks)?);
        consume(&mut stream)?;
        io::copy(&mut stream, &mut io::sink()).map(drop)
    };
    pass_on(wire, decode).await
}

async fn pass_on<Out, In>(
    wire: &mut Wire<Out, In>,
    read: impl FnOnce(Chunks) -> io::Result<()> + Send + 'static,
) -> io::Result<()> {
    let (sender, chunks) = Chunks::channel();
    let fetch = async {
        loop {
            let chunk = wire.receive_contents(2 * CHUNK_BYTES).await.map_err(io::Error::other)?;
            let is_last = chunk.is_empty();
            // A reader that has gone says why.
            if sender.send(chunk.into()).await.is_err() || is_last {
                return Ok(());
            }
        }
    };
    tokio::try_join!(aside(move || read(chunks)), fetch).map(drop)
}

/// Compressed, in chunks, and then an empty one.
pub async fn send<Out, In>(wire: &mut Wire<Out, In>, write: Writer<()>) -> io::Result<()> {
    let (sender, mut chunks) = mpsc::channel(1);
    let fill = aside(move || {
        let mut encoder = zstd::Encoder::new(BufWriter::with_capacity(CHUNK_BYTES, Channel(sender)), LEVEL)?;
        write(&mut encoder)?;
        encoder.finish()?.flush()
    });
    let forward = async {
        while let Some(chunk) = chunks.recv().await {
            wire.send_contents(chunk).await.map_err(io::Error::other)?;
        }
        Ok(())
    };
    tokio::try_join!(fill, forward)?;
    wire.send_contents(Bytes::new()).await.map_err(io::Error::other)
}

struct Channel(mpsc::Sender<Bytes>);

impl Write for Channel {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let chunk = &bytes[..bytes.len().min(CHUNK_BYTES)];
        self.0.blocking_send(Bytes::copy_from_slice(chunk)).map_err(|_| io::ErrorKind::BrokenPipe)?;
        Ok(chunk.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
