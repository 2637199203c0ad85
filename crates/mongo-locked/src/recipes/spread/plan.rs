//! Who is to own which partitions: a pure function of the members and the plan before.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::Arc;

use serde::{Deserialize, Serialize};

/// A share for each member, in the order of their tokens.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct Plan(Vec<Share>);

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
struct Share {
    member: i64,
    /// Indexes into the member's own list, as ranges without their ends.
    owns: Vec<(usize, usize)>,
}

/// A process that runs the spread.
pub(super) struct Member<'a> {
    pub token: i64,
    /// The id of its list.
    pub list: &'a str,
}

pub(super) type Lists = BTreeMap<String, Arc<[String]>>;

/// A member while a plan is made.
struct Hand<'a> {
    indexes: &'a HashMap<&'a str, usize>,
    owns: Vec<&'a str>,
}

impl Plan {
    pub fn is_for(&self, members: &[Member]) -> bool {
        self.0.iter().map(|share| share.member).eq(members.iter().map(|member| member.token))
    }

    /// The partitions that are assigned to a member, of those in its list.
    pub fn share_of<'a>(&self, member: i64, list: &'a [String]) -> impl Iterator<Item = &'a String> {
        let ranges = self.0.iter().filter(move |share| share.member == member).flat_map(|share| &share.owns);
        ranges.flat_map(|(start, end)| list.get(*start..*end).unwrap_or_default())
    }

    /// The members keep what they have, and the partitions without an owner go to those with the fewest. Then partitions move
    /// for as long as that evens things out. A member whose list is unknown gets none.
    pub fn next(&self, members: &[Member], lists: &Lists) -> Self {
        let indexes: HashMap<&str, HashMap<&str, usize>> = lists
            .iter()
            .map(|(id, list)| (&**id, list.iter().map(|name| &**name).zip(0..).collect()))
            .collect();
        let (nothing, mut owned) = (HashMap::new(), HashSet::new());
        let list_of = |member: &Member| lists.get(member.list).map_or(&[][..], |list| list);
        let hand = |member: &Member| {
            let kept = self.share_of(member.token, list_of(member)).filter(|name| owned.insert(*name));
            Hand {
                indexes: indexes.get(member.list).unwrap_or(&nothing),
                owns: kept.map(|name| &**name).collect(),
            }
        };
        let mut hands: Vec<Hand> = members.iter().map(hand).collect();

        let mut seen = HashSet::new();
        let in_use = members.iter().filter(|member| seen.insert(member.list)).flat_map(list_of);
        let mut orphans: Vec<&String> = in_use.filter(|name| owned.insert(*name)).collect();
        // Those that few can take go first, or evening out after them would move others.
        orphans.sort_by_cached_key(|name| {
            indexes.values().filter(|list| list.contains_key(name.as_str())).count()
        });
        for name in orphans {
            let mut able: Vec<&mut Hand> = hands.iter_mut().collect();
            able.sort_by_key(|hand| hand.owns.len());
            if let Some(hand) = able.into_iter().find(|hand| hand.indexes.contains_key(name.as_str())) {
                hand.owns.push(name);
            }
        }
        while let Some((giver, index, taker)) = next_move(&hands) {
            let name = hands[giver].owns.remove(index);
            hands[taker].owns.push(name);
        }
        Self(members.iter().zip(hands).map(|(member, hand)| hand.into_share(member.token)).collect())
    }
}

/// A giver, the position of one of its partitions, and a taker that has at least two fewer.
fn next_move(hands: &[Hand]) -> Option<(usize, usize, usize)> {
    let mut order: Vec<usize> = (0..hands.len()).collect();
    order.sort_by_key(|hand| hands[*hand].owns.len());
    order.iter().rev().find_map(|&giver| {
        let owns = &hands[giver].owns;
        order.iter().take_while(|taker| hands[**taker].owns.len() + 2 <= owns.len()).find_map(|&taker| {
            Some((giver, owns.iter().rposition(|name| hands[taker].indexes.contains_key(name))?, taker))
        })
    })
}

impl Hand<'_> {
    fn into_share(self, member: i64) -> Share {
        let mut indexes: Vec<usize> =
            self.owns.iter().filter_map(|name| self.indexes.get(name).copied()).collect();
        indexes.sort_unstable();
        let runs = indexes.chunk_by(|index, next| index + 1 == *next);
        Share { member, owns: runs.map(|run| (run[0], run[0] + run.len())).collect() }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn lists() -> Lists {
        let list = |range: std::ops::Range<u32>| range.map(|index| index.to_string()).collect();
        [("old".to_owned(), list(0..64)), ("new".to_owned(), list(8..80))].into()
    }

    fn owners(plan: &Plan, members: &[Member], lists: &Lists) -> BTreeMap<String, i64> {
        let mut owners = BTreeMap::new();
        for member in members {
            for name in plan.share_of(member.token, &lists[member.list]) {
                assert_eq!(owners.insert(name.clone(), member.token), None);
            }
        }
        owners
    }

    #[test]
    fn every_plan_is_even_and_takes_the_fewest_moves() {
        let (lists, mut random) = (lists(), fastrand::Rng::with_seed(1));
        let (mut plan, mut members, mut before) = (Plan::default(), Vec::<Member>::new(), BTreeMap::new());
        for round in 0..500 {
            members.retain(|_| random.u8(0..8) > 0);
            let joiners = random.i64(i64::from(members.is_empty())..4);
            members.extend((0..joiners).map(|index| Member { token: round * 10 + index, list: "old" }));
            plan = plan.next(&members, &lists);
            let after = owners(&plan, &members, &lists);

            let loads = |owners: &BTreeMap<String, i64>| -> Vec<usize> {
                members.iter().map(|it| owners.values().filter(|owner| **owner == it.token).count()).collect()
            };
            let (least, extra) = (64 / members.len(), 64 % members.len());
            assert!(plan.is_for(&members) && after.len() == 64);
            assert!(loads(&after).iter().all(|load| (least..=least + 1).contains(load)));
            let can_stay = loads(&before).iter().map(|load| least.min(*load)).sum::<usize>()
                + loads(&before).iter().filter(|load| **load > least).count().min(extra);
            assert_eq!(
                after.iter().filter(|(name, owner)| before.get(*name) == Some(owner)).count(),
                can_stay
            );
            assert_eq!(plan.next(&members, &lists), plan);
            before = after;
        }
    }

    #[test]
    fn a_deploy_with_another_list_covers_both_and_stays_even() {
        let (lists, mut plan) = (lists(), Plan::default());
        for replaced in 0..=4 {
            let member = |token| Member { token, list: if token < 4 { "old" } else { "new" } };
            let members: Vec<_> = (replaced..replaced + 4).map(member).collect();
            plan = plan.next(&members, &lists);
            let owners = owners(&plan, &members, &lists);
            assert_eq!(owners.len(), [64, 80, 80, 80, 72][usize::try_from(replaced).unwrap()]);
            for member in &members {
                assert_eq!(owners.values().filter(|owner| **owner == member.token).count(), owners.len() / 4);
            }
        }
    }
}
