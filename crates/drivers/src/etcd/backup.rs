//! Backups are snapshots from the API, which end in a checksum of their own.

use std::{
    io::{self, Write},
    time::Duration,
};

use ballast_backup::{Chunks, Download, Upload};
use ballast_model::backup::Extent;
use base64::prelude::{BASE64_STANDARD, Engine};
use http_body_util::BodyExt;
use serde::Deserialize;
use tokio::{process::Command, time::timeout};

use super::{Etcd, Result, flags, gateway::Gateway, token::SigningKey};
use crate::{
    Context,
    backup::{self, words},
    blocking, files, process,
};

const SILENCE: Duration = Duration::from_secs(60);
/// Watchers would otherwise keep what they cached of revisions that come again. It is a week of 1,500 writes a second.
const REVISION_BUMP: &str = "--bump-revision=1000000000";

#[derive(Clone)]
pub struct BackupSource(pub(super) Option<SigningKey>);

#[derive(Deserialize)]
struct Message {
    result: Option<Part>,
}

#[derive(Deserialize)]
struct Part {
    blob: String,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Contents {
    total_key: u64,
}

impl BackupSource {
    pub(crate) async fn applied(&self) -> Result<u64> {
        Ok(Gateway::new(self.0.clone()).status().await?.raft_applied_index)
    }

    pub(crate) async fn back_up(&self, upload: &mut Upload) -> Result<Extent> {
        let gateway = Gateway::new(self.0.clone());
        // A read through the quorum returns only when this member has applied all that was committed before it.
        gateway.members().await?;
        let status = gateway.status().await?;
        let (mut body, (sender, chunks)) = (gateway.snapshot().await?, Chunks::channel());
        let receive = async {
            while let Some(frame) = timeout(SILENCE, body.frame()).await? {
                if let Some(bytes) = frame.map_err(words)?.into_data().ok().filter(|it| !it.is_empty()) {
                    // A reader that has gone says why.
                    let _ = sender.send(bytes).await;
                }
            }
            let _ = sender.send(Default::default()).await;
            Ok(())
        };
        tokio::try_join!(receive, upload.write(status.db_size, Box::new(|output| decode(chunks, output))))?;
        Ok(Extent { words: format!("revision {} or later", status.header.revision), ..Extent::default() })
    }
}

fn decode(stream: Chunks, output: &mut dyn Write) -> io::Result<()> {
    let mut last_length = 0;
    for message in serde_json::Deserializer::from_reader(io::BufReader::new(stream)).into_iter::<Message>() {
        let part = message?.result.ok_or(io::Error::other("etcd broke the snapshot off"))?;
        let bytes = BASE64_STANDARD.decode(part.blob).map_err(words)?;
        output.write_all(&bytes)?;
        last_length = bytes.len();
    }
    if last_length == 32 { Ok(()) } else { Err(io::Error::other("the snapshot ends before its checksum")) }
}

impl Etcd {
    fn tool(arguments: &[&str]) -> io::Result<Command> {
        let mut command = Command::new(process::program("etcdutl")?);
        command.env_clear().arg("snapshot").args(arguments);
        Ok(command)
    }

    async fn contents(file: &std::path::Path) -> Result<Contents> {
        let printed =
            process::verdict(Self::tool(&["status", "--write-out=json", &file.to_string_lossy()])?).await?;
        Ok(serde_json::from_str(&printed).map_err(words)?)
    }

    pub(super) async fn restore_backup(&mut self, from: &Download, context: &Context) -> Result<()> {
        self.entry.remove()?;
        let (data, file) = (self.data.clone(), self.data.with_extension("snapshot"));
        let path = file.clone();
        from.read_full(move |stream| files::remove_tree(&data).and_then(|()| backup::save(stream, &path)))
            .await?;

        let mut restore =
            Self::tool(&["restore", &file.to_string_lossy(), "--data-dir", &self.data.to_string_lossy()])?;
        if let Some(assignment) = &context.assignment {
            let (name, url) = (
                &assignment.primary_or_first_member().name,
                flags::peer_url(&assignment.primary_or_first_member().name, &self.peer_domain),
            );
            restore.args([
                format!("--name={name}"),
                format!("--initial-cluster={name}={url}"),
                format!("--initial-advertise-peer-urls={url}"),
            ]);
            restore.arg(format!("--initial-cluster-token={}", assignment.lineage));
        }
        // The flags came in 3.5.10.
        if Self::tool(&["restore", "--help"])?
            .output()
            .await?
            .stdout
            .windows(13)
            .any(|it| it == b"bump-revision")
        {
            restore.args([REVISION_BUMP, "--mark-compacted"]);
        }
        process::verdict(restore).await?;
        let data = self.data.clone();
        blocking(move || files::remove(&file).and_then(|()| backup::sync_volume(&data))).await?;
        Ok(self.entry.note(None, false)?)
    }

    pub(super) async fn check_data(&self) -> Result<String> {
        let Contents { total_key, .. } = Self::contents(&self.data.join("member/snap/db")).await?;
        Ok(format!("{total_key} entries read"))
    }
}
