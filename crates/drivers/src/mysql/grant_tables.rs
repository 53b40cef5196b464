//! The accounts for any host, as the server has them.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use jiff::Timestamp;

use super::{
    Result,
    password::{Hash, PLUGIN},
    session::{Row, Session},
    unexpected,
};

pub const GRANT_OPTION: &str = "GRANT OPTION";

#[derive(Clone, PartialEq)]
pub struct Found {
    /// Absent if it logs in by another method, or its password has expired.
    pub hash: Option<Hash>,
    pub is_locked: bool,
    pub requires_tls: bool,
    /// When its password was replaced, if the old one still works.
    pub replaced_at: Option<Timestamp>,
}

impl Found {
    pub fn overlapping_for(&self) -> Option<Duration> {
        self.replaced_at.map(|at| Timestamp::now().duration_since(at).try_into().unwrap_or_default())
    }
}

#[derive(Clone, PartialEq)]
pub struct GrantTables {
    pub accounts: BTreeMap<String, Found>,
    /// The global privileges of each account.
    rights: BTreeMap<String, BTreeSet<String>>,
}

impl GrantTables {
    pub async fn read(session: &Session) -> Result<Self> {
        Ok(Self { accounts: accounts(session).await?, rights: rights(session).await? })
    }

    pub fn only(&self, is_wanted: impl Fn(&str) -> bool) -> Self {
        let mut tables = self.clone();
        tables.accounts.retain(|name, _| is_wanted(name));
        tables.rights.retain(|name, _| is_wanted(name));
        tables
    }

    pub fn rights_of(&self, name: &str) -> impl Iterator<Item = &str> {
        self.rights.get(name).into_iter().flatten().map(String::as_str)
    }

    pub fn grants<'a>(&self, name: &str, rights: impl IntoIterator<Item = &'a str>) -> bool {
        rights.into_iter().all(|right| self.rights.get(name).is_some_and(|it| it.contains(right)))
    }
}

pub async fn accounts(session: &Session) -> Result<BTreeMap<String, Found>> {
    let all = "SELECT user AS name, plugin AS method, CAST(authentication_string AS BINARY) AS hash, \
        account_locked AS locked, password_expired AS expired, ssl_type AS tls, \
        JSON_CONTAINS_PATH(user_attributes, 'one', '$.additional_password') AS has_two, \
        COALESCE(UNIX_TIMESTAMP(password_last_changed), 0) AS changed FROM mysql.user WHERE host = '%'";
    let account = |row: &Row| {
        let has_hash = row.is("method", PLUGIN)? && row.is("expired", "N")?;
        let changed = Timestamp::from_second(row.get("changed")?).unwrap_or_default();
        let found = Found {
            hash: has_hash.then_some(Hash(row.bytes("hash")?.into())),
            is_locked: row.is("locked", "Y")?,
            requires_tls: !row.is("tls", "")?,
            replaced_at: row.is("has_two", "1")?.then_some(changed),
        };
        Ok((row.get("name")?, found))
    };
    session.rows(all).await?.iter().map(account).collect()
}

async fn rights(session: &Session) -> Result<BTreeMap<String, BTreeSet<String>>> {
    let all = "SELECT CAST(grantee AS BINARY) AS account, JSON_ARRAYAGG(privilege_type) AS rights, \
        MIN(is_grantable) AS grantable FROM information_schema.user_privileges GROUP BY account";
    let mut by_name = BTreeMap::new();
    for row in session.rows(all).await? {
        let account: String = row.get("account")?;
        let Some(name) = account.strip_prefix('\'').and_then(|it| it.strip_suffix("'@'%'")) else { continue };
        let mut rights: BTreeSet<String> = serde_json::from_slice(row.bytes("rights")?)
            .map_err(|error| unexpected(format!("the privileges of {account}: {error}")))?;
        rights.extend(row.is("grantable", "YES")?.then(|| GRANT_OPTION.to_owned()));
        by_name.insert(name.to_owned(), rights);
    }
    Ok(by_name)
}
