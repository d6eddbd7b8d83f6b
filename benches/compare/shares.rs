//! The targets that are a share of another's rate. They are printed together, at the end.

use crate::{median, percentile};

/// The rates of one contender: one for each round.
pub type Rates = Vec<f64>;

#[derive(Default)]
pub struct Shares(Vec<String>);

impl Shares {
    /// Each of our rates is divided by theirs of the same round, since the machine's own speed drifts.
    pub fn add(&mut self, what: &str, target: f64, ours: &Rates, theirs: &Rates) {
        let ratios = Vec::from_iter(ours.iter().zip(theirs).map(|(ours, theirs)| ours / theirs));
        let (share, least, most) = (median(&ratios), percentile(&ratios, 0), percentile(&ratios, 100));
        let result = if share >= target { "met" } else { "MISSED" };
        self.0.push(format!("{what:58}  {target:>6.2}  {share:>8.2}  {least:>5.2} to {most:<5.2}  {result}"));
    }

    /// Adds the rows of a target, and of its rate with access control.
    pub fn add_with_acl(&mut self, what: &str, target: f64, [plain, guarded]: [&Rates; 2], theirs: &Rates) {
        self.add(what, target, plain, theirs);
        self.add("  with --acl, of the same without", 0.9, guarded, plain);
    }

    /// Adds the row of the projections' lag, which is in seconds.
    pub fn add_lag(&mut self, what: &str, target: f64, lags: &[f64]) {
        let (usual, least, most) = (median(lags), percentile(lags, 0), percentile(lags, 100));
        let result = if most <= target { "met" } else { "MISSED" };
        self.0.push(format!("{what:58}  {target:>4.0} s  {usual:>6.2} s  {least:>5.2} to {most:<5.2}  {result}"));
    }

    pub fn print(&self) {
        if !self.0.is_empty() {
            println!("\n{:58}  target  measured  {:^14}\n{}", "On Nomad events", "range", self.0.join("\n"));
        }
    }
}
