import { Site } from './site.mjs';

/** One mongod. Takes the options of `Site`. */
export function standalone(options = {}) {
  return Site.build(options, async (site) => {
    const server = await site.startMongod('standalone');
    await site.createRootUser(server.host);
    return { ...(await site.deployment([server.host], { directConnection: true })), server };
  });
}
