//! How a replica gets files from its primary's agent during a major upgrade: PostgreSQL's staged data, or a clone of MySQL's.

use std::{io, net::IpAddr, path::Path, pin::pin, time::Duration};

use ballast_backup::{Consumer, Reader, spool};
use ballast_drivers::{BackupSource, postgresql::upgrade::staged_files};
use ballast_link::Wire;
use ballast_model::Lineage;
use tokio::time::{Instant, sleep, timeout};

use crate::{
    exchange::{ANSWER, Answer, Call, Question},
    options::Options,
};

const BETWEEN_LOOKS: Duration = Duration::from_millis(10);

fn unknown() -> io::Error {
    io::Error::other("the primary's agent cannot be asked")
}

/// It asks for as long as the primary converts. The step is abandoned if that fails.
pub async fn fetch(
    primary: Option<IpAddr>,
    options: &Options,
    lineage: &Lineage,
    consume: Consumer,
) -> io::Result<()> {
    loop {
        let question = Question::Staged(lineage.clone());
        let mut call =
            Call::to(primary.ok_or_else(unknown)?, options, question).await?.ok_or_else(unknown)?;
        if let Answer::Files = call.answer().await? {
            return spool::receive(&mut call.0, consume).await;
        }
    }
}

/// Sends nothing if the data is not staged in half the time that the asker waits.
pub async fn send(volume: &Path, lineage: &Lineage, wire: &mut Wire<Answer, Question>) -> io::Result<()> {
    let deadline = Instant::now() + ANSWER / 2;
    while Instant::now() < deadline {
        if let Some(files) = staged_files(volume, lineage)? {
            wire.send(&Answer::Files).await.map_err(io::Error::other)?;
            return spool::send(wire, files).await;
        }
        sleep(BETWEEN_LOOKS).await;
    }
    Ok(())
}

/// Returns when the primary has made the clone.
pub async fn fetch_clone(primary: IpAddr, options: Options) -> io::Result<Reader<'static>> {
    let mut call = Call::to(primary, &options, Question::LocalClone).await?.ok_or_else(unknown)?;
    while !matches!(call.answer().await?, Answer::Files) {}
    Ok(Box::new(move |consume| Box::pin(async move { spool::receive(&mut call.0, consume).await })))
}

pub async fn send_clone(source: &BackupSource, wire: &mut Wire<Answer, Question>) -> io::Result<()> {
    let mut making = pin!(source.local_clone());
    let clone = loop {
        match timeout(ANSWER / 4, &mut making).await {
            Ok(made) => break made?,
            Err(_) => wire.send(&Answer::Working).await.map_err(io::Error::other)?,
        }
    };
    wire.send(&Answer::Files).await.map_err(io::Error::other)?;
    spool::send(wire, clone.writer()).await
}
