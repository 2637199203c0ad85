// The classic mistakes of a lock, as edits to the core, each with the faults that should expose it.

const CORE = 'crates/mongo-locked/src';

export const BUGS = {
  'w-1': {
    file: `${CORE}/store/mongo/topology.rs`,
    replace: 'doc! { "w": "majority", "j": true }',
    with: 'doc! { "w": 1, "j": true }',
    faults: ['isolate-primary'],
    calm: '2s',
  },
  unjournaled: {
    file: `${CORE}/store/mongo/topology.rs`,
    replace: 'doc! { "w": 1, "j": true }',
    with: 'doc! { "w": "majority" }',
    topology: 'standalone',
    faults: ['crash-after-grant'],
    calm: '1s',
  },
  'deadline-from-reply': {
    file: `${CORE}/engine/line/replies.rs`,
    replace: 'hold.extend(Term::confirmed(lease, attempt.sent,',
    with: 'hold.extend(Term::confirmed(lease, crate::clock::now(),',
    faults: ['last-reply'],
    calm: '3s',
  },
  'client-clock': {
    file: `${CORE}/store/mongo/write.rs`,
    replace: 'Ok(Some("$$NOW".into()))',
    with: 'Ok(Some(DateTime::now().into()))',
    faults: ['skew'],
    calm: '8s',
  },
  'release-by-name': {
    file: `${CORE}/store/mongo/pipeline.rs`,
    replace: 'let live = ',
    with: `let leaves = bson!({ "$or": [leaves, { "$and": [
        !change.leaves.is_empty(), { "$eq": ["$$this.id", { "$first": "$leases.id" }] },
    ] }] });
    let live = `,
    faults: ['stop', 'duplicate', 'late-write'],
    calm: '2s',
  },
};
