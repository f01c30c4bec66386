//! The function catalog: finds functions, aggregates and window functions by name or by id.

use std::cell::RefCell;
use std::sync::Arc;

use foldhash::HashMap;
use seine_types::Type;
use seine_types::ctype::Ctype;
use serde::{Deserialize, Deserializer, de};

use crate::aggregates::{AggregateFunction, WindowOnlyFunction};
use crate::{
    AggregateHandle, CatalogId, FunctionHandle, FunctionRegistry, FunctionTag, Handle, Parameter,
    WindowOnlyHandle, cast,
};

pub struct FunctionCatalog {
    /// The casts, and then the other functions in the order of their declaration.
    by_id: Vec<FunctionHandle>,
    by_name: HashMap<&'static str, Vec<FunctionHandle>>,
    /// For each function in `by_name` that has a `ctype`, in the same order.
    ascii_twins: HashMap<&'static str, Vec<FunctionHandle>>,
}

thread_local! {
    /// Serde passes no state down to the fields that it decodes, so the catalog waits for them here.
    static DECODING: RefCell<Option<Arc<FunctionCatalog>>> = const { RefCell::new(None) };
}

impl FunctionCatalog {
    /// The built-in functions, and then these families, which only the server can compute.
    pub fn new(server_families: &[fn(&mut FunctionRegistry)]) -> Self {
        let mut registry = FunctionRegistry::default();
        crate::declare(&mut registry);
        for &declare in server_families {
            registry.on_server(declare);
        }
        let mut catalog = Self {
            by_id: cast::FUNCTIONS.clone(),
            by_name: HashMap::default(),
            ascii_twins: HashMap::default(),
        };
        for function in registry.into_functions() {
            let handle = Handle::new(CatalogId(catalog.by_id.len()), function);
            let is_twin = handle.ctype == Some(Ctype::Ascii);
            let names = if is_twin { &mut catalog.ascii_twins } else { &mut catalog.by_name };
            names.entry(handle.name).or_default().push(handle.clone());
            catalog.by_id.push(handle);
        }
        catalog
    }

    /// Every function or operator of this name.
    pub fn overloads(&self, name: &str) -> &[FunctionHandle] {
        self.by_name.get(name).map_or(&[], Vec::as_slice)
    }

    /// The built-in function with this tag that takes these types, whatever their modifiers.
    pub fn tagged(&self, tag: FunctionTag, types: &[&Type]) -> Option<FunctionHandle> {
        let takes = |(parameter, ty): (&Parameter, &&Type)| matches!(parameter, Parameter::Exact(own) if std::mem::discriminant(own) == std::mem::discriminant(*ty));
        let fits = |function: &&FunctionHandle| {
            let parameters = &function.signature.parameters;
            function.tag == Some(tag)
                && parameters.len() == types.len()
                && parameters.iter().zip(types).all(takes)
        };
        self.by_id.iter().find(fits).cloned()
    }

    pub fn aggregates(&self, name: &str) -> &[AggregateHandle] {
        AggregateFunction::overloads(name)
    }

    /// The functions of this name that need OVER.
    pub fn window_functions(&self, name: &str) -> &[WindowOnlyHandle] {
        WindowOnlyFunction::overloads(name)
    }

    /// Whether this name leads to a function with this tag.
    pub fn has_tagged(&self, name: &str, tag: FunctionTag) -> bool {
        self.overloads(name).iter().any(|function| function.tag == Some(tag))
    }

    /// Whether this name leads to a function, operator or aggregate of PostGIS's.
    pub fn has_in_postgis(&self, name: &str) -> bool {
        self.overloads(name).iter().any(|function| function.is_postgis)
            || self.aggregates(name).iter().any(|aggregate| aggregate.is_postgis)
    }

    /// The functions and operators that SQL can name.
    pub fn listed(&self) -> impl Iterator<Item = &FunctionHandle> {
        self.by_name.values().flatten().filter(|function| !function.internal)
    }

    /// The twin of one of [`Self::overloads`] for a collation's `ctype`.
    pub fn under(&self, function: FunctionHandle, ctype: Ctype) -> FunctionHandle {
        let namesakes = self.overloads(function.name).iter().filter(|namesake| namesake.ctype.is_some());
        let twins = self.ascii_twins.get(function.name).filter(|_| ctype == Ctype::Ascii);
        let found = namesakes.zip(twins.into_iter().flatten()).find(|(namesake, _)| **namesake == function);
        found.map_or(function, |(_, twin)| twin.clone())
    }

    /// Runs `decode`, in which handles are deserialized by finding their ids in this catalog.
    pub fn while_decoding<T>(self: &Arc<Self>, decode: impl FnOnce() -> T) -> T {
        let outer = DECODING.replace(Some(self.clone()));
        let decoded = decode();
        DECODING.set(outer);
        decoded
    }
}

fn decode<'de, T, D: Deserializer<'de>>(
    deserializer: D,
    by_id: fn(&FunctionCatalog) -> &[Handle<T>],
) -> Result<Handle<T>, D::Error> {
    let CatalogId(position) = CatalogId::deserialize(deserializer)?;
    let found = DECODING.with_borrow(|catalog| by_id(catalog.as_ref()?).get(position).cloned());
    found.ok_or_else(|| de::Error::custom("an unknown function"))
}

impl<'de> Deserialize<'de> for FunctionHandle {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        decode(deserializer, |catalog| &catalog.by_id)
    }
}

impl<'de> Deserialize<'de> for AggregateHandle {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        decode(deserializer, |_| AggregateFunction::all())
    }
}

impl<'de> Deserialize<'de> for WindowOnlyHandle {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        decode(deserializer, |_| WindowOnlyFunction::all())
    }
}
