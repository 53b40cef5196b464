//! The log from before this member was copied, for as long as the archive may lack it.

use std::{
    io,
    net::IpAddr,
    path::{Path, PathBuf},
};

use ballast_backup::spool::Spool;
use ballast_drivers::files;

use crate::{
    exchange::{Answer, Call, Question},
    options::Options,
};

#[derive(Clone)]
pub struct Unarchived {
    pub spool: Spool,
    /// While this file exists, the log has yet to be fetched.
    marker: PathBuf,
}

impl Unarchived {
    pub fn on(volume: &Path) -> Self {
        Self { spool: Spool(volume.join("ballast/spool")), marker: volume.join("ballast/lacks-log") }
    }

    pub fn is_lacking(&self) -> bool {
        self.marker.exists()
    }

    /// Call it before the data is replaced.
    pub fn expect(&self) -> io::Result<()> {
        files::write(&self.marker, "")
    }

    /// For a primary, which has nobody to ask.
    pub fn do_without(&self) -> io::Result<()> {
        files::remove(&self.marker)
    }

    pub fn discard(&self) -> io::Result<()> {
        files::remove_tree(&self.spool.0).and_then(|()| self.do_without())
    }

    pub async fn fetch(&self, primary: IpAddr, options: &Options) -> io::Result<()> {
        if let Some(mut call) = Call::to(primary, options, Question::Unarchived).await? {
            let earlier = self.spool.segments()?;
            while let Answer::Segment(range) = call.answer().await? {
                self.spool.receive(&mut call.0, range).await?;
                // An attempt that was cut short may have fetched the same.
                let twins =
                    earlier.iter().filter(|it| it.range.from == range.from && it.range.to <= range.to);
                twins.cloned().try_for_each(|it| it.remove())?;
            }
        }
        self.do_without()
    }
}
