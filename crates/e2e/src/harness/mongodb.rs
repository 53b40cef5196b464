//! MongoDB as the engine suite sees it. A driver would find the primary by itself, and so hide where a Service leads.

use std::{num::NonZeroU32, time::Duration};

use anyhow::{Context, Result, ensure};
use base64::prelude::{BASE64_STANDARD, Engine as _};
use bson::{Binary, Bson, Document, doc, spec::BinarySubtype};
use ring::{digest, hmac, pbkdf2};
use serde_json::json;
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::TcpStream,
    sync::Mutex,
};

use super::{Engine, Manifest, OtherMajor, Outlook, Setting};

const OP_MSG: u32 = 2013;

pub struct MongoDb(Mutex<TcpStream>);

impl MongoDb {
    pub async fn run(&self, database: &str, mut command: Document) -> Result<Document> {
        command.extend(doc! {"$db": database, "$readPreference": {"mode": "primaryPreferred"}});
        let (body, mut stream) = (command.to_vec()?, self.0.lock().await);
        let header = [u32::try_from(body.len())? + 21, 0, 0, OP_MSG, 0].map(u32::to_le_bytes).concat();
        stream.write_all(&[header, vec![0], body].concat()).await?;
        let mut reply = vec![0; stream.read_u32_le().await? as usize - 4];
        stream.read_exact(&mut reply).await?;
        let answer = Document::from_reader(&reply[17..])?;
        let has_errors = answer.contains_key("writeErrors") || answer.contains_key("writeConcernError");
        ensure!(answer.get_f64("ok")? == 1.0 && !has_errors, "{answer}");
        Ok(answer)
    }

    /// By SCRAM-SHA-256.
    pub async fn sign_in(host: &str, user: &str, password: &str) -> Result<Self> {
        let session = Self(TcpStream::connect((host, 27017)).await?.into());
        let payload = |text: String| Binary { subtype: BinarySubtype::Generic, bytes: text.into() };
        let first = format!("n={user},r={:x}", rand::random::<u128>());
        let start = doc! {"saslStart": 1, "mechanism": "SCRAM-SHA-256", "payload": payload(format!("n,,{first}")), "options": {"skipEmptyExchange": true}};
        let answer = session.run("admin", start).await?;
        let challenge = str::from_utf8(answer.get_binary_generic("payload")?)?;
        let part =
            |name| challenge.split(',').find_map(|it| it.strip_prefix(name)).context("a strange challenge");
        let (mut salted, rounds) = ([0; 32], part("i=")?.parse::<NonZeroU32>()?);
        pbkdf2::derive(
            pbkdf2::PBKDF2_HMAC_SHA256,
            rounds,
            &BASE64_STANDARD.decode(part("s=")?)?,
            password.as_bytes(),
            &mut salted,
        );
        let sign =
            |key: &[u8], text: &str| hmac::sign(&hmac::Key::new(hmac::HMAC_SHA256, key), text.as_bytes());
        let (key, last) = (sign(&salted, "Client Key"), format!("c=biws,r={}", part("r=")?));
        let signature = sign(
            digest::digest(&digest::SHA256, key.as_ref()).as_ref(),
            &format!("{first},{challenge},{last}"),
        );
        let proof = BASE64_STANDARD
            .encode(Vec::from_iter(key.as_ref().iter().zip(signature.as_ref()).map(|(a, b)| a ^ b)));
        let finish = doc! {"saslContinue": 1, "conversationId": answer.get_i32("conversationId")?, "payload": payload(format!("{last},p={proof}"))};
        session.run("admin", finish).await.map(|_| session)
    }
}

impl Engine for MongoDb {
    const NAME: &str = "mongodb";
    const ADDON: Option<&str> = Some("mongodb");
    const SERVER: &str = "mongod";
    const WRITE_SERVICE: &str = "";
    const ADMINISTRATOR: &str = "root";
    const DATA_PATH: &str = "/data/mongodb";
    const RELOADS: bool = false;
    const DEADLINE: Duration = Duration::from_secs(3);
    /// The add-on has one release.
    const MINORS: [&str; 2] = ["8.0.23", "8.0.23"];
    const OTHER_MAJOR: OtherMajor = OtherMajor::Refused { version: "9", words: "is not offered" };
    const RELOADED: Setting = Setting { name: "cursorTimeoutMillis", value: "300000" };
    const READ_AT_START: Setting = Setting { name: "maxSessions", value: "5000" };
    const INVALID: (Setting, &str) = (Setting { name: "noSuchParameter", value: "1" }, "noSuchParameter");
    const RESERVED: Setting = Setting { name: "logLevel", value: "1\nnet: {}" };

    type Login = (String, String);

    fn shape(manifest: Manifest) -> Manifest {
        manifest.component("resources", json!({"requests": {"memory": "64Mi"}, "limits": {"memory": "1Gi"}}))
    }

    fn login(host: &str, password: &str) -> Self::Login {
        (host.into(), password.into())
    }

    async fn open((host, password): &Self::Login) -> Result<Self> {
        Self::sign_in(host, Self::ADMINISTRATOR, password).await
    }

    async fn create_ledger(&self) -> Result<()> {
        self.run("shop", doc! {"create": "ledger"}).await.map(drop)
    }

    async fn append(&self, id: u64) -> Result<()> {
        let insert = doc! {"insert": "ledger", "documents": [{"_id": id.cast_signed()}], "writeConcern": {"w": "majority"}};
        self.run("shop", insert).await.map(drop)
    }

    async fn ledger(&self) -> Result<Vec<u64>> {
        let answer = self.run("shop", doc! {"distinct": "ledger", "key": "_id"}).await?;
        Ok(answer.get_array("values")?.iter().filter_map(Bson::as_i64).map(i64::cast_unsigned).collect())
    }

    async fn outlook(&self) -> Result<Outlook> {
        let status = self.run("admin", doc! {"replSetGetStatus": 1}).await?;
        let members = status.get_array("members")?.iter().filter_map(Bson::as_document);
        let hello = self.run("admin", doc! {"hello": 1}).await?;
        Ok(Outlook {
            is_primary: hello.get_bool("isWritablePrimary")?,
            followers: members.filter(|it| it.get_str("stateStr").is_ok_and(|it| it == "SECONDARY")).count(),
            version: self.run("admin", doc! {"buildInfo": 1}).await?.get_str("version")?.into(),
            started: hello.get_document("topologyVersion")?.get_object_id("processId")?.to_hex(),
        })
    }

    async fn setting(&self, name: &str) -> Result<String> {
        Ok(self
            .run("admin", doc! {"getParameter": 1, name: 1})
            .await?
            .get(name)
            .context("no such parameter")?
            .to_string())
    }
}
