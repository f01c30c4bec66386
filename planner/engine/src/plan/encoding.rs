//! How the parts of a plan that are not plain data are sent to a worker.
//!
//! A function goes as its name and its place among the functions of that name. That means the same
//! to every process that runs the same version, and no other is given a task.

use serde::{Deserialize, Deserializer, Serialize, Serializer, de, ser};

use super::SystemRows;
use crate::aggregates::{AggregateFunction, WindowOnlyFunction};
use crate::functions::{Function, Table, cast};

macro_rules! by_place {
    ($function:ty, |$name:ident| $namesakes:expr) => {
        impl $function {
            fn namesakes($name: &str) -> impl Iterator<Item = &'static Self> {
                $namesakes
            }

            /// `None` for a function that no table lists, and so no worker could find.
            pub(crate) fn place(&self) -> Option<usize> {
                Self::namesakes(self.name).position(|namesake| namesake == self)
            }
        }

        impl Serialize for $function {
            fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
                let place = self.place().ok_or_else(|| ser::Error::custom("an unlisted function"))?;
                (self.name, place).serialize(serializer)
            }
        }

        impl<'de> Deserialize<'de> for &'static $function {
            fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
                let (name, place) = <(String, usize)>::deserialize(deserializer)?;
                let found = <$function>::namesakes(&name).nth(place);
                found.ok_or_else(|| de::Error::custom("an unknown function"))
            }
        }
    };
}

by_place!(Function, |name| Table::overloads(name)
    .iter()
    .chain(Table::ascii_twins(name))
    .chain(cast::unlisted_functions().filter(move |function| function.name == name)));
by_place!(AggregateFunction, |name| AggregateFunction::overloads(name).iter());
by_place!(WindowOnlyFunction, |name| WindowOnlyFunction::overloads(name).iter());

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
