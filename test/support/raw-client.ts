import { connect } from 'node:net';
import { onTestFinished } from 'vitest';
import { parseAddress } from '../../src/model/address.ts';
import {
  EMPTY_BODY,
  encodeFrameHead,
  type Frame,
  FrameFlag,
  FrameReader,
  OUR_DIALECT,
} from '../../src/protocol/remoting/frame.ts';
import { signatureOf } from '../../src/protocol/remoting/signature.ts';

/** A body that is not bytes is sent as JSON. */
export function frameOf(code, fields = {}, body?, header: Partial<Frame> = {}) {
  const bytes = bytesOf(body);
  const frame = {
    ...OUR_DIALECT,
    encoding: 'json',
    code,
    opaque: 0,
    flag: 0,
    fields,
    body: bytes,
    ...header,
  } as const;
  return Buffer.concat([encodeFrameHead(frame), bytes]);
}

const bytesOf = (body) =>
  body === undefined ? EMPTY_BODY : Buffer.isBuffer(body) ? body : Buffer.from(JSON.stringify(body));

/** Sends whatever it is told to, and checks nothing. It is closed after the test. */
export function rawClient(address, credentials?, header: Partial<Frame> = {}) {
  const socket = connect({ ...parseAddress(address), noDelay: true }).on('error', () => {});
  onTestFinished(() => void socket.destroy());
  const reader = new FrameReader();
  const waiting = new Map<number, (response: Frame) => void>();
  const closed = new Promise((resolve) => socket.on('close', resolve));
  let lastOpaque = 0;
  socket.on('data', (chunk) => {
    reader.push(chunk);
    for (let frame = reader.next(); frame; frame = reader.next()) {
      if (frame.flag & FrameFlag.response) waiting.get(frame.opaque)?.(frame);
    }
  });

  /** Gives the response, be it a refusal. */
  const ask = (code, values = {}, body?) => {
    const fields = Object.fromEntries(Object.entries(values).map(([name, value]) => [name, String(value)]));
    if (credentials) {
      fields.AccessKey = credentials.accessKey;
      fields.Signature = signatureOf(fields, bytesOf(body), credentials.secretKey);
    }
    const opaque = ++lastOpaque;
    socket.write(frameOf(code, fields, body, { ...header, opaque }));
    return new Promise<Frame>((resolve, reject) => {
      waiting.set(opaque, resolve);
      void closed.then(() => reject(new Error('The connection was closed')));
    });
  };
  return { socket, closed, ask };
}
