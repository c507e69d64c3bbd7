import { describe, expect, test } from 'vitest';
import { decodeRoute, decodeShards } from '../../src/client/transport/route.ts';
import { viewOf } from '../../src/protocol/byte-reader.ts';
import { positionId, RecordField, writeRecord } from '../../src/protocol/message/message-record.ts';
import { decodeProperties, encodeProperties } from '../../src/protocol/message/properties.ts';
import { decodeRecords } from '../../src/protocol/message/record-list.ts';
import { decodeStockBatch, encodeStockBatch } from '../../src/protocol/message/stock-batch.ts';
import { encodeFrameHead, FrameFlag } from '../../src/protocol/remoting/frame.ts';
import { decodeDialect, encodeDialect } from '../../src/protocol/remoting/json-dialect.ts';
import { fromRefusal } from '../../src/protocol/remoting/refusal.ts';
import { withBodyCrcs } from '../../src/store/stored-records.ts';
import { allCaptured, captured, ENCODINGS, readFrames } from './captured.ts';

test('binary headers are written byte for byte as Java wrote them', () => {
  for (const bytes of allCaptured('binary')) {
    const [frame] = readFrames(bytes);
    expect(Buffer.concat([encodeFrameHead(frame), frame.body])).toEqual(bytes);
  }
});

test('JSON headers are written with the members that Java wrote', () => {
  for (const bytes of allCaptured('json')) {
    const [frame] = readFrames(bytes);
    const theirs = JSON.parse(bytes.toString('utf8', 8, bytes.length - frame.body.length));
    const ours = JSON.parse(encodeFrameHead(frame).toString('utf8', 8));
    expect({ ...ours, serializeTypeCurrentRPC: 'JSON' }).toEqual({ extFields: {}, ...theirs });
  }
});

describe.each(ENCODINGS)("RocketMQ's own frames, with %s headers", (encoding) => {
  test('a send and its answer', () => {
    const request = captured(encoding, 'send_v2.request');
    const response = captured(encoding, 'send_v2.response');
    expect(request).toMatchObject({ encoding, code: 310, language: 'JAVA', version: 409, flag: 0 });
    expect(request.body.toString()).toBe('Hello RocketMQ 1');
    expect(decodeProperties(request.fields.i)).toMatchObject({ TAGS: 'TagA', WAIT: 'true' });
    expect(response).toMatchObject({ code: 0, opaque: request.opaque, flag: FrameFlag.response });
    expect(response.fields).toMatchObject({ queueId: '0', queueOffset: '1' });
  });

  test('a one-way request from the broker', () => {
    expect(captured(encoding, 'consumer_ids_changed.request')).toMatchObject({
      code: 40,
      flag: FrameFlag.oneway,
    });
  });

  test('a refusal', () => {
    expect(fromRefusal(captured(encoding, 'route_not_found.response'))).toMatchObject({
      code: 'TOPIC_NOT_FOUND',
      message: expect.stringContaining('No topic route info'),
    });
  });

  test('a batch', () => {
    const { body } = captured(encoding, 'send_batch.request');
    const entries = decodeStockBatch(body);
    expect(entries.map((entry) => entry.body.toString())).toEqual(['batch 0', 'batch 1', 'batch 2']);
    expect(encodeStockBatch(entries)).toEqual(body);
  });

  test('pulled records', () => {
    const [first, second] = decodeRecords(captured(encoding, 'pull_found.response').body);
    expect(first).toMatchObject({ queueId: 0, offset: 0, properties: { note: '顺序消息', KEYS: 'order-0' } });
    expect(second.body.toString()).toBe('Hello RocketMQ 1');
    expect(positionId(second.storeHost, second.position)).toBe(
      captured(encoding, 'send_v2.response').fields.msgId,
    );
    const batch = decodeRecords(captured(encoding, 'pull_found_batch.response').body);
    expect(batch.map(({ offset }) => offset)).toEqual([0, 1, 2]);
  });

  test('a record is written byte for byte as the broker wrote it', () => {
    const { body } = captured(encoding, 'pull_found.response');
    const [record] = decodeRecords(body);
    const written = Buffer.alloc(body.readUInt32BE(0));
    const content = { ...record, properties: Buffer.from(encodeProperties(record.properties)) };
    writeRecord(written, viewOf(written), 0, content, { ...record, topicName: Buffer.from(record.topic) });
    written.set(record.storeHost, RecordField.storeHost);
    expect(withBodyCrcs(written)).toEqual(body.subarray(0, written.length));
  });

  test('a route, and a list of brokers with bare integer keys', () => {
    const shards = [{ name: 'broker-a', address: '127.0.0.1:14911', isOrderMq: false }];
    const route = decodeRoute('t', captured(encoding, 'route_found.response').body);
    expect(route).toMatchObject({ shards, isPinned: false, global: false });
    expect(route.writeQueues.map(({ queueId }) => queueId)).toEqual([0, 1, 2, 3]);
    expect(decodeShards(captured(encoding, 'cluster_info.response').body)).toEqual(shards);
  });

  test('a JSON body', () => {
    const { body } = captured(encoding, 'lock_batch.request');
    expect(encodeDialect(decodeDialect(body))).toEqual(body);
  });
});
