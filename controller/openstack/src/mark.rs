//! How a thing shows which object it belongs to. OpenStack chooses its own IDs, so each is created with a mark.

const PREFIX: &str = "steading:1 ";
/// The key of the mark in the metadata of a server or a volume.
pub const KEY: &str = "steading:mark";

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Mark<'a> {
    /// The object's ID.
    pub owner: &'a str,
    /// Tells apart the things of one kind that an object has, such as the ports of its NICs.
    pub part: &'a str,
}

pub fn text(owner: &str, part: &str) -> String {
    format!("{PREFIX}{owner} {part}").trim_end().into()
}

pub fn parse(text: &str) -> Option<Mark<'_>> {
    let rest = text.strip_prefix(PREFIX)?;
    let (owner, part) = rest.split_once(' ').unwrap_or((rest, ""));
    Some(Mark { owner, part }).filter(|_| !owner.is_empty())
}

/// A server group has no text but its name, so the mark follows that.
pub fn split_name(name: &str) -> (&str, &str) {
    name.rfind(PREFIX).map_or((name, ""), |at| (name[..at].trim_end(), &name[at..]))
}

pub trait Marked {
    /// The cloud's.
    fn id(&self) -> &str;
    fn name(&self) -> &str;
    fn created(&self) -> &str;
    fn mark(&self) -> Option<Mark<'_>>;

    fn belongs_to(&self, owner: &str) -> bool {
        self.mark().is_some_and(|mark| mark.owner == owner)
    }

    fn part(&self) -> &str {
        self.mark().map_or("", |mark| mark.part)
    }

    /// As the inventory has it.
    fn known_as(&self) -> &str {
        self.mark().map_or(self.id(), |mark| mark.owner)
    }
}

/// Oldest first, so that every leader takes the same one of two for the real one.
pub fn owned<'a, T: Marked>(all: &'a [T], owner: &str) -> Vec<&'a T> {
    let mut owned: Vec<_> = all.iter().filter(|it| it.belongs_to(owner)).collect();
    owned.sort_by_key(|it| (it.created(), it.id()));
    owned
}
