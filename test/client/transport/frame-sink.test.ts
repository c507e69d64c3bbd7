import { randomBytes } from 'node:crypto';
import fc from 'fast-check';
import { expect, test } from 'vitest';
import { FrameSink } from '../../../src/client/transport/frame-sink.ts';
import type { Frame } from '../../../src/protocol/remoting/frame.ts';
import { frameOf } from '../../support/raw-client.ts';
import { readInto } from '../../support/read-into.ts';

const replyOf = (body) => frameOf(0, {}, body, { encoding: 'binary', opaque: 1, flag: 1 });

function collectingSink() {
  const frames: Frame[] = [];
  const errors: unknown[] = [];
  const sink = new FrameSink(
    (frame) => frames.push(frame),
    (error) => errors.push(error),
  );
  return { sink, frames, errors };
}

const sizes = fc.oneof(
  fc.integer({ min: 1, max: 40 }),
  fc.integer({ min: 16_300, max: 16_420 }),
  fc.integer({ min: 1, max: 100_000 }),
);

test('frames come out whole and stay so, however they are cut', () => {
  const property = fc.property(fc.array(sizes), fc.array(sizes, { minLength: 1 }), (bodySizes, cuts) => {
    const { sink, frames, errors } = collectingSink();
    const bodies = bodySizes.map((size) => randomBytes(size));
    const stream = Buffer.concat(bodies.map(replyOf));
    for (let at = 0, turn = 0; at < stream.length; turn++)
      readInto(sink, stream.subarray(at, (at += cuts[turn % cuts.length]!)));
    expect(errors).toEqual([]);
    expect(frames.map(({ body }, index) => body.equals(bodies[index]!))).toEqual(bodies.map(() => true));
  });
  fc.assert(property, { seed: 1, numRuns: 300 });
});

test('the rest of a large frame is read into its own buffer, and no further', () => {
  const { sink, frames } = collectingSink();
  const bytes = replyOf(Buffer.alloc(100_000));
  readInto(sink, bytes.subarray(0, 100));
  const room = sink.buffer();
  expect(room.length).toBe(bytes.length - 100);
  readInto(sink, bytes.subarray(100));
  expect(frames[0]!.body.buffer).toBe(room.buffer);
});

test('a length over the limit is an error, and gets no buffer', () => {
  const { sink, errors } = collectingSink();
  const scratch = sink.buffer();
  readInto(sink, Buffer.from('7fffffff01000010', 'hex'));
  expect(errors).toMatchObject([{ code: 'PROTOCOL_ERROR' }]);
  expect(sink.buffer()).toBe(scratch);
});
