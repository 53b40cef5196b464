//! A full backup of one group: its parts, and then its manifest.

use std::io;

use ballast_model::{
    Format, Lineage, MemberName, Progress,
    backup::{CompletedBackup, Extent, Object},
};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::{
    Gateway, Keys, Writer, sha256, suffix,
    writing::{self, Form, Stored},
};

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Manifest {
    format: Format<1>,
    #[serde(flatten)]
    pub subject: Subject,
    pub started: Timestamp,
    pub finished: Timestamp,
    pub log: Extent,
    pub raw_bytes: u64,
    pub stored_bytes: u64,
    pub encrypted: bool,
    /// The SHA-256 of each, in order.
    pub parts: Vec<String>,
    /// Likewise for a second stream, with the users of an engine that keeps them apart from its data.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub users: Vec<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Subject {
    pub engine: String,
    /// As the server stated it.
    pub engine_version: String,
    pub lineage: Lineage,
    pub member: MemberName,
}

#[derive(Clone, Copy)]
pub(crate) enum Stream {
    Data,
    Users,
}

impl Stream {
    fn part_name(self, number: usize, is_encrypted: bool) -> String {
        let prefix = match self {
            Self::Data => "",
            Self::Users => "users.",
        };
        format!("{prefix}{number:07}{}", suffix(is_encrypted))
    }
}

impl Manifest {
    pub(crate) async fn present_parts(
        &self,
        stream: Stream,
        gateway: &Gateway,
        folder: &str,
    ) -> io::Result<Vec<Object>> {
        let checksums = match stream {
            Stream::Data => &self.parts,
            Stream::Users => &self.users,
        };
        let listed = gateway.list(folder).await?;
        let part = |(number, sha256): (usize, &String)| {
            let name = stream.part_name(number, self.encrypted);
            let key = format!("{folder}/{name}");
            match listed.binary_search_by(|it| it.name.cmp(&name)) {
                Ok(_) => Ok(Object { key, sha256: sha256.clone() }),
                Err(_) => Err(io::Error::other(format!("the object {} is missing", gateway.path(&key)))),
            }
        };
        (1..).zip(checksums).map(part).collect()
    }
}

/// One take of a full backup. It is no backup until it is finished.
pub struct Upload {
    gateway: Gateway,
    keys: Keys,
    folder: String,
    started: Timestamp,
    data: Stored,
    users: Stored,
}

impl Upload {
    pub fn new(gateway: Gateway, keys: Keys, folder: String) -> Self {
        Self {
            gateway,
            keys,
            folder,
            started: Timestamp::now(),
            data: Stored::default(),
            users: Stored::default(),
        }
    }

    /// Call it once. `expected_bytes` is only for showing progress.
    pub async fn write<T: Send + 'static>(&mut self, expected_bytes: u64, write: Writer<T>) -> io::Result<T> {
        self.gateway.patience.transfer.send_modify(|it| it.progress.total_bytes = expected_bytes);
        self.store(Stream::Data, Form::Plain, write).await
    }

    /// Instead, for a stream that the engine has compressed. Only the engine knows how much that was, and says so
    /// through [`Upload::meter`].
    pub async fn write_zstd<T: Send + 'static>(&mut self, write: Writer<T>) -> io::Result<T> {
        self.store(Stream::Data, Form::Zstd, write).await
    }

    pub async fn write_users(&mut self, users: Vec<u8>) -> io::Result<()> {
        self.store(Stream::Users, Form::Plain, Box::new(move |output| output.write_all(&users))).await
    }

    pub fn meter(&self) -> impl Fn(Progress) + Send + use<> {
        let transfer = self.gateway.patience.transfer.clone();
        move |progress| transfer.send_modify(|it| it.progress = progress)
    }

    async fn store<T: Send + 'static>(
        &mut self,
        stream: Stream,
        form: Form,
        write: Writer<T>,
    ) -> io::Result<T> {
        let name = |part: &writing::Part| {
            format!("{}/{}", self.folder, stream.part_name(part.number, self.keys.encrypt()))
        };
        let (value, stored) = writing::store(&self.gateway, &self.keys, (form, write), name).await?;
        match stream {
            Stream::Data => self.data = stored,
            Stream::Users => self.users = stored,
        }
        Ok(value)
    }

    pub async fn finish(self, subject: Subject, extent: Extent) -> io::Result<CompletedBackup> {
        let (stored_bytes, finished) = (self.data.stored_bytes + self.users.stored_bytes, Timestamp::now());
        let raw_bytes = self.data.raw_bytes.max(self.gateway.patience.transfer.borrow().progress.done_bytes);
        let manifest = Manifest {
            format: Format,
            subject,
            started: self.started,
            finished,
            log: extent.clone(),
            raw_bytes,
            stored_bytes,
            encrypted: self.keys.encrypt(),
            parts: self.data.checksums,
            users: self.users.checksums,
        };
        // A store that was restarted on the way may have forgotten what it acknowledged.
        let found: u64 = self.gateway.list(&self.folder).await?.iter().map(|it| it.bytes).sum();
        if found != stored_bytes {
            return Err(io::Error::other(format!(
                "the store has {found} of the {stored_bytes} bytes that it acknowledged"
            )));
        }
        let text = serde_json::to_vec_pretty(&manifest)?;
        let manifest = Object { key: format!("{}/manifest.json", self.folder), sha256: sha256(&text) };
        self.gateway.put(&manifest.key, text).await?;
        Ok(CompletedBackup { manifest, extent, finished, raw_bytes, stored_bytes })
    }
}

#[test]
fn a_manifest_of_the_first_release_opens_whole() {
    let name = "repository/released/etcd-etcd.dff442b0af84d468/full/887ed0df-ef9d-4406-bd5b-941255e28521/0001a316/manifest.json";
    assert!(ballast_released::opens_whole::<Manifest>(name)[0].encrypted);
}
