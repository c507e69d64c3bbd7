// Whatever a peer sends, a parser returns a value or throws an `OrderMqError`.
import fc from 'fast-check';
import { expect, test } from 'vitest';
import { decodeRoute, decodeShards } from '../../src/client/transport/route.ts';
import { parseAddress } from '../../src/model/address.ts';
import { OrderMqError } from '../../src/model/errors.ts';
import { LIMITS } from '../../src/model/limits.ts';
import { checkGroupName, checkTopicName } from '../../src/model/names.ts';
import { TagFilter } from '../../src/model/tag-filter.ts';
import { positionInId } from '../../src/protocol/message/message-record.ts';
import { decodeProperties } from '../../src/protocol/message/properties.ts';
import { decodeReceipts, encodeReceipts } from '../../src/protocol/message/receipts.ts';
import { decodeRecords } from '../../src/protocol/message/record-list.ts';
import { decodeStockBatch } from '../../src/protocol/message/stock-batch.ts';
import { decodeDelivery, encodeDeliveryHead } from '../../src/protocol/remoting/delivery.ts';
import { FrameReader } from '../../src/protocol/remoting/frame.ts';
import { decodeDialect } from '../../src/protocol/remoting/json-dialect.ts';
import { fromRefusal } from '../../src/protocol/remoting/refusal.ts';
import { decodeDrafts, encodeDrafts } from '../support/drafts.ts';
import { allCaptured, captured, readFrames } from './captured.ts';

fc.configureGlobal({ seed: 20_232, numRuns: 2000 });

const bodyOf = (name) => captured('binary', name).body;
const asText = (parse) => (bytes) => parse(bytes.toString());
const malformed = expect.objectContaining({ code: 'PROTOCOL_ERROR' });

/** Random bytes seldom get past a parser's first field, so most inputs are valid ones with a few edits. */
function damaged(samples) {
  const insertion = fc.oneof(
    fc.uint8Array({ maxLength: 4 }),
    fc
      .constantFrom('\xff\xff\xff\xff', '\0\0\0\0', ...'{ } [ ] " : , \\ -'.split(' '))
      .map((each) => Buffer.from(each, 'latin1')),
  );
  const edit = fc.tuple(fc.noBias(fc.nat()), fc.constantFrom('overwrite', 'insert', 'cut'), insertion);
  const edited = fc
    .tuple(fc.constantFrom(...samples), fc.array(edit, { maxLength: 3 }))
    .map(([sample, edits]) =>
      edits.reduce((bytes, [place, kind, inserted]) => {
        const at = place % (bytes.length + 1);
        const rest = { overwrite: at + inserted.length, insert: at, cut: bytes.length }[kind];
        return Buffer.concat([bytes.subarray(0, at), inserted, bytes.subarray(rest)]);
      }, Buffer.from(sample)),
    );
  const noise = fc.uint8Array({ maxLength: 200 }).map((array) => Buffer.from(array));
  return fc.oneof({ arbitrary: edited, weight: 9 }, { arbitrary: noise, weight: 1 });
}

function accepts(parse, input) {
  try {
    parse(input);
    return true;
  } catch (error) {
    if (error instanceof OrderMqError) return false;
    throw error;
  }
}

const entry = {
  queueId: 1,
  routedByKey: true,
  bornAtMs: 1,
  body: Buffer.from('b'),
  properties: Buffer.from('p'),
};
const summary = { epoch: 1, scope: { id: 's', global: false }, runs: [['a', 2, 1]] };

test.each([
  ['JSON frames', readFrames, allCaptured('json')],
  ['binary frames', readFrames, allCaptured('binary')],
  ['records', decodeRecords, [bodyOf('pull_found.response')]],
  ['stock batches', decodeStockBatch, [bodyOf('send_batch.request')]],
  ['sequenced batches', (bytes) => decodeDrafts('t', bytes), [encodeDrafts('t', [entry, entry])]],
  ['receipts', decodeReceipts, [encodeReceipts([{ queueId: 1, offset: 2, position: 3 }])]],
  [
    'deliveries',
    decodeDelivery,
    [Buffer.concat([encodeDeliveryHead(summary), bodyOf('pull_found.response')])],
  ],
  ['JSON bodies', decodeDialect, [bodyOf('cluster_info.response'), '{{"a":1}:[1.5e3,true,null,"\\u00e9"]}']],
  ['routes', (bytes) => decodeRoute('t', bytes), [bodyOf('route_found.response')]],
  ['lists of brokers', decodeShards, [bodyOf('cluster_info.response')]],
  ['addresses', asText(parseAddress), ['host:9876', '[::1]:1']],
  ['tag expressions', asText((text) => new TagFilter(text)), ['a || b', '||']],
  ['topic names', asText(checkTopicName), ['Topic A', '%DLQ%g']],
  ['group names', asText(checkGroupName), ['Group A']],
])('damaged %s', (_, parse, samples) => {
  const verdicts = new Set();
  fc.assert(fc.property(damaged(samples), (bytes) => void verdicts.add(accepts(parse, bytes))));
  expect(verdicts).toEqual(new Set([true, false]));
});

test('damaged properties, ids and refusals are read as far as they go', () => {
  const samples = ['a\x011\x02__proto__\x01x\x02', '7F00000100003A3F00000000000000DA', 'constructor'];
  fc.assert(
    fc.property(damaged(samples).map(String), fc.nat(2000), (text, code) => {
      const properties = decodeProperties(text);
      expect(Object.getPrototypeOf(properties)).toBe(Object.prototype);
      expect(positionInId(text)).not.toBeNaN();
      expect(fromRefusal({ code, fields: { errorCode: text } }).code).toMatch(/^[A-Z_]+$/);
    }),
  );
});

test('a route with values of the wrong type is refused, or is sound', () => {
  const or = (value) => fc.oneof({ arbitrary: fc.constant(value), weight: 6 }, fc.jsonValue({ maxDepth: 1 }));
  const brokerName = or('a');
  const body = fc.record({
    brokerDatas: fc.tuple(fc.record({ brokerName, brokerAddrs: fc.record({ 0: or('h:1') }) })),
    queueDatas: fc.tuple(fc.record({ brokerName, perm: or(6), readQueueNums: or(2), writeQueueNums: or(2) })),
    orderTopicConf: fc.oneof(or(undefined), fc.constantFrom('a:2;b:1', 'a', 'a:1.5')),
  });
  fc.assert(
    fc.property(body, (each) => {
      accepts(
        (bytes) => {
          const { shards, readQueues, writeQueues } = decodeRoute('t', bytes);
          for (const { name, address = '' } of shards)
            expect([typeof name, typeof address]).toEqual(['string', 'string']);
          for (const queue of [readQueues[0], writeQueues[0]])
            if (queue) expect(queue.brokerName).toBeTypeOf('string');
        },
        Buffer.from(JSON.stringify(each)),
      );
    }),
  );
});

test('a short route cannot claim millions of queues', () => {
  const orderTopicConf = `a:${LIMITS.queuesPerTopic};`.repeat(10_000);
  const body = Buffer.from(JSON.stringify({ brokerDatas: [], queueDatas: [], orderTopicConf }));
  expect(() => decodeRoute('t', body)).toThrow(malformed);
});

test('a frame that claims too much is refused from its first bytes', () => {
  expect(() => readFrames(Buffer.from('7fffffff00000010', 'hex'))).toThrow(malformed);
  expect(() => readFrames(Buffer.from('00ffff0000fff000', 'hex'))).toThrow(malformed);
});

test('half a frame holds only the bytes that came', () => {
  const reader = new FrameReader();
  reader.push(Buffer.from('00ffff0000000010', 'hex'));
  expect(reader.next()).toBeUndefined();
  expect(reader.bufferedBytes).toBe(8);
});

test.each(['[', '{"a":', '{'])('JSON nested without end by %s is refused', (opening) => {
  expect(() => decodeDialect(Buffer.from(opening.repeat(100_000)))).toThrow(malformed);
});

test('every truncation of a JSON body is refused', () => {
  const body = bodyOf('cluster_info.response');
  for (let end = 0; end < body.length; end++)
    expect(() => decodeDialect(body.subarray(0, end))).toThrow(malformed);
});
