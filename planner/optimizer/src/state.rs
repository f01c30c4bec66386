//! What every rewrite rule is given.

use std::sync::Arc;

use seine_plan::{QueryContext, Vars};

use crate::estimate::Estimator;

pub(crate) struct Optimizer<'a> {
    pub(crate) vars: &'a mut Vars,
    pub(crate) context: &'a Arc<QueryContext>,
    pub(crate) estimator: Estimator,
}
