//! Includes the README and the manual as doctests.

macro_rules! pages {
    ($($name:ident: $path:literal,)*) => {
        $(#[doc = include_str!(concat!("../../", $path))] mod $name {})*
    };
}

pages! {
    readme: "README.md",
    guide: "docs/guide.md",
    expiry: "docs/expiry.md",
    large_values: "docs/large-values.md",
    range_deletes: "docs/range-deletes.md",
    space: "docs/space.md",
    budget: "docs/budget.md",
    memory: "docs/memory.md",
    statistics: "docs/statistics.md",
    readers: "docs/readers.md",
    hooks: "docs/hooks.md",
    filters: "docs/filters.md",
    range_filters: "docs/range-filters.md",
    filter_manager: "docs/filter-manager.md",
    learned_filters: "docs/learned-filters.md",
    durability: "docs/durability.md",
    backup_recipe: "docs/recipes/backup.md",
    counters_recipe: "docs/recipes/counters.md",
    multi_tenant_recipe: "docs/recipes/multi-tenant.md",
    other_engine_recipe: "docs/recipes/other-engine.md",
    queue_recipe: "docs/recipes/queue.md",
    rocksdb_recipe: "docs/recipes/rocksdb.md",
    seen_set_recipe: "docs/recipes/seen-set.md",
}

#[cfg(feature = "recipes")]
pages! {
    metrics_recipe: "docs/recipes/metrics.md",
    tokio_recipe: "docs/recipes/tokio.md",
}
