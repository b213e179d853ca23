//! `tamis bench`: the experiments. `tamis-bench` measures; each file here takes one experiment's
//! arguments and reports its outcome.

mod accuracy;
mod cache;
mod cold;
mod counting;
mod cpu;
mod drift;
mod expiry;
mod keyspaces;
mod learned;
mod memory;
mod monkey;
mod policy;
mod queues;
mod range_deletes;
mod ranges;
mod reallocation;
mod recovery;
mod refresh;
mod repeats;
mod resize;
pub(super) mod scale;
mod scaling;
mod scans;
mod skew;
mod space;
mod tiered;
mod tuned;
mod values;
mod words;

use anyhow::Result;

use crate::report::PageOutput;

#[derive(clap::Args)]
#[command(after_help = "Examples:\n  tamis bench monkey --html monkey.html")]
pub struct Args {
    #[command(subcommand)]
    experiment: Experiment,
    #[command(flatten)]
    output: PageOutput,
}

#[derive(clap::Subcommand)]
enum Experiment {
    /// Uniform against Monkey allocation, with Bloom and ribbon filters
    Monkey(monkey::Args),
    /// Each filter against its theory, and the ribbon against the information bound
    Accuracy(accuracy::Args),
    /// The budget follows a hot key range that moves
    Skew(skew::Args),
    /// False positives that are looked up repeatedly
    Repeats(repeats::Args),
    /// Halving and doubling the budget, and enforcing it under load
    Resize(resize::Args),
    /// The overhead of counting and sampling in a get
    Counting(counting::Args),
    /// Each allocation with runs in and out of the page cache
    Cache(cache::Args),
    /// The CPU time of gets on cached tables, background threads included
    Cpu(cpu::Args),
    /// The wasted probes right after the cache or the lookups change
    Recovery(recovery::Args),
    /// Live reallocation against reallocating only at compaction
    Reallocation(reallocation::Args),
    /// Loading, compacting and reading under a memory limit
    Memory(memory::Args),
    /// Two keyspaces under one budget
    Keyspaces(keyspaces::Args),
    /// Prefix scans for absent tenants, with each prefix length
    Scans(scans::Args),
    /// Empty ranges and seeks, with and without range filters
    Ranges(ranges::Args),
    /// Gets and scans together: the allocator's split of the budget against fixed ones
    Split(ranges::Args),
    /// The cost of a large range delete, and of reads after it
    RangeDeletes(range_deletes::Args),
    /// Queues and stacks that pop with a scan and a delete
    Queues(queues::Args),
    /// A reader catches up with a writer, against opening the store again
    Refresh(refresh::Args),
    /// Bytes written by leveled and by tiered compaction
    Tiered(tiered::Args),
    /// How soon disk space returns after deletes, with no call
    Space(space::SpaceArgs),
    /// The peak disk use under steady overwrites
    Overwrites(space::OverwriteArgs),
    /// Values of several sizes in tables and in blob files
    Values(values::Args),
    /// A seen-set with expiry, written at a steady rate and then left idle
    Expiry(expiry::Args),
    /// The cost of flushes and ingestion as the store and the input grow
    Scaling(scaling::Args),
    /// Classic against learned, sandwich and partitioned filters, on clustered keys
    Learned(learned::Args),
    /// The gain from `tune` on your keys, and whether it persists through writes and compaction
    Tuned(tuned::Args),
    /// A store trains models automatically, and recovers when the lookups turn into lookalikes
    Drift(drift::Args),
    /// A store learns by itself on cold tables, and gives its models up on cached ones
    Cold(words::WordsArgs),
    /// A user's policy switches between Bloom and learned filters under concurrent readers
    Policy(policy::Args),
}

/// Runs `tamis bench`.
pub fn run(Args { experiment, output }: Args) -> Result<()> {
    match experiment {
        Experiment::Monkey(args) => monkey::run(args, &output),
        Experiment::Accuracy(args) => accuracy::run(args, &output),
        Experiment::Skew(args) => skew::run(args, &output),
        Experiment::Repeats(args) => repeats::run(args, &output),
        Experiment::Resize(args) => resize::run(args, &output),
        Experiment::Counting(args) => counting::run(args, &output),
        Experiment::Cache(args) => cache::run(args, &output),
        Experiment::Cpu(args) => cpu::run(args, &output),
        Experiment::Recovery(args) => recovery::run(args, &output),
        Experiment::Reallocation(args) => reallocation::run(args, &output),
        Experiment::Cold(args) => cold::run(args, &output),
        Experiment::Memory(args) => memory::run(args, &output),
        Experiment::Keyspaces(args) => keyspaces::run(args, &output),
        Experiment::Scans(args) => scans::run(args, &output),
        Experiment::Ranges(args) => ranges::run_ranges(args, &output),
        Experiment::Split(args) => ranges::run_split(args, &output),
        Experiment::RangeDeletes(args) => range_deletes::run(args, &output),
        Experiment::Refresh(args) => refresh::run(args, &output),
        Experiment::Queues(args) => queues::run(args, &output),
        Experiment::Space(args) => space::run_space(args, &output),
        Experiment::Overwrites(args) => space::run_overwrites(args, &output),
        Experiment::Tiered(args) => tiered::run(args, &output),
        Experiment::Values(args) => values::run(args, &output),
        Experiment::Expiry(args) => expiry::run(args, &output),
        Experiment::Scaling(args) => scaling::run(args, &output),
        Experiment::Learned(args) => learned::run(args, &output),
        Experiment::Tuned(args) => tuned::run(args, &output),
        Experiment::Drift(args) => drift::run(args, &output),
        Experiment::Policy(args) => policy::run(args, &output),
    }
}
