use clap::Parser;
use serde_json::{Value, json};

use super::*;
use crate::cluster::choice::{
    choose,
    tests::{SHARDED, WATCHED, components},
};

#[derive(Parser)]
struct Line {
    #[command(subcommand)]
    operation: Operation,
}

fn request(components: &[Component], line: &str) -> Result<Value> {
    let Line { operation } = Line::try_parse_from(["ballast"].into_iter().chain(line.split(' ')))?;
    let mut spec = OpsRequestSpec::default();
    for chosen in choose(components, &[], operation.unnamed())? {
        operation.add_to(&mut spec, &chosen)?;
    }
    Ok(ballast_api::without_nulls(&spec))
}

#[test]
fn a_change_of_shards_becomes_their_total() {
    for (line, total) in [("scale-out rc --shards 2", 5), ("scale-in rc --shards 1", 2)] {
        let entries = &request(&components(SHARDED), line).unwrap()["horizontalScaling"];
        assert_eq!(entries, &json!([{"componentName": "shard", "shards": total}]));
    }
    let error = request(&components(WATCHED), "scale-out cache --shards 1").unwrap_err();
    assert_eq!(error.to_string(), "redis is no sharding");
}

#[test]
fn the_candidate_says_which_shard_is_meant() {
    let all = components(SHARDED);
    let shard = all[2].name_any();
    let spec = request(&all, &format!("promote rc --candidate {shard}-1")).unwrap();
    assert_eq!(spec["switchover"][0]["instanceName"], format!("{shard}-0"));
    assert!(request(&all, "promote rc").unwrap_err().to_string().contains(&format!("{shard}-0")));
}

#[test]
fn the_config_file_is_the_engines_own() {
    let with =
        |file| request(&components(WATCHED), &format!("configure cache --set a=1 --config-file {file}"));
    assert!(with("redis.conf").is_ok());
    assert!(with("my.cnf").unwrap_err().to_string().ends_with("choose from: redis.conf"));
}

#[test]
fn a_comma_in_a_value_stays_in_it() {
    let found = parameters(&["a=1,search_path=x,y,b='k,l=m'".into(), "c=".into()]).unwrap();
    let found: Vec<_> = found.iter().map(|it| format!("{} {}", it.key, it.value.0)).collect();
    assert_eq!(found, [r#"a "1""#, r#"search_path "x,y""#, r#"b "'k,l=m'""#, r#"c """#]);
}
