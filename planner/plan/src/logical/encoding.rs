//! Keeps the parts of a plan that are not plain data from being sent to a worker.

use serde::{Deserialize, Deserializer, Serialize, Serializer, de, ser};

use super::SystemRows;

const SERVER_ONLY: &str = "a system view is read only on the server";

impl Serialize for SystemRows {
    fn serialize<S: Serializer>(&self, _: S) -> Result<S::Ok, S::Error> {
        Err(ser::Error::custom(SERVER_ONLY))
    }
}

impl<'de> Deserialize<'de> for SystemRows {
    fn deserialize<D: Deserializer<'de>>(_: D) -> Result<Self, D::Error> {
        Err(de::Error::custom(SERVER_ONLY))
    }
}
