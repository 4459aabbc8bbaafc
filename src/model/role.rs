//! How much say a descriptor has in its request.

/// What happens to a request when one of its descriptors has no room.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
// The numbers are sent to the Redis script.
pub enum Role {
    /// The request is refused.
    Enforced = 0,
    /// The request is refused if no other quota descriptor has room either.
    Quota = 1,
    /// The request goes on as if the descriptor had room.
    Shadow = 2,
}
