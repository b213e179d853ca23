//! Decides where a filter's model comes from: a pure function.

use tamis_filters::{FilterKind, MIN_ABSENT_SAMPLE};

/// Why a build may train a model.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum TrainingMode {
    /// Flushes, compactions and repairs. Only a kind that must have a model and inherits none trains.
    IfRequired,
    /// The keyspace has wasted enough probes for the store to try a model by itself.
    Trial,
    /// The caller asked for it. A smaller sample does not replace an inherited model.
    Requested { min_sample_len: usize },
}

/// The facts that decide a build.
#[derive(Debug, Clone, Copy)]
pub(super) struct PlanInput {
    pub kind: FilterKind,
    pub mode: TrainingMode,
    /// Whether the filter policy supplied a model.
    pub has_policy_model: bool,
    /// Whether an overlapping table has a model.
    pub has_inherited_model: bool,
    /// The sampled absent keys of the keyspace, and those of them in the table's range.
    pub keyspace_sample_len: usize,
    pub table_sample_len: usize,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum ModelSource {
    None,
    /// The model and cuts of an overlapping table.
    Inherited,
    /// The policy's model, with cuts from the table's sample.
    Policy,
    /// A model trained on the keyspace's sample.
    Training,
}

pub(super) fn choose_model_source(input: PlanInput) -> ModelSource {
    let can_inherit = input.has_inherited_model && input.mode != TrainingMode::Trial;
    let should_train = match input.mode {
        TrainingMode::IfRequired => !can_inherit && input.kind.has_model(),
        TrainingMode::Trial => true,
        TrainingMode::Requested { min_sample_len } => {
            !can_inherit || input.keyspace_sample_len >= min_sample_len
        }
    };
    match input.has_policy_model {
        _ if !input.kind.learns() => ModelSource::None,
        true if input.table_sample_len >= MIN_ABSENT_SAMPLE => ModelSource::Policy,
        false if should_train => ModelSource::Training,
        _ if can_inherit => ModelSource::Inherited,
        _ => ModelSource::None,
    }
}

#[cfg(test)]
mod tests {
    use FilterKind::{Auto, Bloom, Partitioned, Ribbon};
    use ModelSource::{Inherited, Policy, Training};
    use TrainingMode::{IfRequired, Trial};

    use super::*;

    #[test]
    fn model_source_follows_the_decision_table() {
        let requested = TrainingMode::Requested { min_sample_len: 2000 };
        // Kind, mode, policy model, inherited model, sample length, expected source.
        let cases = [
            (Ribbon, requested, true, true, 9000, ModelSource::None),
            (Bloom, Trial, false, true, 9000, ModelSource::None),
            (Auto, IfRequired, false, false, 9000, ModelSource::None),
            (Auto, IfRequired, false, true, 9000, Inherited),
            (Partitioned, IfRequired, false, false, 9000, Training),
            (Partitioned, IfRequired, false, true, 9000, Inherited),
            (Auto, Trial, false, true, 9000, Training),
            (Auto, requested, false, false, 500, Training),
            (Auto, requested, false, true, 500, Inherited),
            (Auto, requested, false, true, 2000, Training),
            (Auto, IfRequired, true, true, 100, Policy),
            (Partitioned, IfRequired, true, true, 99, Inherited),
            (Partitioned, IfRequired, true, false, 99, ModelSource::None),
            (Auto, Trial, true, true, 99, ModelSource::None),
        ];
        for (kind, mode, has_policy_model, has_inherited_model, sample_len, expected) in cases {
            let input = PlanInput {
                kind,
                mode,
                has_policy_model,
                has_inherited_model,
                keyspace_sample_len: sample_len,
                table_sample_len: sample_len,
            };
            assert_eq!(choose_model_source(input), expected, "{input:?}");
        }
    }
}
