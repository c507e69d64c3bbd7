import { readFileSync } from 'node:fs';
import { type Frame, FrameReader, type HeaderEncoding } from '../../src/protocol/remoting/frame.ts';

export const ENCODINGS = ['json', 'binary'] as const;

/** Frames recorded between RocketMQ 4.9.8's Java client and its servers, in hex. */
const HEX: Record<HeaderEncoding, Record<string, string>> = JSON.parse(
  readFileSync(new URL('captured-frames.json', import.meta.url), 'utf8'),
);

export function allCaptured(encoding: HeaderEncoding): Buffer[] {
  return Object.values(HEX[encoding]).map((hex) => Buffer.from(hex, 'hex'));
}

export function captured(encoding: HeaderEncoding, name: string): Frame {
  return readFrames(Buffer.from(HEX[encoding][name]!, 'hex'))[0]!;
}

export function readFrames(...chunks: Buffer[]): Frame[] {
  const reader = new FrameReader();
  const frames = [];
  for (const chunk of chunks) {
    reader.push(chunk);
    for (let frame = reader.next(); frame; frame = reader.next()) frames.push(frame);
  }
  return frames;
}
