//! Backups are snapshots, as `BGSAVE` writes them, and the users that people have made.

use std::{collections::BTreeSet, fs::File, time::Duration};

use ballast_backup::{Download, Upload};
use ballast_model::{Password, backup::Extent};
use tokio::{process::Command, time::sleep};

use super::{Error, Redis, Result, client::Client, layout::Layout, users::Acl};
use crate::{Context, backup, blocking, files, process};

const BETWEEN_LOOKS: Duration = Duration::from_millis(100);
const SNAPSHOT: &str = "dump.rdb";

#[derive(Clone)]
pub struct BackupSource {
    pub(super) layout: Layout,
    pub(super) password: Password,
    /// The users that a restored cluster gets from its manifest and its Secrets.
    pub(super) managed: BTreeSet<String>,
}

impl BackupSource {
    pub(crate) async fn applied(&self) -> Result<u64> {
        Ok(Client::local(&self.layout.socket(), &self.password).await?.info().await?.offset)
    }

    pub(crate) async fn back_up(&self, upload: &mut Upload) -> Result<Extent> {
        let client = Client::local(&self.layout.socket(), &self.password).await?;
        let (offset, before) = (client.info().await?.offset, self.layout.saved_at());
        // A save that is under way began before the request.
        while let Err(error) = client.tell(&["BGSAVE"]).await {
            if !["in progress", "is active"].iter().any(|words| error.to_string().contains(words)) {
                return Err(error);
            }
            sleep(BETWEEN_LOOKS).await;
        }
        let outcome = loop {
            match client.ask::<String>(&["INFO", "persistence"]).await? {
                info if info.contains("rdb_bgsave_in_progress:0") => break info,
                _ => sleep(BETWEEN_LOOKS).await,
            }
        };
        if !outcome.contains("rdb_last_bgsave_status:ok") || self.layout.saved_at() == before {
            return Err(Error::Unexpected("BGSAVE failed; the server's log says why".into()));
        }
        // The server may close a connection that is idle during the upload.
        let users = Acl::parse(&client.ask::<Vec<Vec<u8>>>(&["ACL", "LIST"]).await?, &self.managed).file();
        let file = File::open(self.layout.data.join(SNAPSHOT))?;
        upload.write(file.metadata()?.len(), Box::new(|output| backup::copy(file, output))).await?;
        if !users.is_empty() {
            upload.write_users(users).await?;
        }
        Ok(Extent { words: format!("replication offset {offset} or later"), ..Extent::default() })
    }
}

impl Redis {
    pub(super) async fn restore_backup(&mut self, from: &Download, context: &Context) -> Result<()> {
        self.kill().await?;
        self.note(|saved_state| (saved_state.has_data, saved_state.loads_log) = (false, false))?;
        let folder = self.layout.data.clone();
        from.read_full(move |stream| {
            files::create_dir(&folder)?;
            files::remove_tree(&folder.join("appendonlydir"))?;
            backup::save(stream, &folder.join(SNAPSHOT))
        })
        .await?;
        self.check_data().await?;
        files::write(&self.layout.users(), from.read_users().await?)?;
        let folder = self.layout.data.clone();
        blocking(move || backup::sync_volume(&folder)).await?;
        Ok(self.create_data(context)?)
    }

    pub(super) async fn check_data(&self) -> Result<String> {
        let mut command = Command::new(&self.layout.program);
        command.arg0("redis-check-rdb").arg(self.layout.data.join(SNAPSHOT)).env("LC_ALL", "C");
        Ok(process::verdict(command).await?)
    }
}
