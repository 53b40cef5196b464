//! The local server's JSON gateway. It writes 64-bit numbers as strings, and leaves zeros out.

use std::{fmt::Display, time::Duration};

use ballast_engines::etcd::LOCAL_URL;
use ballast_model::{EngineId, Password};
use http_body_util::{BodyExt, Full};
use hyper::{
    Method, Request,
    body::{Bytes, Incoming},
    header::AUTHORIZATION,
};
use hyper_util::{
    client::legacy::{Client, connect::HttpConnector},
    rt::TokioExecutor,
};
use jiff::Timestamp;
use serde::{
    Deserialize, Serialize,
    de::{DeserializeOwned, IgnoredAny},
};
use serde_with::{DisplayFromStr, serde_as};
use tokio::time::timeout;

use super::{Error, Result, flags::METRICS_URL, token::SigningKey};

const LOOK: Duration = Duration::from_secs(2);
const CHANGE: Duration = Duration::from_secs(5);
/// For work on a whole database, of 8 GiB at most.
const UPKEEP: Duration = Duration::from_secs(15 * 60);
const NO_SPACE: &str = "NOSPACE";

#[serde_as]
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Status {
    pub header: Header,
    pub version: String,
    pub leader: Option<EngineId>,
    pub is_learner: bool,
    pub errors: Vec<String>,
    #[serde_as(as = "DisplayFromStr")]
    pub raft_term: u64,
    #[serde_as(as = "DisplayFromStr")]
    pub raft_index: u64,
    #[serde_as(as = "DisplayFromStr")]
    pub raft_applied_index: u64,
    #[serde_as(as = "DisplayFromStr")]
    pub db_size: u64,
    #[serde_as(as = "DisplayFromStr")]
    pub db_size_in_use: u64,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct Header {
    pub member_id: Option<EngineId>,
    pub revision: String,
}

impl Status {
    pub fn leads(&self) -> bool {
        self.leader.is_some() && self.leader == self.header.member_id
    }

    pub fn is_alarmed(&self) -> bool {
        self.errors.iter().any(|it| it.contains(NO_SPACE))
    }

    pub fn other_error(&self) -> Option<&String> {
        self.errors.iter().find(|it| !it.contains(NO_SPACE))
    }
}

#[serde_as]
#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct AuthStatus {
    pub enabled: bool,
    #[serde_as(as = "DisplayFromStr")]
    pub auth_revision: u64,
}

#[derive(Deserialize)]
pub struct Member {
    #[serde(rename = "ID")]
    pub id: EngineId,
    #[serde(rename = "peerURLs", default)]
    pub peer_urls: Vec<String>,
    #[serde(rename = "isLearner", default)]
    pub is_learner: bool,
}

#[derive(Deserialize)]
struct Alarm {
    #[serde(rename = "memberID")]
    member: Option<EngineId>,
    alarm: String,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Answer {
    members: Vec<Member>,
    alarms: Vec<Alarm>,
    users: Vec<String>,
    roles: Vec<String>,
    /// Of a refusal.
    message: String,
}

#[derive(Serialize)]
#[serde(untagged)]
enum Body<'a> {
    Empty {},
    List {
        linearizable: bool,
    },
    Add {
        #[serde(rename = "peerURLs")]
        urls: [&'a str; 1],
        #[serde(rename = "isLearner")]
        is_learner: bool,
    },
    Member {
        #[serde(rename = "ID")]
        id: &'a EngineId,
    },
    Transfer {
        #[serde(rename = "targetID")]
        id: &'a EngineId,
    },
    Compact {
        revision: &'a str,
        physical: bool,
    },
    Alarm {
        action: &'a str,
        alarm: &'a str,
        #[serde(rename = "memberID")]
        id: Option<&'a EngineId>,
    },
    Name {
        name: &'a str,
    },
    Login {
        name: &'a str,
        password: &'a Password,
    },
    Grant {
        user: &'a str,
        role: &'a str,
    },
}

pub struct Gateway {
    client: Client<HttpConnector, Full<Bytes>>,
    /// The one that the server was started with.
    key: Option<SigningKey>,
}

fn unanswered(error: impl Display) -> Error {
    Error::Unanswered(error.to_string())
}

impl Gateway {
    pub fn new(key: Option<SigningKey>) -> Self {
        Self { client: Client::builder(TokioExecutor::new()).build_http(), key }
    }

    pub fn key(&self) -> Option<&SigningKey> {
        self.key.as_ref()
    }

    /// As root. While authentication is off, the server overlooks the token.
    async fn send(&self, method: Method, url: String, body: Vec<u8>) -> Result<Incoming> {
        let mut request = Request::builder().method(method).uri(url);
        if let Some(key) = &self.key {
            request = request.header(AUTHORIZATION, key.root_token(Timestamp::now()).expose());
        }
        let request = request.body(body.into()).map_err(unanswered)?;
        let (head, body) = self.client.request(request).await.map_err(unanswered)?.into_parts();
        if head.status.is_success() {
            return Ok(body);
        }
        let refusal = serde_json::from_slice::<Answer>(&body.collect().await.map_err(unanswered)?.to_bytes());
        let words = refusal.ok().map(|it| it.message).filter(|it| !it.is_empty());
        Err(Error::Refused(words.unwrap_or_else(|| head.status.to_string())))
    }

    async fn fetch(&self, method: Method, url: String, body: Vec<u8>, deadline: Duration) -> Result<Bytes> {
        let exchange =
            async { Ok(self.send(method, url, body).await?.collect().await.map_err(unanswered)?.to_bytes()) };
        timeout(deadline, exchange).await.map_err(|_| unanswered("the server did not answer in time"))?
    }

    async fn call<T: DeserializeOwned>(&self, path: &str, body: Body<'_>, deadline: Duration) -> Result<T> {
        let (url, body) = (format!("{LOCAL_URL}/v3/{path}"), serde_json::to_vec(&body).map_err(unanswered)?);
        serde_json::from_slice(&self.fetch(Method::POST, url, body, deadline).await?).map_err(unanswered)
    }

    async fn tell(&self, path: &str, body: Body<'_>, deadline: Duration) -> Result<()> {
        self.call::<IgnoredAny>(path, body, deadline).await.map(drop)
    }

    /// One JSON value for each part of the database.
    pub async fn snapshot(&self) -> Result<Incoming> {
        let url = format!("{LOCAL_URL}/v3/maintenance/snapshot");
        timeout(CHANGE, self.send(Method::POST, url, "{}".into())).await.map_err(unanswered)?
    }

    pub async fn status(&self) -> Result<Status> {
        self.call("maintenance/status", Body::Empty {}, LOOK).await
    }

    /// In Prometheus' text format.
    pub async fn metrics(&self) -> Result<String> {
        let bytes = self.fetch(Method::GET, format!("{METRICS_URL}/metrics"), Vec::new(), LOOK).await?;
        Ok(String::from_utf8_lossy(&bytes).into_owned())
    }

    /// Through a quorum, so a deposed leader cannot answer.
    pub async fn members(&self) -> Result<Vec<Member>> {
        Ok(self.call::<Answer>("cluster/member/list", Body::List { linearizable: true }, LOOK).await?.members)
    }

    pub async fn add_learner(&self, url: &str) -> Result<()> {
        self.tell("cluster/member/add", Body::Add { urls: [url], is_learner: true }, CHANGE).await
    }

    pub async fn promote(&self, id: &EngineId) -> Result<()> {
        self.tell("cluster/member/promote", Body::Member { id }, CHANGE).await
    }

    pub async fn remove(&self, id: &EngineId) -> Result<()> {
        self.tell("cluster/member/remove", Body::Member { id }, CHANGE).await
    }

    pub async fn transfer(&self, id: &EngineId) -> Result<()> {
        self.tell("maintenance/transfer-leadership", Body::Transfer { id }, CHANGE).await
    }

    pub async fn defragment(&self) -> Result<()> {
        self.tell("maintenance/defragment", Body::Empty {}, UPKEEP).await
    }

    pub async fn compact(&self, revision: &str) -> Result<()> {
        match self.tell("kv/compaction", Body::Compact { revision, physical: true }, UPKEEP).await {
            Err(Error::Refused(why)) if why.contains("has been compacted") => Ok(()),
            outcome => outcome,
        }
    }

    /// Those who have raised the quota alarm.
    pub async fn alarmed(&self) -> Result<Vec<EngineId>> {
        let body = Body::Alarm { action: "GET", alarm: NO_SPACE, id: None };
        let alarms = self.call::<Answer>("maintenance/alarm", body, CHANGE).await?.alarms;
        Ok(alarms.into_iter().filter(|it| it.alarm == NO_SPACE).filter_map(|it| it.member).collect())
    }

    pub async fn set_alarm(&self, id: &EngineId, is_raised: bool) -> Result<()> {
        let action = if is_raised { "ACTIVATE" } else { "DEACTIVATE" };
        self.tell("maintenance/alarm", Body::Alarm { action, alarm: NO_SPACE, id: Some(id) }, CHANGE).await
    }

    pub async fn auth_status(&self) -> Result<AuthStatus> {
        self.call("auth/status", Body::Empty {}, CHANGE).await
    }

    pub async fn users(&self) -> Result<Vec<String>> {
        Ok(self.call::<Answer>("auth/user/list", Body::Empty {}, CHANGE).await?.users)
    }

    pub async fn roles(&self) -> Result<Vec<String>> {
        Ok(self.call::<Answer>("auth/role/list", Body::Empty {}, CHANGE).await?.roles)
    }

    pub async fn roles_of(&self, user: &str) -> Result<Vec<String>> {
        Ok(self.call::<Answer>("auth/user/get", Body::Name { name: user }, CHANGE).await?.roles)
    }

    pub async fn admits(&self, name: &str, password: &Password) -> Result<bool> {
        match self.tell("auth/authenticate", Body::Login { name, password }, CHANGE).await {
            Err(Error::Refused(why)) if why.contains("authentication failed") => Ok(false),
            outcome => outcome.map(|()| true),
        }
    }

    pub async fn add_role(&self, name: &str) -> Result<()> {
        self.tell("auth/role/add", Body::Name { name }, CHANGE).await
    }

    pub async fn add_user(&self, name: &str, password: &Password) -> Result<()> {
        self.tell("auth/user/add", Body::Login { name, password }, CHANGE).await
    }

    pub async fn set_password(&self, name: &str, password: &Password) -> Result<()> {
        self.tell("auth/user/changepw", Body::Login { name, password }, CHANGE).await
    }

    pub async fn grant_role(&self, user: &str, role: &str) -> Result<()> {
        self.tell("auth/user/grant", Body::Grant { user, role }, CHANGE).await
    }
}
