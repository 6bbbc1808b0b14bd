//! A part of the state that copies of the state have in common, until one of them changes it.

use crate::state::{Run, Stack, State};
use prost::bytes::{Buf, BufMut};
use prost::encoding::{DecodeContext, WireType};
use prost::{DecodeError, Message};
use std::borrow::Borrow;
use std::collections::BTreeMap;
use std::ops::{Deref, DerefMut};
use std::sync::Arc;

/// It is encoded as the message itself is.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Shared<T>(Arc<T>);

impl<T> From<T> for Shared<T> {
    fn from(part: T) -> Self {
        Self(Arc::new(part))
    }
}

impl<T> Deref for Shared<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.0
    }
}

impl<T: Clone> DerefMut for Shared<T> {
    fn deref_mut(&mut self) -> &mut T {
        Arc::make_mut(&mut self.0)
    }
}

impl<T: Message + Clone> Message for Shared<T> {
    fn encode_raw(&self, buffer: &mut impl BufMut) {
        T::encode_raw(self, buffer);
    }

    fn merge_field(
        &mut self,
        tag: u32,
        wire_type: WireType,
        buffer: &mut impl Buf,
        context: DecodeContext,
    ) -> Result<(), DecodeError> {
        T::merge_field(self, tag, wire_type, buffer, context)
    }

    fn encoded_len(&self) -> usize {
        T::encoded_len(self)
    }

    fn clear(&mut self) {
        T::clear(self);
    }
}

/// A map of shared parts.
pub trait Parts<K, T> {
    /// Copies the part first, if another copy of the state has it too.
    fn edit<Q: Ord + ?Sized>(&mut self, key: &Q) -> Option<&mut T>
    where
        K: Borrow<Q>;
}

impl<K: Ord, T: Clone> Parts<K, T> for BTreeMap<K, Shared<T>> {
    fn edit<Q: Ord + ?Sized>(&mut self, key: &Q) -> Option<&mut T>
    where
        K: Borrow<Q>,
    {
        self.get_mut(key).map(DerefMut::deref_mut)
    }
}

impl State {
    pub fn run(&self, id: u64) -> Option<&Run> {
        self.runs.get(&id).map(Deref::deref)
    }

    pub fn stack(&self, name: &str) -> Option<&Stack> {
        self.stacks.get(name).map(Deref::deref)
    }

    pub fn all_stacks(&self) -> impl Iterator<Item = &Stack> + Clone {
        self.stacks.values().map(Deref::deref)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_change_to_a_copy_of_the_state_copies_only_the_stack_that_it_is_in() {
        let mut state =
            State { stacks: ["a", "b"].map(|it| (it.into(), Default::default())).into(), ..State::default() };
        let held = state.clone();
        state.stacks.get_mut("a").unwrap().run = 1;
        assert_eq!((held.stacks["a"].run, state.stacks["a"].run), (0, 1));
        assert!(std::ptr::eq(&*held.stacks["b"], &*state.stacks["b"]));
    }
}
