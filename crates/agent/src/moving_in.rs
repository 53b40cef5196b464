//! A volume that another operator left: looking at it, and making it this member's.

use ballast_drivers::Server;
use ballast_model::{Concern, Inspection};

use crate::{
    options::Options,
    volume::{Inheritance, Stored, Volume},
};

pub fn open(options: &Options) -> anyhow::Result<Volume> {
    let is_of_this_move = |stored: Option<&Stored>| {
        stored.and_then(|it| Some(&it.inheritance.as_ref()?.mark)) == options.inherits.as_ref()
    };
    match (options.inspects, &options.inherits) {
        (false, None) => Volume::open(&options.volume),
        (inspects, _) => Volume::open_unless(&options.volume, |stored| inspects || !is_of_this_move(stored)),
    }
}

/// What is or was found on it, unless it was empty and is now an ordinary volume.
pub async fn settle(
    options: &Options,
    volume: &mut Volume,
    driver: &mut dyn Server,
) -> anyhow::Result<Option<Inspection>> {
    if volume.is_foreign && (options.inspects || options.inherits.is_some()) {
        let inspection = match driver.as_inheritable() {
            Some(driver) => driver.inspect().await,
            None => {
                let objections = vec![(Concern::Volume, "this engine's volumes cannot be taken over".into())];
                Inspection { objections, ..Inspection::default() }
            }
        };
        let is_unfit = inspection.objections.iter().any(|(concern, _)| *concern == Concern::Volume);
        let Some(mark) = options.inherits.clone().filter(|_| !is_unfit) else { return Ok(Some(inspection)) };
        if let Some(driver) = driver.as_inheritable().filter(|_| inspection.data.is_some()) {
            driver.inherit(&options.component)?;
        }
        volume.inherit(Inheritance { mark, inspection })?;
    }
    Ok(volume.stored.inheritance.as_ref().map(|it| it.inspection.clone()).filter(|it| it.data.is_some()))
}
