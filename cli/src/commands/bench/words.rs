//! The arguments that the experiments on lists of words share.

use std::path::PathBuf;

use anyhow::Result;
use tamis::FilterBudget;
use tamis_bench::store::WordLists;

use crate::input::KeyListArgs;
use crate::progress;
use crate::settings::BudgetArgs;

/// At the usual 10, a list of words leaves a learned filter too few false positives to count.
const BITS_PER_KEY: f64 = 6.0;

#[derive(clap::Args)]
#[command(mut_arg("bits_per_key", |arg| {
    arg.help(format!("The filter budget, in bits for each key [default: {BITS_PER_KEY}]"))
}))]
pub struct WordsArgs {
    /// The keys to store, such as the words of one language
    keys_file: PathBuf,
    /// Absent keys to look up, such as the words of another
    absent_file: PathBuf,
    #[command(flatten)]
    budget: BudgetArgs,
    #[command(flatten)]
    input: KeyListArgs,
}

impl WordsArgs {
    /// Reads both files and runs an experiment on them.
    pub fn run_experiment<T>(
        &self,
        experiment: impl FnOnce(&WordLists, FilterBudget) -> tamis_bench::Result<T>,
    ) -> Result<T> {
        let [stored, absent] = self.input.read_key_lists([&self.keys_file, &self.absent_file])?;
        let budget = self.budget.to_budget().unwrap_or(FilterBudget::BitsPerKey(BITS_PER_KEY));
        Ok(progress::run_with_spinner("Measuring", || {
            experiment(&WordLists::new(&stored, &absent)?, budget)
        })?)
    }
}
