//! A session on an import's source.

use ballast_model::{ImportPurpose, SslMode};
use mysql_async::{DriverError, SslOpts};

use crate::{
    import::Job,
    mysql::{Error, Result, gtid::Gtids, session::Session, unexpected},
};

pub const SYSTEM_DATABASES: &str = "('mysql', 'sys', 'information_schema', 'performance_schema')";

pub struct Source {
    pub session: Session,
    pub is_encrypted: bool,
}

impl Source {
    pub async fn connect(job: &Job) -> Result<Self> {
        let source = &job.import.source;
        let mode = match job.import.purpose {
            ImportPurpose::Migration { ssl_mode, .. } => ssl_mode,
            ImportPurpose::Upgrade => SslMode::default(),
        };
        let connect = async |is_encrypted: bool| {
            let unchecked = || {
                SslOpts::default()
                    .with_danger_accept_invalid_certs(true)
                    .with_danger_skip_domain_validation(true)
            };
            let session = Session::connect_to(
                (&source.host, source.port),
                &source.user,
                &job.password,
                is_encrypted.then(unchecked),
            )
            .await?;
            Ok(Self { session, is_encrypted })
        };
        let outcome: Result<Self> = match connect(mode != SslMode::Disable).await {
            Err(Error::Sql(mysql_async::Error::Driver(DriverError::NoClientSslFlagFromServer)))
                if mode == SslMode::Prefer =>
            {
                connect(false).await
            }
            outcome => outcome,
        };
        outcome.map_err(|error| unexpected(format!("{}: {error}", source.host)))
    }

    pub async fn executed(&self) -> Result<Gtids> {
        self.session.value("@@global.gtid_executed").await
    }
}

pub async fn databases(session: &Session) -> Result<Vec<String>> {
    session.column(&format!("SELECT schema_name FROM information_schema.schemata WHERE schema_name NOT IN {SYSTEM_DATABASES} ORDER BY 1")).await
}
