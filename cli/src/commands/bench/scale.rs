//! The arguments that the experiments on stores share.

use anyhow::Result;
use tamis::FilterBudget;
use tamis_bench::store::Scale;

use crate::settings::BudgetArgs;

/// `KEYS` and `BITS` are an experiment's defaults.
#[derive(clap::Args)]
#[command(mut_arg("bits_per_key", |arg| {
    arg.help(format!("The filter budget, in bits for each key [default: {BITS}]"))
}))]
pub struct ScaleArgs<const KEYS: usize, const BITS: u8> {
    // A `default_value_t` would be shared by all instances of this type.
    #[arg(long, value_name = "N", help = format!("The number of keys to store [default: {KEYS}]"))]
    keys: Option<usize>,
    #[command(flatten)]
    budget: BudgetArgs,
}

impl<const KEYS: usize, const BITS: u8> ScaleArgs<KEYS, BITS> {
    /// The budget of the options, or `BITS` bits per key.
    pub fn to_budget(&self) -> FilterBudget {
        self.budget.to_budget().unwrap_or(FilterBudget::BitsPerKey(BITS.into()))
    }

    /// Validates the key count and the budget.
    pub fn to_scale(&self) -> Result<Scale> {
        Ok(Scale::new(self.keys.unwrap_or(KEYS), self.to_budget())?)
    }
}
