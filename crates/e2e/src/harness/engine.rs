//! All that the engine suite knows of an engine. The implementing type is a session with one server.

use anyhow::Result;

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

pub trait Engine: Sized + Send + Sync + 'static {
    /// Of the engine, its component and its container.
    const NAME: &str;
    const WRITE_SERVICE: &str;
    const ADMINISTRATOR: &str;
    const DATA_PATH: &str;
    /// Two versions of one major, the lower first, that the lab has different programs for.
    const MINORS: [&str; 2];
    const NEXT_MAJOR: &str;
    const RELOADED: Setting;
    const READ_AT_START: Setting;
    /// With words from the engine's refusal.
    const INVALID: (Setting, &str);
    const RESERVED: Setting;

    type Login: Clone + Send + Sync;

    fn login(host: &str, password: &str) -> Self::Login;
    fn open(login: &Self::Login) -> impl Future<Output = Result<Self>> + Send;
    async fn create_ledger(&self) -> Result<()>;
    fn append(&self, id: u64) -> impl Future<Output = Result<()>> + Send;
    async fn ledger(&self) -> Result<Vec<u64>>;
    async fn outlook(&self) -> Result<Outlook>;
    async fn setting(&self, name: &str) -> Result<String>;
}
