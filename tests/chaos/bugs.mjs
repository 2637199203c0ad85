// The classic mistakes of a lock, as edits to the source, each with the faults that should expose it.
// The checker should find the `rule` broken, which is `exclusion` unless it is given.

const CORE = 'crates/mongo-locked-core/src';
const LIBRARY = 'crates/mongo-locked/src';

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
    replace: 'Term::confirmed(stored, image.dispatch.sent,',
    with: 'Term::confirmed(stored, cx.now(),',
    faults: ['last-reply'],
    calm: '3s',
  },
  'client-clock': {
    file: `${CORE}/wire/clock.rs`,
    replace: 'now: "$$NOW".into()',
    with: 'now: DateTime::now().into()',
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
  'release-not-repeated': {
    file: `${CORE}/wire/batch.rs`,
    replace: 'count(&reply, "n") == Some(0)',
    with: 'count(&reply, "n").is_some()',
    rule: 'release',
    topology: 'standalone',
    faults: ['release-and-crash'],
    calm: '1s',
  },
  'stop-as-success': {
    file: `${LIBRARY}/engine/hold.rs`,
    replace: '(state.is_listening || !succeeded)',
    with: '!succeeded',
    rule: 'history',
    faults: ['deploy'],
    calm: '2s',
  },
  'stop-uses-attempt': {
    file: `${CORE}/rules/history.rs`,
    replace: 'progress.attempts.saturating_sub(1)',
    with: 'progress.attempts.saturating_sub(0)',
    rule: 'attempts',
    faults: ['deploy'],
    calm: '2s',
  },
  'release-without-run': {
    file: `${LIBRARY}/engine/hold.rs`,
    replace: 'state.unrecorded.clone()',
    with: 'None',
    rule: 'history',
    faults: ['slow-history'],
    calm: '1s',
  },
  'silent-death': {
    file: `${CORE}/rules/schedule.rs`,
    replace: 'RunOutcome::Died | RunOutcome::Lost',
    with: 'RunOutcome::Lost',
    rule: 'silence',
    faults: ['kill'],
    calm: '2s',
  },
};
