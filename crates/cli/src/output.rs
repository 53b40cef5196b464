//! Tables, manifests and questions.

use std::{
    fmt::Display,
    io::{self, IsTerminal, Write},
};

use anyhow::{Result, ensure};
use ballast_api::without_nulls;
use comfy_table::presets::NOTHING;
use jiff::{SignedDuration, Timestamp, tz::TimeZone};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use serde::Serialize;

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub enum Data {
    Json,
    Yaml,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub enum Format {
    Table,
    Wide,
    Json,
    Yaml,
}

impl Format {
    pub fn data(self) -> Option<Data> {
        match self {
            Self::Json => Some(Data::Json),
            Self::Yaml => Some(Data::Yaml),
            Self::Table | Self::Wide => None,
        }
    }
}

impl Data {
    pub fn text(self, value: &impl Serialize) -> Result<String> {
        Ok(match self {
            Self::Json => serde_json::to_string_pretty(&without_nulls(value))? + "\n",
            Self::Yaml => serde_saphyr::to_string(&without_nulls(value))?,
        })
    }

    pub fn print_list(self, items: &[impl Serialize]) -> Result<()> {
        print(self.text(&serde_json::json!({"apiVersion": "v1", "kind": "List", "items": items}))?)
    }
}

/// `print!` would panic on a closed pipe.
pub fn print(text: impl Display) -> Result<()> {
    Ok(write!(io::stdout(), "{text}")?)
}

pub fn table(header: &[&str], rows: impl IntoIterator<Item = Vec<String>>) -> String {
    let mut table = comfy_table::Table::new();
    table.load_style(NOTHING).set_header(header).add_rows(rows);
    table.column_iter_mut().for_each(|column| _ = column.set_padding((0, 3)));
    table.trim_fmt() + "\n"
}

pub fn cell(value: Option<impl Display>) -> String {
    value.map(|it| it.to_string()).filter(|it| !it.is_empty()).unwrap_or("<none>".into())
}

pub fn time(time: Option<Time>) -> String {
    cell(time.map(|time| time.0.to_zoned(TimeZone::system()).strftime("%b %d,%Y %H:%M UTC%z").to_string()))
}

pub fn age(since: Timestamp, now: Timestamp) -> String {
    format!("{:#}", SignedDuration::from_secs(now.duration_since(since).as_secs().max(0)))
}

/// Has the user type `name`.
pub fn confirm(consequence: &str, name: &str, is_approved: bool) -> Result<()> {
    if is_approved {
        return Ok(());
    }
    eprint!("{consequence}\nType the cluster's name to go on: ");
    let mut answer = String::new();
    io::stdin().read_line(&mut answer)?;
    if !io::stdin().is_terminal() {
        eprintln!();
    }
    ensure!(
        answer.trim() == name,
        "that was not {name:?}, so nothing was done; --auto-approve skips this question"
    );
    Ok(())
}
