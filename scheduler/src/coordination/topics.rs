//! The latest messages of each topic. They have room of their own, so that logging never crowds out a lock.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use callsheet_protocol::buffer::Buffer;

use super::store::{Change, ENTRY_BYTES};

pub(super) const MESSAGE_BYTES_MAX: usize = 4 << 20;
const MESSAGES_PER_TOPIC_MAX: usize = 10_000;
/// Beyond this, the largest topic loses its oldest messages.
const BYTES_MAX: u64 = 64 << 20;

#[derive(Default)]
pub(super) struct Topics {
    topics: BTreeMap<String, Topic>,
    by_size: BTreeSet<(u64, String)>,
    bytes: u64,
    /// Messages are numbered across all topics, so a cursor outlasts a topic that has been emptied.
    pub cursor: u64,
}

#[derive(Default)]
struct Topic {
    messages: VecDeque<(u64, Buffer)>,
    bytes: u64,
}

impl Topics {
    pub fn add(&mut self, name: &str, number: u64, message: Buffer) {
        self.cursor = self.cursor.max(number.saturating_add(1));
        self.change(name, |topic| {
            topic.bytes += cost(name, &message);
            topic.messages.push_back((number, message));
            if topic.messages.len() > MESSAGES_PER_TOPIC_MAX {
                topic.drop_oldest(name);
            }
        });
        while self.bytes > BYTES_MAX
            && let Some((_, largest)) = self.by_size.last().cloned()
        {
            self.change(&largest, |topic| topic.drop_oldest(&largest));
        }
    }

    pub fn since(&self, name: &str, cursor: u64) -> impl Iterator<Item = &Buffer> {
        let messages = self.topics.get(name).map(|topic| &topic.messages).into_iter();
        let later = messages.flat_map(move |all| all.range(all.partition_point(|(number, _)| *number < cursor)..));
        later.map(|(_, message)| message)
    }

    pub fn names_from(&self, first: &str) -> impl Iterator<Item = &String> {
        self.topics.range(first.to_owned()..).map(|(name, _)| name)
    }

    pub fn into_changes(self, changes: &mut Vec<Change>) {
        for (name, Topic { messages, .. }) in self.topics {
            changes.extend(messages.into_iter().map(|(number, message)| Change::Logged(name.clone(), number, message)));
        }
    }

    fn change(&mut self, name: &str, change: impl FnOnce(&mut Topic)) {
        let mut topic = self.topics.remove(name).unwrap_or_default();
        self.by_size.remove(&(topic.bytes, name.to_owned()));
        self.bytes -= topic.bytes;
        change(&mut topic);
        if !topic.messages.is_empty() {
            self.bytes += topic.bytes;
            self.by_size.insert((topic.bytes, name.to_owned()));
            self.topics.insert(name.to_owned(), topic);
        }
    }
}

impl Topic {
    fn drop_oldest(&mut self, name: &str) {
        if let Some((_, message)) = self.messages.pop_front() {
            self.bytes -= cost(name, &message);
        }
    }
}

fn cost(name: &str, message: &Buffer) -> u64 {
    (name.len() + message.len()) as u64 + ENTRY_BYTES
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_noisy_topic_loses_its_own_oldest_messages_and_no_others() {
        let (mut topics, large) = (Topics::default(), Buffer::from(vec![0; 1 << 20]));
        topics.add("quiet", 0, Buffer::default());
        (1..=100).for_each(|number| topics.add("large", number, large.clone()));
        assert_eq!([topics.since("quiet", 0).count(), topics.since("large", 0).count()], [1, 63]);
        (101..20_000).for_each(|number| topics.add("many", number, Buffer::default()));
        assert_eq!([0, 19_998].map(|cursor| topics.since("many", cursor).count()), [MESSAGES_PER_TOPIC_MAX, 2]);
        assert_eq!(topics.since("quiet", 0).count(), 1);
    }
}
