// As much of MongoDB's wire protocol as a proxy needs.

import { BSON } from 'mongodb';

const HEADER = 16;
const OP_REPLY = 1;
const OP_QUERY = 2004;
const OP_MSG = 2013;
const CHECKSUM_PRESENT = 1;

/** Calls `handle` with each whole message that arrives on `socket`. */
export function onMessages(socket, handle) {
  let pending = Buffer.alloc(0);
  socket.on('data', (chunk) => {
    pending = pending.length > 0 ? Buffer.concat([pending, chunk]) : chunk;
    while (pending.length >= HEADER && !socket.destroyed) {
      const length = pending.readInt32LE(0);
      if (length < HEADER) socket.destroy();
      if (length < HEADER || length > pending.length) return;
      const message = pending.subarray(0, length);
      pending = pending.subarray(length);
      handle(message);
    }
  });
}

/** Gives `{ name, database, body }`, with any document sequences folded into the body. */
export function decodeRequest(message) {
  // The first key follows the document's size and a type byte. The rest is costly, and often never read.
  const nameStart = bodyOffset(message) + 5;
  const isBodyFirst = opCode(message) !== OP_MSG || message[HEADER + 4] === 0;
  let body;
  return {
    name: isBodyFirst
      ? message.toString('utf8', nameStart, message.indexOf(0, nameStart))
      : Object.keys(decodeBody(message))[0],
    get database() {
      return this.body.$db;
    },
    get body() {
      body ??= decodeBody(message);
      return body;
    },
  };
}

export function decodeBody(message) {
  const start = bodyOffset(message);
  return opCode(message) === OP_MSG ? decodeSections(message) : documentAt(message, start);
}

/** A copy of a reply whose document has been through `change`. */
export function rewriteReply(message, change) {
  const start = bodyOffset(message);
  // Unpromoted, so that every number keeps its BSON type.
  const document = change(documentAt(message, start, { promoteValues: false }));
  const rewritten = Buffer.concat([message.subarray(0, start), BSON.serialize(document)]);
  rewritten.writeInt32LE(rewritten.length, 0);
  if (opCode(message) === OP_MSG) rewritten[HEADER] &= ~CHECKSUM_PRESENT;
  return rewritten;
}

function opCode(message) {
  return message.readInt32LE(12);
}

/** Where the first document starts. Handshakes still use the two legacy formats. */
function bodyOffset(message) {
  switch (opCode(message)) {
    case OP_MSG:
      return HEADER + 5;
    case OP_REPLY:
      return HEADER + 20;
    case OP_QUERY:
      return message.indexOf(0, HEADER + 4) + 9;
    default:
      throw new Error(`Cannot read a message with op code ${opCode(message)}`);
  }
}

function decodeSections(message) {
  const end = message.length - (message[HEADER] & CHECKSUM_PRESENT ? 4 : 0);
  const body = {};
  const sequences = {};
  for (let offset = HEADER + 4; offset < end; offset += 1 + message.readInt32LE(offset + 1)) {
    const section = sizedAt(message, offset + 1);
    if (message[offset] === 0) Object.assign(body, documentAt(section, 0));
    else Object.assign(sequences, decodeSequence(section));
  }
  return { ...body, ...sequences };
}

function decodeSequence(section) {
  const nameEnd = section.indexOf(0, 4);
  const documents = [];
  for (let offset = nameEnd + 1; offset < section.length; offset += section.readInt32LE(offset)) {
    documents.push(documentAt(section, offset));
  }
  return { [section.toString('utf8', 4, nameEnd)]: documents };
}

function documentAt(buffer, offset, options) {
  return BSON.deserialize(sizedAt(buffer, offset), options);
}

function sizedAt(buffer, offset) {
  return buffer.subarray(offset, offset + buffer.readInt32LE(offset));
}
