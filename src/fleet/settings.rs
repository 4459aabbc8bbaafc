//! Where a process without Redis keeps its state.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct StateSettings {
    pub file: Option<PathBuf>,
    /// Nobody minds if all is forgotten at a stop, as in the demo.
    #[serde(skip)]
    pub is_throwaway: bool,
}
