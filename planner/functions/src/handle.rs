//! How a plan refers to a function, an aggregate or a window function.

use std::fmt;
use std::ops::Deref;
use std::sync::Arc;

use serde::{Deserialize, Serialize, Serializer};

/// A definition's position among those of its kind in the catalog. It means the same to every process
/// that runs the same version, and no other is given a task.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct CatalogId(pub(crate) usize);

/// A shared definition. Handles are equal only if they lead to the very same one, whatever its name.
///
/// It is serialized as its id, and deserialized inside [`crate::FunctionCatalog::while_decoding`].
pub struct Handle<T> {
    id: CatalogId,
    definition: Arc<T>,
}

impl<T> Handle<T> {
    pub(crate) fn new(id: CatalogId, definition: T) -> Self {
        Self { id, definition: Arc::new(definition) }
    }

    /// Handles whose ids are their positions.
    pub(crate) fn numbered(definitions: impl IntoIterator<Item = T>) -> Vec<Self> {
        let positioned = definitions.into_iter().enumerate();
        positioned.map(|(position, definition)| Self::new(CatalogId(position), definition)).collect()
    }

    pub fn id(&self) -> CatalogId {
        self.id
    }
}

impl<T> Deref for Handle<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.definition
    }
}

impl<T> Clone for Handle<T> {
    fn clone(&self) -> Self {
        Self { id: self.id, definition: self.definition.clone() }
    }
}

impl<T> PartialEq for Handle<T> {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.definition, &other.definition)
    }
}

impl<T> Eq for Handle<T> {}

impl<T: fmt::Debug> fmt::Debug for Handle<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.definition.fmt(f)
    }
}

impl<T> Serialize for Handle<T> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        self.id.serialize(serializer)
    }
}
