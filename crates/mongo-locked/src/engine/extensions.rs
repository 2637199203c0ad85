//! Room for the state of a recipe, on a client or on a lease. The engine knows nothing of what is in it.

use std::any::Any;
use std::sync::{Arc, Mutex};

use crate::sync::Locking;

/// At most one value of each type.
#[derive(Default)]
pub(crate) struct Extensions(Mutex<Vec<Arc<dyn Any + Send + Sync>>>);

impl Extensions {
    pub fn get<T: Any + Send + Sync>(&self) -> Option<Arc<T>> {
        find(&self.0.locked())
    }

    pub fn get_or_insert_with<T: Any + Send + Sync>(&self, make: impl FnOnce() -> T) -> Arc<T> {
        let mut values = self.0.locked();
        find(&values).unwrap_or_else(|| {
            let value = Arc::new(make());
            values.push(value.clone());
            value
        })
    }
}

fn find<T: Any + Send + Sync>(values: &[Arc<dyn Any + Send + Sync>]) -> Option<Arc<T>> {
    values.iter().find_map(|value| value.clone().downcast().ok())
}
