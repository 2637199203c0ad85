// The classic mistakes of a lock, as edits to the core, each with the faults that should expose it.

const CORE = 'crates/mongo-locked-core/src';

export const BUGS = {
  'w-1': {
    file: `${CORE}/wire/topology.rs`,
    replace: 'doc! { "w": "majority", "j": true }',
    with: 'doc! { "w": 1, "j": true }',
    faults: ['isolate-primary'],
    calm: '2s',
  },
  unjournaled: {
    file: `${CORE}/wire/topology.rs`,
    replace: 'doc! { "w": 1, "j": true }',
    with: 'doc! { "w": "majority" }',
    topology: 'standalone',
    faults: ['crash-after-grant'],
    calm: '1s',
  },
  'deadline-from-reply': {
    file: `${CORE}/claim/hold.rs`,
    replace: 'Term::confirmed(stored, image.attempt.sent,',
    with: 'Term::confirmed(stored, step.now(),',
    faults: ['last-reply'],
    calm: '3s',
  },
  'client-clock': {
    file: `${CORE}/wire/single.rs`,
    replace: 'Some("$$NOW".into())',
    with: 'Some(DateTime::now().into())',
    faults: ['skew'],
    calm: '8s',
  },
  'release-by-name': {
    file: `${CORE}/wire/pipeline.rs`,
    replace: 'let live = ',
    with: `let leaves = bson!({ "$or": [leaves, { "$and": [
        !change.leaves.is_empty(), { "$eq": ["$$this.id", { "$first": "$leases.id" }] },
    ] }] });
    let live = `,
    faults: ['stop', 'duplicate', 'late-write'],
    calm: '2s',
  },
};
