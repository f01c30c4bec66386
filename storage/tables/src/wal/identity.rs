//! How a backup tells data folders, and copies of one, apart.
//!
//! Each generation has a random token, which the data folder that made it remembers. A restored folder
//! remembers none, and a copy of a folder lacks those of later generations. So neither is taken for the
//! folder that the backup follows.

use serde::{Deserialize, Serialize};

/// A folder remembers one token for each place that it backs up to, and forgets the oldest beyond this.
const MAX_TOKENS: usize = 1000;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Token(u128);

impl Token {
    pub(crate) fn random() -> Self {
        Self(rand::random())
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Identity {
    /// Shared by a folder and all that are copied, restored or salvaged from it.
    lineage: Token,
    /// Oldest first. In a generation's catalog, the last is the generation's own.
    generations: Vec<Token>,
}

impl Identity {
    pub(crate) fn random() -> Self {
        Self { lineage: Token::random(), generations: Vec::new() }
    }

    /// For a folder that is made from this one's data.
    pub(crate) fn descendant(&self) -> Self {
        Self { lineage: self.lineage, generations: Vec::new() }
    }

    pub(crate) fn is_related(&self, other: &Self) -> bool {
        self.lineage == other.lineage
    }

    pub(crate) fn last_generation(&self) -> Option<Token> {
        self.generations.last().copied()
    }

    pub(crate) fn remembers(&self, generation: Token) -> bool {
        self.generations.contains(&generation)
    }

    pub(crate) fn remember(&mut self, generation: Token) {
        self.generations.drain(..self.generations.len().saturating_sub(MAX_TOKENS - 1));
        self.generations.push(generation);
    }

    pub(crate) fn forget(&mut self, generation: Token) {
        self.generations.retain(|&token| token != generation);
    }
}
