//! The field `import`, which both dialects have.

use std::collections::BTreeSet;

use ballast_model::{Definition, Engine, Import, ImportPurpose, Origin, Parameters, Source, SslMode};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::findings::Findings;
use crate::{BootstrapSpec, Existing, SecretKey};

/// A running server whose data a new cluster copies, and follows until a cut-over.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct WrittenImport {
    #[schemars(length(max = 253))]
    pub host: Option<String>,
    /// It defaults to the engine's own.
    pub port: Option<u16>,
    /// One that may read everything and replicate. It defaults to postgres or root.
    #[schemars(length(max = 63))]
    pub user: Option<String>,
    pub password_secret_ref: Option<PasswordSecretRef>,
    /// For PostgreSQL. It defaults to all.
    #[schemars(length(max = 64))]
    pub databases: Option<Vec<String>>,
    /// It defaults to prefer.
    pub ssl_mode: Option<SslMode>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct PasswordSecretRef {
    pub name: Option<String>,
    /// It defaults to password.
    pub key: Option<String>,
}

fn text(field: &Option<String>) -> Option<&str> {
    field.as_deref().map(str::trim).filter(|it| !it.is_empty())
}

pub fn is_host(text: &str) -> bool {
    text.chars().all(|it| it.is_ascii_alphanumeric() || ".-_:".contains(it))
}

/// `bootstrap` is what the rest of the manifest asks for.
pub fn lower(
    path: &str,
    written: Option<&WrittenImport>,
    (definition, existing): (&Definition, Option<&Existing>),
    bootstrap: &mut BootstrapSpec,
    findings: &mut Findings,
) {
    let Some(written) = written.filter(|it| **it != WrittenImport::default()) else {
        if existing.is_some_and(|it| it.is_importing) {
            findings.refuse(
                path,
                "the import has not cut over; put this back, and cut over or delete the cluster",
            );
        }
        return;
    };
    if existing.is_some_and(|it| it.is_independent) {
        findings.ignore(path, "the cluster has data of its own, and follows no source");
    }
    let options = match &bootstrap.origin {
        _ if !matches!(definition.engine, Engine::Postgresql | Engine::Mysql) => {
            return findings.refuse(path, format!("{} cannot import", definition.name));
        }
        Origin::Empty if bootstrap.move_in.is_none() && bootstrap.restore.is_none() => Parameters::new(),
        Origin::Custom { options } if bootstrap.move_in.is_none() && bootstrap.restore.is_none() => {
            options.clone()
        }
        _ => return findings.refuse(path, "the manifest names another source of the first data; keep one"),
    };
    let (source, password) = (written.source(path, definition, findings), written.password(path, findings));
    let databases = BTreeSet::from_iter(written.databases.iter().flatten().map(|it| it.trim().to_owned()));
    if definition.engine == Engine::Mysql && !databases.is_empty() {
        findings.refuse(format!("{path}.databases"), "MySQL imports the whole server; take this out");
    }
    if let Some(source) = source {
        let purpose = ImportPurpose::Migration { databases, ssl_mode: written.ssl_mode.unwrap_or_default() };
        (bootstrap.origin, bootstrap.source_password) =
            (Origin::Import(Import { source, purpose, options }.into()), password);
    }
}

impl WrittenImport {
    fn source(&self, path: &str, definition: &Definition, findings: &mut Findings) -> Option<Source> {
        let host = text(&self.host).filter(|it| is_host(it));
        let host =
            host.or_else(|| findings.give_up(format!("{path}.host"), "give a host name or an address"))?;
        let administrator = if definition.engine == Engine::Mysql { "root" } else { "postgres" };
        Some(Source {
            host: host.into(),
            port: self.port.unwrap_or(definition.ports.first()?.number),
            user: text(&self.user).unwrap_or(administrator).into(),
            slot: None,
        })
    }

    fn password(&self, path: &str, findings: &mut Findings) -> Option<SecretKey> {
        let secret = self.password_secret_ref.clone().unwrap_or_default();
        let name = text(&secret.name).or_else(|| {
            findings.give_up(
                format!("{path}.passwordSecretRef.name"),
                "name the Secret that has the user's password",
            )
        })?;
        Some(SecretKey { name: name.into(), key: text(&secret.key).unwrap_or("password").into() })
    }
}
