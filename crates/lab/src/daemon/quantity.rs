//! Sizes of storage, as Kubernetes writes them.

use std::collections::BTreeMap;

use k8s_openapi::apimachinery::pkg::api::resource::Quantity;

pub type Resources = BTreeMap<String, Quantity>;

pub fn storage(bytes: u64) -> Resources {
    let text = if bytes.is_multiple_of(1024) { format!("{}Ki", bytes / 1024) } else { bytes.to_string() };
    [("storage".to_owned(), Quantity(text))].into()
}

pub fn storage_bytes(resources: &Option<Resources>) -> Option<u64> {
    bytes(&resources.as_ref()?.get("storage")?.0)
}

fn bytes(text: &str) -> Option<u64> {
    let number = text.trim_end_matches(char::is_alphabetic);
    let power = |suffixes: [&str; 6]| suffixes.iter().position(|each| *each == &text[number.len()..]);
    let factor = match (power(["", "k", "M", "G", "T", "P"]), power(["", "Ki", "Mi", "Gi", "Ti", "Pi"])) {
        (Some(power), _) => 1000_f64.powi(power as i32),
        (_, Some(power)) => 1024_f64.powi(power as i32),
        _ if &text[number.len()..] == "m" => 0.001,
        _ => return None,
    };
    Some((number.parse::<f64>().ok()? * factor).ceil() as u64)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reads_every_notation() {
        let cases = [
            ("20Gi", 20 << 30),
            ("1.5Ki", 1536),
            ("500M", 500_000_000),
            ("1e9", 1_000_000_000),
            ("1500m", 2),
        ];
        for (text, expected) in cases {
            assert_eq!(bytes(text), Some(expected), "{text}");
        }
        assert_eq!(bytes("1GB"), None);
    }

    #[test]
    fn what_is_written_reads_back() {
        for size in [1 << 30, 1_000_000_001] {
            assert_eq!(storage_bytes(&Some(storage(size))), Some(size));
        }
    }
}
