//! The files of the binary and the relay log.

use std::{
    fs::{self, File},
    io::{self, BufReader, Read, Seek},
    path::Path,
};

use ballast_model::Sizes;

use super::binlog::{HEADER_BYTES, MAGIC};
use super::{
    config::log_file_bytes,
    layout::{BINARY_LOG, RELAY_LOG},
};
use crate::files::naming;

/// Names and sizes, oldest first.
fn files_of(log: &str, folder: &Path) -> io::Result<Vec<(String, u64)>> {
    let numbered = fs::read_dir(folder).map_err(naming(folder))?.flatten().filter_map(|entry| {
        let name = entry.file_name().into_string().ok()?;
        let number: u64 = name.strip_prefix(log)?.strip_prefix('.')?.parse().ok()?;
        Some((number, (name, entry.metadata().ok()?.len())))
    });
    Ok(numbered.collect::<std::collections::BTreeMap<_, _>>().into_values().collect())
}

pub fn binary_log(folder: &Path) -> io::Result<Vec<(String, u64)>> {
    files_of(BINARY_LOG, folder)
}

/// About how many bytes have ever been logged here.
pub fn logged(folder: &Path, sizes: Sizes) -> u64 {
    let Some((name, bytes)) = binary_log(folder).ok().and_then(|mut it| it.pop()) else { return 0 };
    name.rsplit('.').next().and_then(|it| it.parse::<u64>().ok()).unwrap_or(0) * log_file_bytes(sizes) + bytes
}

pub fn sync_relay_log(folder: &Path) -> io::Result<()> {
    files_of(RELAY_LOG, folder)?.iter().try_for_each(|(name, _)| match File::open(folder.join(name)) {
        // The applier is done with it.
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
        file => file?.sync_all(),
    })
}

/// Cuts off an event that a crash left half written, at which the applier of 8.0 would stop for good.
/// It was never acknowledged. The server's own remedy discards the whole relay log.
pub fn mend_relay_log(folder: &Path) -> io::Result<()> {
    let Some((name, bytes)) = files_of(RELAY_LOG, folder)?.pop() else { return Ok(()) };
    let path = folder.join(name);
    let mend = || {
        let file = File::options().read(true).write(true).open(&path)?;
        let whole = whole_events(BufReader::new(&file), bytes)?;
        if whole < bytes {
            tracing::warn!(path = %path.display(), whole, bytes, "cutting off a half-written event");
            file.set_len(whole)?;
        }
        file.sync_all()
    };
    mend().map_err(naming(&path))
}

fn whole_events(mut file: impl Read + Seek, bytes: u64) -> io::Result<u64> {
    let (mut magic, mut header) = ([0; MAGIC.len()], [0; HEADER_BYTES]);
    if bytes < MAGIC.len() as u64 || file.read_exact(&mut magic).map(|()| magic != *MAGIC)? {
        return Ok(bytes);
    }
    let mut end = MAGIC.len() as u64;
    while end + HEADER_BYTES as u64 <= bytes {
        file.read_exact(&mut header)?;
        let length = u32::from_le_bytes([header[9], header[10], header[11], header[12]]);
        if (length as usize) < HEADER_BYTES || end + u64::from(length) > bytes {
            break;
        }
        file.seek_relative(i64::from(length) - HEADER_BYTES as i64)?;
        end += u64::from(length);
    }
    Ok(end)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn event(length: u8) -> Vec<u8> {
        (0..length).map(|index| if index == 9 { length } else { 0 }).collect()
    }

    #[test]
    fn only_a_torn_last_event_is_cut_off() {
        let folder = tempfile::tempdir().unwrap();
        let (path, whole) =
            (folder.path().join("relay.000010"), [&MAGIC[..], &event(30), &event(50)].concat());
        fs::write(folder.path().join("relay.000009"), MAGIC).unwrap();
        for tail in [&[][..], &event(40)[..7], &event(40)[..39], &[0; 64]] {
            fs::write(&path, [&whole, tail].concat()).unwrap();
            mend_relay_log(folder.path()).unwrap();
            assert_eq!(fs::read(&path).unwrap(), whole);
        }
    }
}
