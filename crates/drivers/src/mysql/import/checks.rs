//! What keeps a server from being imported. These only read.

use ballast_model::Check;

use super::source::{self, SYSTEM_DATABASES};
use crate::{
    import::Job,
    mysql::{Result, session::Session},
};

const SETTINGS: [(&str, &str); 3] = [("log_bin", "1"), ("gtid_mode", "ON"), ("binlog_format", "ROW")];
/// A replica cannot log in with a longer one.
const LONGEST_PASSWORD: usize = 32;

pub async fn run(job: &Job, source: &Session, target: &Session) -> Result<Vec<Check>> {
    let mut settings = Vec::new();
    for (name, wanted) in SETTINGS {
        let found: String = source.value(&format!("@@global.{name}")).await?;
        settings.extend((found != wanted).then(|| format!("its {name} is {found}; set that to {wanted}")));
    }
    let log = if source.version >= (8, 2, 0) { "SHOW BINARY LOG STATUS" } else { "SHOW MASTER STATUS" };
    for row in source.rows(log).await? {
        if !(row.is("Binlog_Do_DB", "")? && row.is("Binlog_Ignore_DB", "")?) {
            settings
                .push("its binary log leaves databases out; remove binlog-do-db and binlog-ignore-db".into());
        }
    }
    let names: u8 = source.value("@@lower_case_table_names").await?;
    if names != target.value::<u8>("@@lower_case_table_names").await? {
        settings.push(format!(
            "its lower_case_table_names is {names}; create this cluster anew with that parameter"
        ));
    }
    let ((major, minor, _), (own_major, own_minor, _)) = (source.version, target.version);
    let is_importable = ((8, 0)..=(own_major, own_minor)).contains(&(major, minor));
    let other_engines = format!(
        "SELECT CONCAT(table_schema, '.', table_name, ' uses ', engine, '; convert it to InnoDB') FROM information_schema.tables \
         WHERE table_type = 'BASE TABLE' AND engine <> 'InnoDB' AND table_schema NOT IN {SYSTEM_DATABASES}"
    );
    let floats = format!(
        "SELECT CONCAT(table_schema, '.', table_name, '.', column_name, ' is a FLOAT, which a dump rounds to 6 digits; make it a DOUBLE') \
         FROM information_schema.columns JOIN information_schema.tables USING (table_schema, table_name) \
         WHERE table_type = 'BASE TABLE' AND data_type = 'float' AND numeric_scale IS NULL AND generation_expression = '' \
         AND table_schema NOT IN {SYSTEM_DATABASES}"
    );
    let proxies = "SELECT CONCAT(user, '@', host, ' has the right PROXY, which cannot be copied; revoke it') FROM mysql.proxies_priv \
                   WHERE proxied_user <> '' AND user NOT LIKE 'mysql.%'";
    let is_too_long = job.password.expose().len() > LONGEST_PASSWORD;
    Ok(vec![
        Check::new(
            "version",
            (!is_importable).then(|| {
                format!("it runs {major}.{minor}; this cluster imports MySQL 8.0 to {own_major}.{own_minor}")
            }),
        ),
        Check::new("settings", settings),
        Check::new(
            "password",
            is_too_long
                .then(|| format!("MySQL replicates only with a password of up to {LONGEST_PASSWORD} bytes")),
        ),
        Check::new("floats", source.column(&floats).await?),
        Check::new("proxies", source.column(proxies).await?),
        Check::new("storage engines", source.column(&other_engines).await?),
        Check::new(
            "databases",
            source::databases(source).await?.is_empty().then(|| "the user sees no database to import".into()),
        ),
    ])
}
