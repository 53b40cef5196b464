//! The server's last replication offset. Redis forgets it when it stops, and Ballast needs it to pick a primary when
//! every member has stopped.

use std::{io, path::PathBuf, time::Duration};

use ballast_model::Format;
use ballast_protocol::{Replicated, elected::redis::Info};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use tokio::{task::JoinHandle, time::Instant};

use super::layout::Layout;
use crate::files;

const BETWEEN_WRITES: Duration = Duration::from_secs(2);

#[derive(Serialize, Deserialize)]
struct Stored {
    format: Format<1>,
    #[serde(flatten)]
    replicated: Replicated,
}

/// The offset is not in `SavedState`, because it changes under load, when a sync can be slow enough to hold up heartbeats.
pub struct Offset {
    file: PathBuf,
    last: Option<Replicated>,
    is_stored: bool,
    write: Option<(JoinHandle<()>, Instant)>,
}

impl Offset {
    pub fn read(layout: &Layout) -> io::Result<Self> {
        let file = layout.data.join("offset.json");
        let last = files::read_json::<Stored>(&file)?.map(|it| it.replicated);
        Ok(Self { file, last, is_stored: true, write: None })
    }

    pub fn last(&self) -> Option<&Replicated> {
        self.last.as_ref()
    }

    /// A server that has started and neither leads nor follows has a new ID, which says nothing of its data.
    pub fn note(&mut self, info: &Info, is_working: bool) {
        let (id, offset) = (&info.replication_id, info.offset);
        let is_news = match self.last.as_ref().filter(|last| last.id == *id) {
            Some(last) => last.offset != offset,
            None => is_working && !id.is_empty(),
        };
        if is_news {
            self.last = Some(Replicated { id: id.clone(), offset, at: Timestamp::now() });
            self.is_stored = false;
        }
        if self
            .write
            .as_ref()
            .is_none_or(|(write, began)| write.is_finished() && began.elapsed() > BETWEEN_WRITES)
        {
            self.begin_write();
        }
    }

    pub async fn flush(&mut self) {
        self.end_write().await;
        self.begin_write();
        self.end_write().await;
    }

    fn begin_write(&mut self) {
        let Some(replicated) = self.last.clone().filter(|_| !self.is_stored) else { return };
        let (file, stored) = (self.file.clone(), Stored { format: Format, replicated });
        let write = move || files::write(&file, serde_json::to_vec_pretty(&stored)?);
        let write = tokio::task::spawn_blocking(move || {
            if let Err(error) = write() {
                tracing::warn!(%error, "could not note the replication offset");
            }
        });
        (self.write, self.is_stored) = (Some((write, Instant::now())), true);
    }

    async fn end_write(&mut self) {
        if let Some((write, _)) = self.write.as_mut().filter(|(write, _)| !write.is_finished()) {
            let _ = write.await;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn the_last_offset_outlives_the_agent_and_a_server_that_starts_with_no_primary() {
        let folder = tempfile::tempdir().unwrap();
        let layout = Layout::in_folder(folder.path());
        let info =
            |id, offset| Info::parse(&format!("master_replid:{id}\r\nmaster_repl_offset:{offset}\r\n"));
        let mut offset = Offset::read(&layout).unwrap();
        offset.note(&info("a", 10), true);
        offset.note(&info("a", 25), false);
        offset.note(&info("b", 0), false);
        offset.flush().await;
        let last = Offset::read(&layout).unwrap().last.unwrap();
        assert_eq!((last.id.as_str(), last.offset), ("a", 25));
    }

    #[test]
    fn an_offset_of_format_1_opens_whole() {
        let text = serde_json::json!({"format": 1, "id": "ab", "offset": 77, "at": "2026-12-25T20:00:00Z"});
        let stored: Stored = serde_json::from_value(text.clone()).unwrap();
        assert_eq!(serde_json::to_value(stored).unwrap(), text);
    }
}
