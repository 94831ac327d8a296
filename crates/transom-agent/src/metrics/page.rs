//! Gathers the samples of one scrape. They are counted elsewhere, so each is only copied here.

use std::collections::BTreeMap;

use prometheus::TextEncoder;
use prometheus::proto::{self, Bucket, LabelPair, Metric, MetricFamily, MetricType};

/// A metric's name, without `transom_`, and its help.
pub(super) type Family = (&'static str, &'static str);
pub(super) type Labels<'a> = &'a [(&'static str, &'a str)];

#[derive(Default)]
pub(super) struct Page(BTreeMap<&'static str, MetricFamily>);

impl Page {
    pub fn counter(&mut self, family: Family, labels: Labels<'_>, value: u64) {
        let mut counter = proto::Counter::default();
        counter.set_value(value as f64);
        self.add(family, MetricType::COUNTER, labels).set_counter(counter);
    }

    pub fn gauge(&mut self, family: Family, labels: Labels<'_>, value: f64) {
        let mut gauge = proto::Gauge::default();
        gauge.set_value(value);
        self.add(family, MetricType::GAUGE, labels).set_gauge(gauge);
    }

    /// `counts` has one for each of `limits`, and then one for what is beyond them all.
    pub fn histogram(
        &mut self,
        family: Family,
        labels: Labels<'_>,
        limits: &[f64],
        counts: &[u64],
        sum: f64,
    ) {
        let (mut histogram, mut buckets, mut total) = (proto::Histogram::default(), vec![], 0u64);
        for (&limit, &count) in limits.iter().chain([&f64::INFINITY]).zip(counts) {
            total = total.saturating_add(count);
            let mut bucket = Bucket::default();
            bucket.set_upper_bound(limit);
            bucket.set_cumulative_count(total);
            // The encoder writes the last bucket itself.
            buckets.extend(limit.is_finite().then_some(bucket));
        }
        histogram.set_bucket(buckets);
        histogram.set_sample_count(total);
        histogram.set_sample_sum(sum);
        self.add(family, MetricType::HISTOGRAM, labels).set_histogram(histogram);
    }

    fn add(&mut self, (name, help): Family, kind: MetricType, labels: Labels<'_>) -> &mut Metric {
        let family = self.0.entry(name).or_insert_with(|| {
            let mut family = MetricFamily::default();
            family.set_name(format!("transom_{name}"));
            family.set_help(help.into());
            family.set_field_type(kind);
            family
        });
        let pair = |&(name, value): &(&str, &str)| {
            let mut pair = LabelPair::default();
            pair.set_name(name.into());
            pair.set_value(value.into());
            pair
        };
        family.mut_metric().push_mut(Metric::from_label(labels.iter().map(pair).collect()))
    }

    /// Prometheus's text format.
    pub fn encode(self) -> String {
        let families: Vec<_> = self.0.into_values().collect();
        TextEncoder::new()
            .encode_to_string(&families)
            .expect("every family has a name and a sample")
    }
}
