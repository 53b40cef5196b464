//! The slow and the general query log. The server writes them only to regular files, so the agent copies them to the container's log.

use std::{
    fs::{self, File},
    io::{self, BufRead, BufReader, Seek, SeekFrom, Write},
    path::Path,
    time::Duration,
};

use rustix::fs::{FallocateFlags, fallocate};
use tokio::time::sleep;

use crate::{blocking, files};

/// Each option with its file, which is in memory.
pub const FILES: [(&str, &str); 2] = [
    ("slow_query_log_file", "/var/run/mysqld/slow.log"),
    ("general_log_file", "/var/run/mysqld/general.log"),
];
const EVERY: Duration = Duration::from_millis(500);

/// Before a server starts.
pub fn clear() -> io::Result<()> {
    FILES.iter().try_for_each(|(_, file)| files::remove(file.as_ref()))
}

pub async fn forward() {
    let mut offsets = [0; FILES.len()];
    loop {
        sleep(EVERY).await;
        for ((_, file), offset) in FILES.into_iter().zip(&mut offsets) {
            let (from, end) = (*offset, fs::metadata(file).map_or(0, |it| it.len()));
            if end > from {
                *offset = blocking(move || drain(file.as_ref(), from, &mut io::stderr()))
                    .await
                    .inspect_err(|error| tracing::warn!(%error, file, "could not copy a query log"))
                    .unwrap_or(end);
            }
        }
    }
}

/// Copies the whole lines from `offset` on, and returns where they end. Their room is given back by a
/// hole, since truncating the file would lose what the server adds meanwhile.
fn drain(path: &Path, mut offset: u64, output: &mut impl Write) -> io::Result<u64> {
    let mut file = File::options().read(true).write(true).open(path)?;
    let end = file.metadata()?.len();
    file.seek(SeekFrom::Start(offset))?;
    let (mut lines, mut line) = (BufReader::new(&file), Vec::new());
    while offset < end && lines.read_until(b'\n', &mut line)? > 0 && line.ends_with(b"\n") {
        output.write_all(&line)?;
        offset += line.len() as u64;
        line.clear();
    }
    if offset > 0 {
        fallocate(&file, FallocateFlags::PUNCH_HOLE | FallocateFlags::KEEP_SIZE, 0, offset)?;
    }
    Ok(offset)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_line_is_copied_once_and_only_when_it_is_whole() {
        let (mut log, mut copied) = (tempfile::NamedTempFile::new().unwrap(), Vec::new());
        log.write_all(b"one\ntw").unwrap();
        let offset = drain(log.path(), 0, &mut copied).unwrap();
        assert_eq!((&copied[..], &fs::read(log.path()).unwrap()[..]), (&b"one\n"[..], &b"\0\0\0\0tw"[..]));
        log.write_all(b"o\n").unwrap();
        drain(log.path(), offset, &mut copied).unwrap();
        assert_eq!(copied, b"one\ntwo\n");
    }
}
