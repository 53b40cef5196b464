//! `clone`, `standby` and `patroni.initdb`.

use ballast_model::{Origin, Parameters, Source};

use super::{
    PostgresqlSpec, StandbyOf,
    names::{REPLICATION_USER, SecretNames},
};
use crate::{
    Existing, Opaque, SecretKey,
    kubeblocks::{is_dns_label, text},
    lowering::{
        findings::{Findings, choices},
        import::is_host,
    },
};

const PORT: u16 = 5432;
const INITDB: &str = "encoding locale lc-collate lc-ctype lc-monetary lc-numeric lc-time locale-provider icu-locale \
    icu-rules builtin-locale text-search-config";

/// Where the first data comes from, and which Secret has that source's password.
pub fn lower(
    cluster: &str,
    secrets: &SecretNames,
    written: &PostgresqlSpec,
    existing: &Existing,
    findings: &mut Findings,
) -> (Origin, Option<SecretKey>) {
    let password_in = |name| Some(SecretKey { name, key: "password".into() });
    let standby = written.standby.as_ref().filter(|it| !Opaque::of(it).is_unset());
    let clone = written.clone.as_ref().filter(|it| !Opaque::of(it).is_unset());
    let options = initdb(written, findings);
    match (standby, clone.map(|it| text(&it.cluster))) {
        (Some(_), Some(_)) => findings.refuse("spec.clone", "set this or standby"),
        (Some(_), None) if existing.is_independent => findings.refuse(
            "spec.standby",
            "the cluster has data of its own, and cannot begin to follow; take this out",
        ),
        (Some(standby), None) => {
            return (
                source(standby, findings).map(Origin::Standby).unwrap_or_default(),
                password_in(secrets.of(REPLICATION_USER)),
            );
        }
        (None, Some(_)) if clone.is_some_and(|it| text(&it.timestamp).is_some()) => {}
        (None, Some(Some(other))) if is_dns_label(other) && other != cluster => {
            let source = Source { host: other.into(), port: PORT, user: REPLICATION_USER.into(), slot: None };
            return (Origin::Clone(source), password_in(secrets.template.name(REPLICATION_USER, other)));
        }
        (None, Some(_)) => findings.refuse("spec.clone.cluster", "name another cluster of this namespace"),
        (None, None) => {}
    }
    (if options.is_empty() { Origin::Empty } else { Origin::Custom { options } }, None)
}

fn source(written: &StandbyOf, findings: &mut Findings) -> Option<Source> {
    let host = text(&written.standby_host).filter(|it| is_host(it));
    let host =
        host.or_else(|| findings.give_up("spec.standby.standby_host", "give a host name or an address"))?;
    let port = match written.standby_port.as_scalar().filter(|port| !port.is_empty()) {
        Some(port) => port
            .trim()
            .parse()
            .ok()
            .or_else(|| findings.give_up("spec.standby.standby_port", format!("{port:?} is no port")))?,
        None => PORT,
    };
    let slot = text(&written.standby_primary_slot_name);
    slot.inspect(|slot| {
        crate::lowering::slots::check_name("spec.standby.standby_primary_slot_name", slot, findings)
    });
    Some(Source { host: host.into(), port, user: REPLICATION_USER.into(), slot: slot.map(String::from) })
}

fn initdb(written: &PostgresqlSpec, findings: &mut Findings) -> Parameters {
    let mut options = Parameters::new();
    for (name, value) in written.patroni.iter().flat_map(|it| &it.initdb).flatten() {
        let (field, value) = (format!("spec.patroni.initdb.{name}"), value.as_scalar().unwrap_or_default());
        match name.as_str() {
            "data-checksums" if value == "true" => {}
            "data-checksums" => findings.ignore(field, "checksums are always on"),
            "auth" | "auth-host" | "auth-local" => {
                findings.ignore(field, "patroni.pg_hba says who may connect")
            }
            "set" | "debug" | "no-clean" | "noclean" | "no-sync" | "nosync" | "no-instructions"
            | "allow-group-access" | "no-data-checksums" | "wal-segsize" => findings
                .ignore(field, "Ballast lays out the files itself; settings go into postgresql.parameters"),
            "no-locale" => drop(options.insert("locale".into(), "C".into())),
            _ if INITDB.split_whitespace().any(|it| it == name) => drop(options.insert(name.clone(), value)),
            _ => findings.refuse(
                field,
                format!("Ballast passes on only these: {}", choices(INITDB.split_whitespace())),
            ),
        }
    }
    options
}
