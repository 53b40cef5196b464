//! All that the suite, chaos and the benchmarks know of an engine in one topology. The implementing
//! type is a session with one server.

use std::time::Duration;

use anyhow::Result;
use futures::future::LocalBoxFuture;

use super::{Database, Feature, Manifest, Stream};

pub struct Setting {
    pub name: &'static str,
    /// As the server shows it.
    pub value: &'static str,
}

/// What a server says of itself.
#[derive(Debug, PartialEq)]
pub struct Outlook {
    pub is_primary: bool,
    /// How many replicas stream from it.
    pub followers: usize,
    pub version: String,
    /// It differs after each restart.
    pub started: String,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Layout {
    /// One server.
    Lone,
    /// A primary and its replicas.
    Group,
    /// The same, beside another component that chooses the primary.
    Watched,
    /// Several groups, which have no write Service.
    Sharded,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Dialect {
    KubeBlocks,
    Zalando,
}

impl Dialect {
    /// As kubectl takes it.
    pub fn kind(self) -> &'static str {
        match self {
            Self::KubeBlocks => "cluster",
            Self::Zalando => "postgresql",
        }
    }
}

/// What comes of asking for another major version than that of [`Engine::MINORS`].
pub enum OtherMajor {
    /// Only the cluster that takes requests is upgraded to it, since that takes minutes.
    InPlace {
        version: &'static str,
    },
    Refused {
        version: &'static str,
        words: &'static str,
    },
    Opens {
        version: &'static str,
        runs: &'static str,
    },
}

/// Who acknowledged a write, by the server's own account.
#[derive(Clone, Debug)]
pub struct Signer {
    pub epoch: u32,
    pub server: String,
}

pub type OrdinaryUse<E> = for<'a> fn(&'a Database<E>) -> LocalBoxFuture<'a, Result<()>>;

pub trait Engine: Sized + Send + Sync + 'static {
    /// Of the engine, as `clusterDef` has it.
    const NAME: &str;
    /// In the names of tests, and in reports.
    const TITLE: &str = Self::NAME;
    const DIALECT: Dialect = Dialect::KubeBlocks;
    /// The component or the sharding that has the data.
    const COMPONENT: &str = Self::NAME;
    const CONTAINER: &str = Self::NAME;
    const LAYOUT: Layout = Layout::Group;
    /// Its folder in `addons/`, unless it is built in.
    const ADDON: Option<&str> = None;
    /// The server's program.
    const SERVER: &str;
    /// What follows the component's name. It may be empty.
    const WRITE_SERVICE: &str;
    /// Empty if the engine has no accounts.
    const ADMINISTRATOR: &str;
    const DATA_PATH: &str;
    /// Parts of the paths of files without which its server cannot start. None, if Ballast does not mend damage unasked.
    const VITAL_FILES: &[&str] = &[];
    const FEATURES: &[Feature] = &[];
    /// How its changes can be consumed.
    const STREAM: Option<Stream> = None;
    /// A step of its lifecycles, with what only this engine's users do.
    const ORDINARY_USE: Option<OrdinaryUse<Self>> = None;
    /// A metric that every working member has, and not at zero.
    const METRIC: &str = "ballast_member_ready";
    /// If not, only planned changes promise to lose nothing.
    const IS_SYNCHRONOUS: bool = true;
    /// If so, its Services lead to every member.
    const ANY_MEMBER_WRITES: bool = false;
    /// If not, it refuses a switchover.
    const HANDS_OVER: bool = true;
    /// If not, even [`Engine::RELOADED`] takes a restart.
    const RELOADS: bool = true;
    /// Whether a password that was replaced goes on working for a while.
    const KEEPS_OLD_PASSWORD: bool = false;
    /// How long a writer waits to connect, and for each write, before it starts again.
    const DEADLINE: Duration = Duration::from_millis(250);
    /// Two versions of one major, or prefixes of them, the lower first, that the lab has different programs for.
    const MINORS: [&str; 2];
    const OTHER_MAJOR: OtherMajor;
    /// Words from the refusal of a lower version.
    const DOWNGRADE: &str = "downgrade";
    const RELOADED: Setting;
    const READ_AT_START: Setting;
    /// With words from the engine's refusal.
    const INVALID: (Setting, &str);
    /// It is refused before any server sees it.
    const RESERVED: Setting;

    type Login: Clone + Send + Sync;

    fn has(feature: Feature) -> bool {
        Self::FEATURES.contains(&feature)
    }

    /// Makes this topology's manifest out of the one that has a single component.
    fn shape(manifest: Manifest) -> Manifest {
        manifest
    }

    fn login(host: &str, password: &str) -> Self::Login;

    /// For a client that finds the rest from whichever of these answers. There is at least one.
    fn login_to_any(hosts: &[String], password: &str) -> Self::Login {
        Self::login(&hosts[0], password)
    }

    /// With [`Feature::Tls`]: the same, for a client that refuses plaintext.
    fn over_tls(login: Self::Login) -> Self::Login {
        login
    }

    /// Adds what else a client takes from the cluster's Secrets.
    async fn equip(login: Self::Login, _db: &super::Database<Self>) -> Result<Self::Login> {
        Ok(login)
    }

    /// With [`Feature::Pooler`]: the same, for a host that is the pooler's Service.
    fn through_pooler(login: Self::Login) -> Self::Login {
        login
    }

    /// With [`Feature::Users`]: the same, for another user and in that one's database.
    fn as_user(_login: Self::Login, _user: &str, _password: &str, _database: &str) -> Option<Self::Login> {
        None
    }

    fn open(login: &Self::Login) -> impl Future<Output = Result<Self>> + Send;
    async fn create_ledger(&self) -> Result<()>;
    fn append(&self, id: u64) -> impl Future<Output = Result<()>> + Send;
    /// This server's copy, with the primaries' of any other shards.
    async fn ledger(&self) -> Result<Vec<u64>>;
    fn outlook(&self) -> impl Future<Output = Result<Outlook>> + Send;
    async fn setting(&self, name: &str) -> Result<String>;

    /// Makes with a statement a setting or a user that the engine keeps on one server, apart from the data.
    async fn persist(&self) -> Result<()> {
        Ok(())
    }

    async fn has_persisted(&self) -> Result<()> {
        Ok(())
    }

    /// Makes what else needs Ballast's help to outlive a primary. The cluster may be a restored one.
    async fn customize(&self) -> Result<()> {
        Ok(())
    }

    /// Fails unless this member has all of that.
    async fn is_customized(&self) -> Result<()> {
        Ok(())
    }

    fn is_primary(&self) -> impl Future<Output = Result<bool>> + Send {
        async { Ok(self.outlook().await?.is_primary) }
    }

    /// With [`Feature::Authentication`]: from now on, only clients that log in are served.
    async fn enable_authentication(&self) -> Result<()> {
        Ok(())
    }

    /// How many replicas this primary's commits may wait for.
    async fn synchronous_replicas(&self) -> Result<usize> {
        Ok(self.outlook().await?.followers)
    }

    /// For a server that can tell, in the very statement that writes, which epoch it is in.
    fn append_and_sign(&self, id: u64) -> impl Future<Output = Result<Option<Signer>>> + Send {
        async move { self.append(id).await.map(|()| None) }
    }
}
