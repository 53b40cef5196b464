//! How a running server takes on new settings.

use std::{collections::BTreeSet, ops::RangeInclusive};

use ballast_protocol::{ConfigStatus, Outstanding, member::Configuration};
use tokio::time::timeout;

use super::{
    Mysql, Result,
    config::{self, Values},
    server::Role,
    session::{DEADLINE, Session, identifier, literal},
    table_names::TableNames,
};
use crate::{
    files,
    process::{Line, Process},
};

const UNKNOWN_VARIABLE: u16 = 1193;
const WRONG_TYPE: u16 = 1232;
const READ_ONLY_VARIABLE: u16 = 1238;
/// The sessions of agents and replicas count among them.
const CONNECTIONS: RangeInclusive<u64> = 20..=100_000;

/// What a running server has been given.
pub struct Tuned {
    pub configuration: Configuration,
    pub values: Values,
    booted: Values,
    /// Those that may not be as `values` says: unjudged since the start, or from a step cut short.
    unsure: BTreeSet<String>,
    /// Those that are known to be read only when the server starts.
    fixed: BTreeSet<String>,
}

impl Tuned {
    pub fn at_start(configuration: &Configuration) -> Self {
        let values = config::values(configuration);
        Self {
            configuration: configuration.clone(),
            unsure: config::users(&configuration.parameters).into_keys().collect(),
            booted: values.clone(),
            values,
            fixed: BTreeSet::new(),
        }
    }

    /// Like the next, it may not have been judged yet, and must not keep the server from opening.
    pub fn connections(&self) -> u64 {
        connections(&self.values).unwrap_or(*CONNECTIONS.start())
    }

    pub fn runs_events(&self) -> bool {
        runs_events(&self.values).unwrap_or(false)
    }
}

pub enum SetOutcome {
    Set,
    AtStart,
    Refused(String),
}

impl Mysql {
    pub(super) async fn apply_settings(&mut self, configuration: &Configuration) -> Result<ConfigStatus> {
        self.guard_writes(configuration.refuses_writes).await?;
        if configuration.tls != self.server()?.tuned.configuration.tls {
            self.sessions().await?.work.run(["ALTER INSTANCE RELOAD TLS"]).await?;
            self.server()?.tuned.configuration.tls.clone_from(&configuration.tls);
        }
        let of_data = TableNames::of(&self.layout.data).objection(&configuration.parameters);
        if let Some(objection) = config::objection(configuration).or(of_data) {
            return Ok(ConfigStatus::Refused(objection));
        }
        let (wanted, tuned) = (config::values(configuration), &mut self.server()?.tuned);
        tuned.unsure.extend(differences(&wanted, &tuned.values));
        let (names, last_good) = (tuned.unsure.clone(), tuned.values.clone());
        if !names.is_empty() {
            if let Some(objection) = self.validate(&wanted, configuration).await? {
                return Ok(ConfigStatus::Refused(objection));
            }
            if let Some(objection) = self.set_all(&names, &wanted).await? {
                self.set_all(&names, &last_good).await?;
                return Ok(ConfigStatus::Refused(objection));
            }
        }
        self.server()?.persisting.is_due |= !names.is_empty();
        let tuned = &mut self.server()?.tuned;
        tuned.unsure.clear();
        (tuned.configuration, tuned.values) = (configuration.clone(), wanted);
        let names: Vec<String> =
            (&differences(&tuned.values, &tuned.booted) & &tuned.fixed).into_iter().collect();
        Ok(if names.is_empty() {
            ConfigStatus::InForce
        } else {
            ConfigStatus::NeedsRestart(Outstanding { names, in_place: false })
        })
    }

    /// Some variables can be set, and yet would keep the server from starting again.
    async fn validate(&self, values: &Values, configuration: &Configuration) -> Result<Option<String>> {
        let draft = self.layout.config.join("draft.cnf");
        files::write(&draft, config::file(values, configuration.sizes))?;
        let mut mysqld = self.layout.mysqld(&draft, &self.layout.data);
        mysqld.args(["--validate-config", "--secure-file-priv=NULL", config::PLUGINS]);
        let sort = |line: &str| if line.contains("[ERROR]") { Line::Evidence } else { Line::Drop };
        let outcome = timeout(DEADLINE, Process::spawn(&mut mysqld, sort)?.finish("")).await?;
        Ok(outcome.err().map(|words| objections(&words.to_string())))
    }

    /// One variable may limit another, so those that are refused get a second turn.
    async fn set_all(&mut self, names: &BTreeSet<String>, values: &Values) -> Result<Option<String>> {
        let server = self.server()?;
        let work = server.sessions().await?.work;
        let is_primary = matches!(server.role, Role::Primary(_));
        let awaits_opening = |name: &str| match name {
            "max_connections" => !server.is_open,
            "event_scheduler" => !server.is_open || !is_primary,
            _ => false,
        };
        let mut pending: Vec<&String> = names.iter().filter(|name| !awaits_opening(name)).collect();
        let mut objections = Vec::new();
        for _ in 0..2 {
            objections.clear();
            for name in std::mem::take(&mut pending) {
                match set(&work, "GLOBAL", name, values.get(name).map(String::as_str)).await? {
                    SetOutcome::Set => {}
                    SetOutcome::AtStart => drop(server.tuned.fixed.insert(name.clone())),
                    SetOutcome::Refused(words) => {
                        pending.push(name);
                        objections.push(words);
                    }
                }
            }
        }
        Ok(objections.into_iter().next().or_else(|| opening_objection(values)))
    }
}

/// A closed server cannot try these out.
fn opening_objection(values: &Values) -> Option<String> {
    match (connections(values), runs_events(values)) {
        (None, _) => {
            Some(format!("max_connections is not between {} and {}", CONNECTIONS.start(), CONNECTIONS.end()))
        }
        (_, None) => Some("event_scheduler is neither ON nor OFF".to_owned()),
        _ => None,
    }
}

pub fn connections(values: &Values) -> Option<u64> {
    config::number(values.get("max_connections")?).filter(|it| CONNECTIONS.contains(it))
}

fn runs_events(values: &Values) -> Option<bool> {
    config::flag(values.get("event_scheduler")?)
}

fn differences(one: &Values, other: &Values) -> BTreeSet<String> {
    one.keys().chain(other.keys()).filter(|name| one.get(*name) != other.get(*name)).cloned().collect()
}

/// A value from an option file, in SQL.
fn expression(value: &str) -> String {
    let is_decimal =
        value.parse::<f64>().is_ok() && value.chars().all(|it| it.is_ascii_digit() || "-.".contains(it));
    match config::number(value) {
        Some(number) => number.to_string(),
        None if is_decimal || ["true", "false"].contains(&value.to_lowercase().as_str()) => value.to_owned(),
        None => literal(value),
    }
}

/// `scope` is that of a `SET` statement.
pub async fn set(session: &Session, scope: &str, name: &str, value: Option<&str>) -> Result<SetOutcome> {
    // Its DEFAULT is whatever the server was started with.
    let (variable, value) = match name {
        "default_time_zone" => (identifier("time_zone"), value.or(Some("SYSTEM"))),
        _ => (identifier(name), value),
    };
    let to = async |expression: String| session.run([format!("SET {scope} {variable} = {expression}")]).await;
    let outcome = match (to(value.map_or("DEFAULT".to_owned(), expression)).await, value) {
        (Err(error), Some(text)) if error.code() == Some(WRONG_TYPE) => to(literal(text)).await,
        (outcome, _) => outcome,
    };
    if let Err(error) = outcome {
        return match error.code() {
            // It has passed as an option, then.
            Some(READ_ONLY_VARIABLE | UNKNOWN_VARIABLE) => Ok(SetOutcome::AtStart),
            Some(_) => Ok(SetOutcome::Refused(format!("{name}: {error}"))),
            None => Err(error),
        };
    }
    // A number out of range gets only a warning, as does one that is rounded. The pool grows slowly.
    let Some(wanted) = value.and_then(config::number).filter(|_| name != "innodb_buffer_pool_size") else {
        return Ok(SetOutcome::Set);
    };
    let warning =
        session.rows("SHOW WARNINGS").await?.pop().map(|row| row.get::<String>("Message")).transpose()?;
    let found: String = session.value(&format!("@@global.{variable}")).await?;
    Ok(match (warning, found.parse::<u64>()) {
        (Some(words), Ok(found)) if found.abs_diff(wanted) > wanted / 20 => {
            SetOutcome::Refused(format!("{words}; the server would make it {found}"))
        }
        _ => SetOutcome::Set,
    })
}

/// The lines that say what is wrong, without their times and codes.
fn objections(words: &str) -> String {
    let messages =
        words.lines().filter_map(|line| line.splitn(4, "] ").nth(3)).filter(|it| *it != "Aborting");
    Some(messages.collect::<Vec<_>>().join("\n")).filter(|it| !it.is_empty()).unwrap_or(words.to_owned())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn values_become_numbers_or_stay_text() {
        let values = ["64M", "0.5", "TRUE", "1; DROP x", "it's", "inf"];
        assert_eq!(values.map(expression), ["67108864", "0.5", "TRUE", "'1; DROP x'", "'it\\'s'", "'inf'"]);
    }

    #[test]
    fn an_objection_is_the_servers_own_sentence() {
        let words = "exit status: 1\n2026-01-01T00:00:00Z 0 [ERROR] [MY-000067] [Server] unknown variable 'a=1'.\n\
                     2026-01-01T00:00:00Z 0 [ERROR] [MY-010119] [Server] Aborting";
        assert_eq!(objections(words), "unknown variable 'a=1'.");
    }
}
