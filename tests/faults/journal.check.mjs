// The slow part of journal.test.mjs.

import { after, test } from 'node:test';
import { sharded, standalone } from '../rig/index.mjs';
import { grantsSurviveCrashes, nothingCountsWhileTheJournalStalls } from './journal.mjs';

const [server, cluster] = [await standalone(), await sharded({ testCommands: true })];
after(() => Promise.all([server.stop(), cluster.stop()]));

test('forty crashes, each just after a grant, let no second holder in', (t) =>
  grantsSurviveCrashes(t, server, 40));

test('nothing counts while the journals of the shards stall', (t) =>
  nothingCountsWhileTheJournalStalls(t, cluster, cluster.shards));
