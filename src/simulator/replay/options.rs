//! What a replay reports on.

#[derive(Clone, Debug, clap::Args)]
#[group(id = "replay")]
pub(crate) struct Options {
    /// The policy's domain, if it has several
    #[arg(long)]
    pub domain: Option<String>,
    /// How many of its most refused callers to list for each rule
    #[arg(long, value_name = "COUNT", default_value_t = 5)]
    pub top: usize,
    /// Show descriptor values whole; they may be credentials
    #[arg(long)]
    pub reveal: bool,
}
