//! The format version that stored data is marked with.

use serde::{Deserialize, Deserializer, Serialize, Serializer, de::Error};

/// The version field of a stored format. Reading any other version fails, so that an older
/// release never acts on, or overwrites, what a newer one wrote.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Format<const VERSION: u32>;

impl<const VERSION: u32> Serialize for Format<VERSION> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_u32(VERSION)
    }
}

impl<'de, const VERSION: u32> Deserialize<'de> for Format<VERSION> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        match u32::deserialize(deserializer)? {
            found if found == VERSION => Ok(Self),
            found => Err(D::Error::custom(format!(
                "stored in format {found}, but this release of Ballast reads format {VERSION}"
            ))),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_newer_format_is_refused_by_number() {
        assert!(serde_json::from_str::<Format<1>>("1").is_ok());
        let error = serde_json::from_str::<Format<1>>("2").unwrap_err();
        assert!(error.to_string().contains("format 2"), "{error}");
    }
}
