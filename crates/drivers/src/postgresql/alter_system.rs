//! What `ALTER SYSTEM` has set, which is in `postgresql.auto.conf`.

use std::fs;

use ballast_model::Parameters;

use super::{Postgresql, Result, config};
use crate::{Context, files, persisted::Change};

impl Postgresql {
    /// A backup's settings were the primary's once, so a member that starts from it resets those that the primary has reset.
    pub(super) fn note_restored_settings(&mut self) -> Result<()> {
        Ok(self.persisted.note(&parse(&fs::read_to_string(self.layout.altered()).unwrap_or_default()))?)
    }

    /// Makes the changes that the primary has made, and returns the settings that the file then has.
    pub(super) async fn follow_alter_system(&mut self, context: &Context) -> Result<Parameters> {
        let path = self.layout.altered();
        let text = fs::read_to_string(&path).map_err(files::naming(&path))?;
        let text = config::without_own_settings(&text, &self.configuration.parameters);
        if self.persisted.changes(&parse(&text), context).is_none() {
            return Ok(parse(&text));
        }
        // Nobody has tried such a value, and it could keep every member from starting.
        let at_start = "SELECT lower(name) FROM pg_settings WHERE context = 'postmaster'";
        let at_start: Vec<String> = self.session().await?.column(at_start, &[]).await?;
        let mut changes = self.persisted.changes(&parse(&text), context).unwrap_or_default();
        changes.retain(|(name, value)| value.is_none() || at_start.iter().all(|it| it != name));
        let changed = with(&text, &changes);
        if changed != text {
            files::write(&path, &changed)?;
            self.session().await?.execute("SELECT pg_reload_conf()").await?;
        }
        self.persisted.follow(context)?;
        Ok(parse(&changed))
    }
}

/// The values stay quoted as the server has written them.
fn parse(text: &str) -> Parameters {
    let settings = text.lines().filter(|line| !line.starts_with('#')).filter_map(|line| line.split_once('='));
    settings.map(|(name, value)| (name.trim().to_lowercase(), value.trim().to_owned())).collect()
}

fn with(text: &str, changes: &[Change]) -> String {
    let kept = config::without(text, |name| changes.iter().any(|(it, _)| it.eq_ignore_ascii_case(name)));
    let added = changes.iter().filter_map(|(name, value)| Some(format!("{name} = {}\n", (*value)?)));
    kept + &added.collect::<String>()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn changes_replace_add_and_reset_and_leave_the_rest() {
        let text = "# a = note\nTimeZone = 'UTC'\nwork_mem = '9MB'\nsearch_path = '\"a=b\", c'\n";
        let changed =
            with(text, &[("timezone", Some("'CET'")), ("work_mem", None), ("my.flag", Some("'it''s'"))]);
        let expected = [("my.flag", "'it''s'"), ("search_path", "'\"a=b\", c'"), ("timezone", "'CET'")];
        assert_eq!(parse(&changed), expected.map(|(name, value)| (name.into(), value.into())).into());
    }
}
