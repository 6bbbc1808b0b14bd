//! A part of the state that copies of the state have in common, until one of them changes it.

use crate::state::{Run, Stack, State};
use prost::bytes::{Buf, BufMut};
use prost::encoding::{DecodeContext, WireType};
use prost::{DecodeError, Message};
use std::any::Any;
use std::borrow::Borrow;
use std::collections::BTreeMap;
use std::ops::{Deref, DerefMut};
use std::sync::{Arc, OnceLock};

/// It is encoded as the message itself is.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Shared<T>(Arc<(T, Memo)>);

/// A list of what has been derived from a part, one of each type. It is no part of its value.
#[derive(Debug, Default)]
struct Memo(OnceLock<(Box<dyn Any + Send + Sync>, Box<Memo>)>);

impl Clone for Memo {
    fn clone(&self) -> Self {
        Self::default()
    }
}

impl PartialEq for Memo {
    fn eq(&self, _: &Self) -> bool {
        true
    }
}

impl<T> Shared<T> {
    /// It is worked out when it is first asked for, and kept until the part changes.
    pub fn derived<D: for<'a> From<&'a T> + Any + Send + Sync>(&self) -> &D {
        let (part, memo) = &*self.0;
        let mut memo = memo;
        loop {
            let (derived, rest) = memo.0.get_or_init(|| (Box::new(D::from(part)), Box::default()));
            match derived.downcast_ref() {
                Some(derived) => return derived,
                None => memo = rest,
            }
        }
    }
}

impl<T> From<T> for Shared<T> {
    fn from(part: T) -> Self {
        Self(Arc::new((part, Memo::default())))
    }
}

impl<T> Deref for Shared<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.0.0
    }
}

impl<T: Clone> DerefMut for Shared<T> {
    fn deref_mut(&mut self) -> &mut T {
        let (part, memo) = Arc::make_mut(&mut self.0);
        *memo = Memo::default();
        part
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

    #[test]
    fn what_is_derived_is_kept_until_its_part_changes() {
        struct Times<const N: u64>(u64);
        impl<const N: u64> From<&u64> for Times<N> {
            fn from(part: &u64) -> Self {
                Self(N * part)
            }
        }
        let both = |part: &Shared<u64>| (part.derived::<Times<2>>().0, part.derived::<Times<3>>().0);
        let mut part = Shared::from(1);
        let held = part.clone();
        assert!(std::ptr::eq(part.derived::<Times<3>>(), held.derived::<Times<3>>()));
        for value in [2, 3] {
            *part = value;
            assert_eq!((both(&part), both(&held)), ((2 * value, 3 * value), (2, 3)));
        }
    }
}
