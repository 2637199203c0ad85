// Asks `connect`, `run` and `doctor` about one place.

import assert from 'node:assert/strict';
import { connect } from 'mongo-locked';
import { commandLine } from './cli.mjs';

const EXIT_CODES = { INCOMPATIBLE: 76, UNAVAILABLE: 69 };

export async function assertRefused(t, uri, cause, { code = 'INCOMPATIBLE', timeout = 60 } = {}) {
  await assert.rejects(connect(uri, { timeout: timeout * 1000 }), { code, message: cause });
  const cli = commandLine(t, uri);
  const run = await cli('run', 'job', '--timeout', timeout, '--', 'echo', 'ran');
  assert.deepEqual([run.code, run.stdout], [EXIT_CODES[code], '']);
  assert.match(run.stderr, cause);
  const doctor = await cli('doctor');
  assert.equal(doctor.code, EXIT_CODES[code]);
  assert.match(doctor.stdout, new RegExp(cause, 's'));
}

export async function assertAccepted(t, uri) {
  const cli = commandLine(t, uri);
  const doctor = await cli('doctor');
  assert.equal(doctor.code, 0, doctor.stdout);
  const run = await cli('run', 'job', '--timeout', 60, '--', 'echo', 'ran');
  assert.deepEqual([run.code, run.stdout], [0, 'ran\n'], run.stderr);
}

/** The URI of a new user who may only find, insert and update the locks of `database`. */
export async function leastUser(deployment, database) {
  const [admin, name] = [deployment.client.db('admin'), `least_${database}`];
  const resource = { db: database, collection: 'locks' };
  const privileges = [{ resource, actions: ['find', 'insert', 'update'] }];
  await admin.command({ createRole: name, privileges, roles: [] });
  await admin.command({ createUser: name, pwd: 'secret', roles: [name] });
  return deployment.uri(database).replace(/\/\/.*@/, `//${name}:secret@`);
}
