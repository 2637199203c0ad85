// Matches for the proxy.

export const isWrite = ({ name }) => ['findAndModify', 'update', 'insert'].includes(name);

/** A renewal's pipeline lists, for each of its leases, whether the owner has started on its grant. */
export const isHoldersRenewal = ({ body }) =>
  JSON.stringify(body.update ?? '').includes('{"$literal":[true]}');

/** The durable write that follows a release, to see whether that has lasted. */
export const isConfirmation = ({ name, body }) => name === 'update' && 'leases.id' in body.updates[0].q;

export const savesHistory = ({ name, body }) =>
  name === 'update' && body.updates[0].q._id?.history !== undefined;
