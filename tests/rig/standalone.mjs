import { stallJournal } from './journal.mjs';
import { Site } from './site.mjs';
import { until } from './until.mjs';

/** One mongod. Takes the options of `Site`. */
export function standalone(options = {}) {
  return Site.build(options, async (site) => {
    const server = await site.startMongod('standalone');
    await site.createRootUser(server.host);
    const deployment = await site.deployment([server.host], { directConnection: true });
    const answers = () =>
      deployment.client
        .db()
        .command({ ping: 1 })
        .catch(() => false);

    return {
      ...deployment,
      server,
      stallJournal: () => stallJournal(server, deployment.client),
      /** Kills the server at the call, and starts it on the same data. Takes the options of `Server.start`. */
      async crash(options) {
        await server.kill();
        await server.start(options);
        await until(answers, { what: 'the restarted server to answer' });
      },
    };
  });
}
