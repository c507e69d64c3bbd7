import { randomBytes } from 'node:crypto';
import { deflateSync } from 'node:zlib';
import { compressFrameSync } from 'lz4-napi';
import { describe, expect, test } from 'vitest';
import { toMessage } from '../../../src/client/message.ts';
import { MIB } from '../../../src/model/limits.ts';
import { type MessageRecord, SystemFlag } from '../../../src/model/message.ts';

const scope = { id: 'log', global: false };

function record(changes: Partial<MessageRecord> = {}): MessageRecord {
  return {
    topic: 'orders',
    queueId: 3,
    offset: 7,
    position: 4096,
    body: Buffer.from('paid'),
    properties: {},
    userFlag: 0,
    systemFlags: 0,
    bornAtMs: 1000,
    bornHost: Buffer.alloc(8),
    storedAtMs: 2000,
    storeHost: Buffer.from('7f00000100002694', 'hex'),
    reconsumeCount: 0,
    ...changes,
  };
}

test('a record becomes a message that shares nothing with it', () => {
  const stored = record({ properties: { __SHARDINGKEY: 'A', TAGS: 'paid', UNIQ_KEY: 'id-1', region: 'eu' } });
  const first = toMessage(stored, 'shard', scope);
  first.body.fill(0);
  first.properties.region = 'us';

  expect(toMessage(stored, 'shard', scope, { attempt: 2 })).toEqual({
    topic: 'orders',
    body: Buffer.from('paid'),
    key: 'A',
    tag: 'paid',
    properties: { region: 'eu' },
    id: 'id-1',
    queue: { topic: 'orders', brokerName: 'shard', queueId: 3 },
    offset: 7,
    position: 4096n,
    lane: first.lane,
    attempt: 2,
    bornAt: new Date(1000),
    storedAt: new Date(2000),
  });
});

describe('lanes', () => {
  const lane = (key, { queueId = 3, systemFlags = 0, byQueue = false, within = scope } = {}) => {
    const properties = key === undefined ? {} : { __SHARDINGKEY: key };
    return toMessage(record({ queueId, systemFlags, properties }), 'shard', within, { byQueue }).lane;
  };

  test('no key passes for a queue, or for a key of another log', () => {
    const lanes = [
      lane(undefined),
      lane('3'),
      lane('3:A'),
      lane('A', { byQueue: true }),
      lane('3', { within: { id: 'other', global: false } }),
    ];
    expect(new Set(lanes).size).toBe(lanes.length);
  });

  test('read by queue, a key is one lane only if it chose its queue', () => {
    expect(lane('A', { byQueue: true, systemFlags: SystemFlag.routedByKey })).toBe(lane('A', { queueId: 0 }));
    expect(lane('A', { byQueue: true })).not.toBe(lane('A', { byQueue: true, queueId: 0 }));
  });

  test('a global topic is one lane', () => {
    const within = { id: 'log', global: true };
    expect(lane('A', { within, queueId: 0, byQueue: true })).toBe(lane('B', { within, queueId: 0 }));
  });
});

/** A zstd frame with a 2 MiB window and no stated size, of 128 KiB blocks that repeat one byte. */
function zstdOfZeros(sizeBytes: number): Buffer {
  const count = sizeBytes / 131_072;
  const blocks = Array.from({ length: count }, (_, index) => [index === count - 1 ? 3 : 2, 0, 0x10, 0]);
  return Buffer.from([0x28, 0xb5, 0x2f, 0xfd, 0x00, 0x58, ...blocks.flat()]);
}

const bodyOf = (codec: number, body: Buffer) =>
  toMessage(record({ body, systemFlags: SystemFlag.compressed | (codec << 8) }), 'shard', scope).body;

describe.each([
  ['zlib', 3, (sizeBytes) => deflateSync(Buffer.alloc(sizeBytes))],
  ['LZ4', 1, (sizeBytes) => compressFrameSync(Buffer.alloc(sizeBytes))],
  ['zstd', 2, zstdOfZeros],
])('%s', (_name, codec, zeros) => {
  test('is read up to 16 MiB', () => {
    expect(bodyOf(codec, zeros(16 * MIB)).equals(Buffer.alloc(16 * MIB))).toBe(true);
  });

  test.each([17, 24])('is refused at %i MiB', (mebibytes) => {
    expect(() => bodyOf(codec, zeros(mebibytes * MIB))).toThrow(/offset 7 of queue 3.*more than 16777216/);
  });

  test('is refused when cut short', () => {
    const whole = zeros(MIB);
    for (const length of [0, 3, 6, whole.length >> 1, whole.length - 1]) {
      expect(() => bodyOf(codec, whole.subarray(0, length))).toThrow(
        expect.objectContaining({ code: 'DATA_DAMAGED' }),
      );
    }
  });
});

test('a client that names no codec means zlib', () => {
  expect(bodyOf(0, deflateSync('paid')).toString()).toBe('paid');
});

test('LZ4 with checksums and blocks that did not shrink is read', () => {
  const noise = randomBytes(200_000);
  const frame = compressFrameSync(noise, { blockChecksums: true, contentChecksum: true });
  expect(bodyOf(1, frame).equals(noise)).toBe(true);
});

test('a zstd frame that claims a huge window, a second frame and an unknown codec are refused', () => {
  const hugeWindow = zstdOfZeros(MIB).fill(0xa0, 5, 6);
  expect(() => bodyOf(2, hugeWindow)).toThrow('more than 16777216');
  expect(() => bodyOf(2, Buffer.concat([zstdOfZeros(MIB), hugeWindow]))).toThrow('bytes follow');
  expect(() => bodyOf(5, Buffer.from('x'))).toThrow('codec 5 is unknown');
});
