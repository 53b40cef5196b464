//! Properties of the parsers that read users' text.

use ballast_api::{
    Quantity, RunAs, Window,
    dataprotection::{Cron, Period, parse_time},
};
use ballast_model::{Slots, Version};
use ballast_protocol::PromotionRequest;
use k8s_openapi::jiff::{self, Timestamp};
use proptest::prelude::*;

/// Near misses find more than noise does.
const NEARLY: &str = "(\\PC|[-:@,.*/ +]|[0-9]{1,2}|[0-9]{18,24}|mo|[ydhm]|Sat|Gi|e|UTC| weeks){0,10}";

proptest! {
    #![proptest_config(ProptestConfig::with_cases(3000))]

    #[test]
    fn any_text_is_read_or_refused_with_a_reason(text in NEARLY) {
        let refusals = [
            text.parse::<Window>().err().map(|it| it.to_string()),
            text.parse::<RunAs>().err().map(|it| it.to_string()),
            text.parse::<Cron>().err().map(|it| it.to_string()),
            text.parse::<Period>().err().map(|it| it.to_string()),
            text.parse::<PromotionRequest>().err().map(|it| it.to_string()),
            text.parse::<Version>().err().map(|it| it.to_string()),
            parse_time(&text).err(),
        ];
        prop_assert!(refusals.iter().flatten().all(|why| !why.is_empty()));
        prop_assert!(text.parse::<Slots>().ok().is_none_or(|it| it.len() <= Slots::COUNT));
        let quantity: Quantity = serde_json::from_value(text.as_str().into())?;
        prop_assert!(quantity.bytes().is_none() || text.contains(|it: char| it.is_ascii_digit()));
    }

    #[test]
    fn what_is_printed_reads_back(parts in prop::collection::vec(any::<u32>(), 1..4), bytes in 0..1u64 << 50, first in 0..8000, more in 0..8000) {
        let (version, slots) = (Version::new(&parts), format!("{first}-{}", first + more).parse::<Slots>().ok());
        prop_assert_eq!(version.to_string().parse().ok(), Some(version));
        prop_assert_eq!(Quantity::from_bytes(bytes).bytes(), Some(bytes));
        prop_assert!(slots.is_some_and(|it| it.to_string().parse().ok() == Some(it)));
    }

    #[test]
    fn a_period_is_the_sum_of_its_parts(days in 0..999i64, hours in 0..99i64, minutes in 1..99i64) {
        let period = format!("{days}d{hours}h{minutes}m").parse::<Period>().ok();
        prop_assert_eq!(period.map(|it| it.0.as_mins()), Some((days * 24 + hours) * 60 + minutes));
    }

    #[test]
    fn both_spellings_of_a_time_agree(second in 0..4_000_000_000i64, hours in -12..13i8) {
        let time = Timestamp::from_second(second)?;
        let zoned = time.to_zoned(jiff::tz::offset(hours).to_time_zone());
        for format in ["%Y-%m-%dT%H:%M:%S%:z", "%b %d,%Y %H:%M:%S UTC%z"] {
            prop_assert_eq!(parse_time(&zoned.strftime(format).to_string()), Ok(time));
        }
    }
}
