//! Orders for new instances.

/// A request to grow one group. It is safe to repeat.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Order {
    /// The group's name.
    pub group: String,
    /// The offering's ID.
    pub offering: String,
    /// How much to buy, in the form that the group's [`Launching`](crate::Launching) asks for.
    pub amount: Amount,
    /// This cluster's identity, a valid label value. A cloud without real groups marks the instance with it in the
    /// same request that makes it, and reports it as [`Owner::Cluster`](crate::Owner::Cluster).
    pub cluster: String,
}

/// How much an order buys.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Amount {
    /// One instance of this name, a host name of at most 63 characters: `<group>-<hex digits>` in lower case.
    Named(String),
    /// As many as bring the group to this size. A group that is already as large is left alone.
    UpTo(u32),
}
