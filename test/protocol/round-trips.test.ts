import fc from 'fast-check';
import { expect, test } from 'vitest';
import { LIMITS } from '../../src/model/limits.ts';
import { formatAddress, parseAddress } from '../../src/model/address.ts';
import { OrderMqError } from '../../src/model/errors.ts';
import { javaHash, queueIndexOf } from '../../src/model/java-hash.ts';
import { viewOf } from '../../src/protocol/byte-reader.ts';
import {
  plausibleTime,
  propertiesStart,
  recordBytes,
  writeRecord,
} from '../../src/protocol/message/message-record.ts';
import {
  decodeProperties,
  encodeProperties,
  NAME_END,
  VALUE_END,
} from '../../src/protocol/message/properties.ts';
import { PropertyPicker } from '../../src/protocol/message/property-picker.ts';
import { decodeReceipts, encodeReceipts } from '../../src/protocol/message/receipts.ts';
import { decodeRecords } from '../../src/protocol/message/record-list.ts';
import { decodeStockBatch, encodeStockBatch } from '../../src/protocol/message/stock-batch.ts';
import { recurringText } from '../../src/protocol/recurring-text.ts';
import { encodeFrameHead } from '../../src/protocol/remoting/frame.ts';
import { decodeDialect, encodeDialect } from '../../src/protocol/remoting/json-dialect.ts';
import { fromRefusal, toRefusal } from '../../src/protocol/remoting/refusal.ts';
import { decodeDrafts, encodeDrafts } from '../support/drafts.ts';
import { ENCODINGS, readFrames } from './captured.ts';

fc.configureGlobal({ seed: 20_231, numRuns: 200 });

const text = fc.string({ unit: 'binary' });
const bytes = fc.uint8Array({ maxLength: 64 }).map((array) => Buffer.from(array));
const uint64 = fc.maxSafeNat();
const queueId = fc.nat(0xffff);
const hasSeparator = (each) => each.includes(NAME_END) || each.includes(VALUE_END);
const label = fc.oneof(text, fc.constant('__proto__')).filter((each) => each !== '' && !hasSeparator(each));
const properties = fc.array(fc.tuple(label, label)).map((entries) => Object.fromEntries(entries));

test('frames, however the stream is cut', () => {
  const frame = fc.record({
    encoding: fc.constantFrom(...ENCODINGS),
    code: fc.nat(0x7fff),
    language: fc.constantFrom('JAVA', 'GO', 'OTHER'),
    version: fc.nat(0x7fff),
    opaque: fc.integer(),
    flag: fc.nat(3),
    remark: fc.option(label, { nil: undefined }),
    fields: fc.dictionary(fc.stringMatching(/^[a-zA-Z]{1,12}$/), text),
    body: bytes,
  });
  fc.assert(
    fc.property(fc.array(frame, { maxLength: 4 }), fc.integer({ min: 1, max: 300 }), (frames, chunkBytes) => {
      const stream = Buffer.concat(frames.flatMap((each) => [encodeFrameHead(each), each.body]));
      const chunks = [];
      for (let at = 0; at < stream.length; at += chunkBytes)
        chunks.push(stream.subarray(at, at + chunkBytes));
      expect(readFrames(...chunks)).toEqual(frames);
    }),
  );
});

test('a frame that arrives a byte at a time', () => {
  const body = Buffer.from(Array.from({ length: 20_000 }, (_, at) => at));
  const head = {
    encoding: 'binary',
    code: 1,
    language: 'GO',
    version: 1,
    opaque: 1,
    flag: 0,
    fields: {},
    body,
  };
  const chunks = [...encodeFrameHead(head), ...body].map((byte) => Buffer.of(byte));
  expect(readFrames(...chunks)[0].body.equals(body)).toBe(true);
});

test('properties', () => {
  fc.assert(
    fc.property(properties, (each) => {
      expect(Object.entries(decodeProperties(encodeProperties(each)))).toEqual(Object.entries(each));
    }),
  );
});

test('message records, with short and long topic names', () => {
  const content = fc.record({
    body: bytes,
    userFlag: fc.integer(),
    systemFlags: fc.constantFrom(0, 1, 0x100_0000),
    bornAtMs: uint64,
    bornHost: fc.constant(Buffer.of(127, 0, 0, 1, 0, 0, 1, 2)),
    reconsumeCount: fc.nat(),
  });
  const place = fc.record({ queueId, offset: uint64, position: uint64, storedAtMs: uint64 });
  const topic = fc.oneof(label, fc.constantFrom('t'.repeat(127), 't'.repeat(128), 't'.repeat(262)));
  fc.assert(
    fc.property(content, place, topic, properties, (content, place, topic, properties) => {
      const encoded = { ...content, properties: Buffer.from(encodeProperties(properties)) };
      const topicName = Buffer.from(topic);
      const target = Buffer.alloc(3 + recordBytes(encoded, topicName));
      writeRecord(target, viewOf(target), 3, encoded, { ...place, topicName });
      const storeHost = Buffer.alloc(8);
      expect(decodeRecords(target.subarray(3))).toEqual([
        { ...content, ...place, topic, properties, storeHost },
      ]);
      expect(target.subarray(propertiesStart(viewOf(target), 3))).toEqual(encoded.properties);
    }),
  );
});

test.each([
  [
    'sequenced batches',
    {
      queueId,
      routedByKey: fc.boolean(),
      bornAtMs: uint64.map(plausibleTime),
      body: bytes,
      properties: fc.string({ unit: 'grapheme' }).map((text) => Buffer.from(text)),
    },
    (messages) => encodeDrafts('T', messages),
    (bytes) => decodeDrafts('T', bytes),
  ],
  [
    'receipts',
    {
      queueId: fc.nat(LIMITS.queuesPerTopic - 1),
      offset: uint64,
      position: uint64,
      firstId: fc.option(
        fc.uint8Array({ minLength: 16, maxLength: 16 }).map((id) => Buffer.from(id)),
        { nil: undefined },
      ),
    },
    encodeReceipts,
    decodeReceipts,
  ],
  [
    'stock batches',
    { userFlag: fc.integer(), body: bytes, properties: bytes },
    encodeStockBatch,
    decodeStockBatch,
  ],
])('%s', (_, shape, encode, decode) => {
  fc.assert(
    fc.property(fc.array(fc.record(shape)), (entries) => {
      expect(decode(encode(entries))).toEqual(entries);
    }),
  );
});

test('the JSON dialect reads and writes plain JSON as JSON does', () => {
  fc.assert(
    fc.property(fc.json({ maxDepth: 5, stringUnit: 'binary' }), (json) => {
      const value = JSON.parse(json);
      expect(decodeDialect(Buffer.from(JSON.stringify(value, null, 2)))).toEqual(value);
      expect(encodeDialect(value).toString()).toBe(JSON.stringify(value));
    }),
  );
});

test('the JSON dialect has integers and objects as keys', () => {
  const written = encodeDialect({ a: new Map([[0, 'h:1']]), b: new Map([[{ queueId: 1 }, 7]]) });
  expect(written.toString()).toBe('{"a":{0:"h:1"},"b":{{"queueId":1}:7}}');
  expect(decodeDialect(written)).toEqual({ a: { 0: 'h:1' }, b: { '{"queueId":1}': 7 } });
});

test('refusals keep their code, their reason and whether to retry', () => {
  const error = new OrderMqError('CONFLICT', 'A handler has it', { retryable: true });
  expect(fromRefusal(toRefusal(error))).toMatchObject({
    code: 'CONFLICT',
    message: error.message,
    retryable: true,
  });
});

test.each([
  ['localhost', 'localhost:9876'],
  ['10.0.0.1:1', '10.0.0.1:1'],
  ['::1', '[::1]:9876'],
  ['[::1]:10911', '[::1]:10911'],
])('the address %s', (given, written) => {
  expect(formatAddress(parseAddress(given))).toBe(written);
});

// Printed by Java: `key.hashCode()`, and `Math.abs(key.hashCode() % n)` for 3, 4, 7 and 8 queues.
test.each([
  ['a', 97, [1, 1, 6, 1]],
  ['order-17', 1_234_255_109, [2, 1, 3, 5]],
  ['order-1000000', 536_749_554, [0, 2, 5, 2]],
  ['polygenelubricants', -2_147_483_648, [2, 0, 2, 0]],
  ['顺序消息', 1_187_018_748, [0, 0, 6, 4]],
  ['🚀 launch', -1_575_507_824, [2, 0, 2, 0]],
  ['customer:9007199254740993', -480_645_286, [1, 2, 2, 6]],
])('the key %s picks the queue that Java picks', (key, hash, indexes) => {
  expect(javaHash(key)).toBe(hash);
  expect([3, 4, 7, 8].map((count) => queueIndexOf(key, count))).toEqual(indexes);
});

test('recurring text is what the decoder gives, even where hashes collide or bytes are not UTF-8', () => {
  const likeOthers = fc.constantFrom('Aa', 'BB', 'AaAa', 'BBAa', 'é', '').map((each) => Buffer.from(each));
  fc.assert(
    fc.property(fc.array(fc.oneof(bytes, likeOthers, fc.constant(Buffer.from('é', 'latin1')))), (texts) => {
      for (const each of [...texts, ...texts]) {
        const padded = Buffer.concat([Buffer.from('<'), each, Buffer.from('>')]);
        expect(recurringText(padded, 1, 1 + each.length)).toBe(each.toString());
      }
    }),
  );
});

test('picked properties are those that decoding gives', () => {
  const names = ['KEYS', 'TAGS', 'TAG', 'TIMER', 'DELAY'];
  const picker = new PropertyPicker(names);
  const piece = fc.oneof(
    text,
    fc.constantFrom('\u0001', '\u0002', ...names.map((name) => `\u0002${name}\u0001`)),
  );
  fc.assert(
    fc.property(fc.array(piece, { size: 'medium' }), (pieces) => {
      const decoded = decodeProperties(pieces.join(''));
      picker.scan(Buffer.from(pieces.join('')));
      for (const [place, name] of names.entries()) {
        expect(picker.text(place)).toBe(decoded[name] || undefined);
        expect(picker.javaHash(place)).toBe(javaHash(decoded[name] ?? ''));
      }
    }),
  );
});
