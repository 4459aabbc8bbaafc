//! Packs requests into one call of the script, and unpacks its reply.
//!
//! This is the one description of what passes between Rust and `lua/`. Everything is little-endian,
//! and every number of 8 bytes is a double.
//!
//! | Argument | Holds |
//! |---|---|
//! | `KEYS` | The distinct counters and claims |
//! | `ARGV[1]` | A header, and then the charges of all requests in order |
//! | `ARGV[2]` | The terms. Charges that are alike share theirs |
//! | `ARGV[3]` | Only if one `MGET` cannot read all the keys: how many each is to read, in 2 bytes |
//! | The rest | Only if the keys have several hash tags: those that follow the first tag's |
//!
//! | Header | Bytes | Holds |
//! |---|---|---|
//! | time | 8 | What a test dictates, or -1 |
//! | settles tabs, has claims | 1 each | 0 or 1 |
//! | for each `Family` | 1 each | 1 if a charge has it |
//!
//! | Charge | Bytes | Holds |
//! |---|---|---|
//! | counter | 2 | Its key's index, from 1 |
//! | terms | 4 | Where they start, from 1 |
//! | ending, role | 1 each | The numbers of `Ending` and `Role` |
//! | claim | 2 | Its key's index, or 0 |
//!
//! | Terms | Bytes | Hold |
//! |---|---|---|
//! | family, asked | 1 each | |
//! | count, period, cost, stamp | 8 each | |
//! | may hold | 8 | The terms fit while the counter holds no more than this |
//! | adds whole up to | 8 | Up to this level the charge is a usual one, or -1 if it never is |
//! | longest delay, ahead | 8 each | The first is -1 if there is no bound on it |
//! | action, always | 1 each | From here on, only the second pass reads them |
//! | ceiling, may stay, how long a claim lasts | 8 each | |
//! | the action's numbers | 2 × 8 | With the stamp, a snapshot. To settle: the estimate, and 1 to leave a mark |
//! | further numbers | 8 each | A fixed window's three calendar boundaries, or zeros. A ban's times |
//!
//! | Reply | Bytes | Holds |
//! |---|---|---|
//! | time | 8 | Redis's clock |
//! | snapshots | 3 × 8 for each charge | Its counter afterwards |
//! | exceptions | 3 for each charge that was not spent | Its index from 0, and 1 if it fit |

mod reply;
mod requests;
mod terms;

pub(super) use reply::BatchReply;
pub(super) use requests::Batch;
