//! A filter in memory: front, router, regions.

use std::sync::Arc;

use crate::blob::{StageDirectory, StageLocation};
use crate::router::{ARC_BYTES, Router};
use crate::{Error, FilterLayout, FilterSize, KeyHasher, Result, Stage, StoredFilter};

/// The stage of a cell that is not in memory.
static UNLOADED_STAGE: Stage = Stage::maybe();

/// The result of probing a filter for one key.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ProbeResult {
    /// `false` only if the key is certainly not stored.
    pub maybe: bool,
    /// The key's cell. `None` if the front stopped it, the router is not in memory, or the model
    /// failed on it.
    pub cell: Option<usize>,
}

/// The build that a filter is loaded from.
#[derive(Clone, Copy)]
pub(crate) struct FilterBuildInfo<'a> {
    pub hasher: KeyHasher,
    pub build_id: u64,
    pub layout: &'a FilterLayout,
}

/// A resident filter. It never changes, and a clone shares its memory.
#[derive(Clone, Debug)]
pub struct Filter {
    /// The hasher and the identity of the build that it was loaded from.
    source: Option<(KeyHasher, u64)>,
    front: Stage,
    front_rate: f64,
    regions: Regions,
}

#[derive(Clone, Debug)]
enum Regions {
    Unloaded,
    One(Stage),
    Routed(Arc<RoutedRegions>),
}

#[derive(Debug)]
struct RoutedRegions {
    router: Arc<Router>,
    stages: Box<[Stage]>,
    router_bytes: u64,
}

/// The heap bytes that routing to `regions` regions takes, besides the cuts and the model.
pub(crate) fn routing_bytes(regions: usize) -> u64 {
    // One `Arc` each holds the stages, the router and the model.
    let tables = size_of::<RoutedRegions>() + size_of::<Router>() + regions * size_of::<Stage>();
    3 * ARC_BYTES + tables as u64
}

impl Filter {
    /// The filter of no bytes, which answers "maybe" for every key.
    pub fn maybe() -> Self {
        Self { source: None, front: Stage::maybe(), front_rate: 1.0, regions: Regions::Unloaded }
    }

    /// `false` only if `key` is certainly not stored.
    #[inline]
    pub fn may_contain(&self, key: &[u8]) -> bool {
        self.source.as_ref().is_none_or(|(hasher, _)| self.probe(key, hasher.hash(key)).maybe)
    }

    /// As [`Self::may_contain`], for a caller that has hashed `key` with the filter's hasher.
    #[inline]
    pub fn probe(&self, key: &[u8], hash: u64) -> ProbeResult {
        if !self.front.may_contain(hash) {
            return ProbeResult { maybe: false, cell: None };
        }
        let cell = self.cell_of(key);
        ProbeResult { maybe: cell.is_none_or(|cell| self.stage(cell).may_contain(hash)), cell }
    }

    /// The cell of `key`, regardless of the front. `None` if the router is not in memory or the
    /// model fails on the key.
    #[inline]
    pub fn cell_of(&self, key: &[u8]) -> Option<usize> {
        match &self.regions {
            Regions::Unloaded => None,
            Regions::One(_) => Some(0),
            Regions::Routed(routed) => routed.router.region(key),
        }
    }

    /// Starts to fetch what a probe reads first: the front, or the only stage.
    #[inline]
    pub fn prefetch(&self, hash: u64) {
        match &self.regions {
            Regions::One(stage) => stage.prefetch(hash),
            _ => self.front.prefetch(hash),
        }
    }

    /// The share of absent keys that pass the front: 1 if there is none.
    pub fn front_rate(&self) -> f64 {
        self.front_rate
    }

    /// The stage of one cell. If that is not in memory, it answers "maybe".
    #[inline]
    pub fn stage(&self, cell: usize) -> &Stage {
        self.stages().get(cell).unwrap_or(&UNLOADED_STAGE)
    }

    /// The heap bytes that it holds, the model included.
    pub fn resident_bytes(&self) -> u64 {
        let router_bytes = self.routed().map_or(0, |routed| routed.router_bytes);
        let stages = self.stages().iter().chain([&self.front]);
        router_bytes + stages.map(Stage::resident_bytes).sum::<u64>()
    }

    /// The filter of `stored` at another size. It shares with this one what has not changed, and
    /// takes nothing from it if it was loaded from another build.
    ///
    /// # Errors
    /// If a plane that is read is corrupt, or `size` is for a filter with other cells.
    pub fn resized(&self, stored: &StoredFilter, size: &FilterSize) -> Result<Self> {
        let (hasher, build_id, layout) = (stored.hasher(), stored.build_id(), &stored.layout);
        let resize_stage =
            |old: &Stage, location, bytes| old.resized(&stored.get_stage(location)?, bytes);
        let get_router = || Ok(stored.router.clone());
        self.resize_stages(
            FilterBuildInfo { hasher, build_id, layout },
            &stored.stages,
            size,
            get_router,
            resize_stage,
        )
    }

    /// `get_router` is called only if `size` needs a router that this filter lacks.
    pub(crate) fn resize_stages<E: From<Error>>(
        &self,
        FilterBuildInfo { hasher, build_id, layout }: FilterBuildInfo,
        stages: &StageDirectory,
        size: &FilterSize,
        get_router: impl FnOnce() -> Result<Option<Arc<Router>>, E>,
        resize_stage: impl Fn(&Stage, StageLocation, u64) -> Result<Stage, E>,
    ) -> Result<Self, E> {
        let (expected, actual) = (stages.regions.len(), size.regions.len());
        if actual != expected {
            return Err(Error::CellCountMismatch { expected, actual }.into());
        }
        let unloaded = Self::maybe();
        let is_same_build = self.source.is_some_and(|(_, build)| build == build_id);
        let old = if is_same_build { self } else { &unloaded };
        let resize = |old: &Stage, location: Option<StageLocation>, bytes| match location {
            Some(location) => resize_stage(old, location, bytes),
            None => Ok(Stage::maybe()),
        };
        let region = |cell| resize(old.stage(cell), stages.regions[cell], size.cell_bytes(cell));

        let router_bytes = size.router_bytes.and(layout.router_bytes);
        let router = match &old.regions {
            Regions::Routed(routed) => Some(Arc::clone(&routed.router)),
            Regions::Unloaded if router_bytes.is_some() => get_router()?,
            _ => None,
        };
        let regions = match (router_bytes, router) {
            (None, _) => Regions::Unloaded,
            (Some(_), None) => Regions::One(region(0)?),
            (Some(router_bytes), Some(router)) => Regions::Routed(Arc::new(RoutedRegions {
                router,
                stages: (0..stages.regions.len()).map(region).collect::<Result<_, E>>()?,
                router_bytes,
            })),
        };
        Ok(Self {
            source: Some((hasher, build_id)),
            front: resize(&old.front, stages.front, size.front_bytes())?,
            front_rate: size.front_rate(),
            regions,
        })
    }

    /// The front, if nothing behind it is in memory.
    pub(crate) fn get_sole_front(&self) -> Option<&Stage> {
        matches!(self.regions, Regions::Unloaded).then_some(&self.front)
    }

    fn routed(&self) -> Option<&RoutedRegions> {
        match &self.regions {
            Regions::Routed(routed) => Some(routed),
            _ => None,
        }
    }

    #[inline]
    fn stages(&self) -> &[Stage] {
        match &self.regions {
            Regions::Unloaded => &[],
            Regions::One(stage) => std::slice::from_ref(stage),
            Regions::Routed(routed) => &routed.stages,
        }
    }
}
