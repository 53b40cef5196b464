//! Metrics that are read afresh for each scrape, so that none outlives what it is about.
//!
//! This file collects and formats the readings; [`http`](mod@http) serves them.

pub mod http;

use std::collections::BTreeMap;

use prometheus::{
    TextEncoder,
    proto::{Counter, Gauge, LabelPair, Metric, MetricFamily, MetricType},
};

pub const PATH: &str = "/metrics";

pub type Labels<'a> = [(&'a str, &'a str)];

/// Names are used as they are given: the usual exporters' counters often lack `_total`.
#[derive(Default)]
pub struct Readings(BTreeMap<String, MetricFamily>);

impl Readings {
    pub fn gauge(&mut self, name: &str, labels: &Labels, value: f64) {
        let mut gauge = Gauge::default();
        gauge.set_value(value);
        self.add(name, MetricType::GAUGE, labels, |metric| metric.set_gauge(gauge));
    }

    pub fn flag(&mut self, name: &str, labels: &Labels, holds: bool) {
        self.gauge(name, labels, holds.into());
    }

    pub fn counter(&mut self, name: &str, labels: &Labels, value: f64) {
        let mut counter = Counter::default();
        counter.set_value(value);
        self.add(name, MetricType::COUNTER, labels, |metric| metric.set_counter(counter));
    }

    fn add(&mut self, name: &str, kind: MetricType, labels: &Labels, fill: impl FnOnce(&mut Metric)) {
        let pair = |(name, value): &(&str, &str)| {
            let mut pair = LabelPair::default();
            pair.set_name((*name).into());
            pair.set_value((*value).into());
            pair
        };
        let mut metric = Metric::from_label(labels.iter().map(pair).collect());
        fill(&mut metric);
        let family = self.0.entry(name.into()).or_insert_with(|| {
            let mut family = MetricFamily::default();
            family.set_name(name.into());
            family.set_field_type(kind);
            family
        });
        family.mut_metric().push(metric);
    }

    pub fn text(self) -> String {
        TextEncoder::new().encode_to_string(&Vec::from_iter(self.0.into_values())).unwrap_or_default()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_from_a_user_cannot_add_a_line() {
        let mut readings = Readings::default();
        readings.counter("commits", &[("datname", "a\"} 1\nup{\\")], 2.0);
        assert_eq!(readings.text(), "# TYPE commits counter\ncommits{datname=\"a\\\"} 1\\nup{\\\\\"} 2\n");
    }
}
