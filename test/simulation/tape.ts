import { isDeepStrictEqual } from 'node:util';
import type { LanesRecord, StateRecord } from '../../src/core/records.ts';
import { ShardState } from '../../src/core/shard-state.ts';
import { decodeRecords } from '../../src/protocol/record-list.ts';
import { ownerOf } from '../../src/protocol/names.ts';
import { keyOf, Property } from '../../src/protocol/properties.ts';
import {
  BATCH_HEADER_BYTES,
  BatchFlag,
  isMessageAt,
  readBatchHeader,
  replayBatch,
  STATE_HEADER_BYTES,
} from '../../src/store/batch.ts';
import type { History } from '../support/history.ts';
import { idOf } from './clients.ts';
import { type Plan, TOPIC } from './plan.ts';
import { world } from './world/world.ts';

/** A copy of the whole log, which retention does not touch. */
export class Tape {
  readonly #history: History;
  /** By position. */
  readonly #batches = new Map<number, { bytes: Buffer; at: number }>();

  constructor(history: History) {
    this.#history = history;
  }

  record(batch: Buffer): void {
    this.#batches.set(readBatchHeader(batch).position, {
      bytes: Buffer.from(batch),
      at: this.#history.now(),
    });
    if (!world.isTracing) return;
    for (const record of recordsOf(batch)) {
      const shown =
        'type' in record
          ? record
          : { ...record, body: idOf(record.body), bornHost: undefined, storeHost: undefined };
      world.trace(`  log ${readBatchHeader(batch).position}: ${JSON.stringify(shown)}`);
    }
  }

  batchAt(position: number): Buffer | undefined {
    return this.#batches.get(position)?.bytes;
  }

  /** Recovery found no more than this. */
  cutAt(end: number): void {
    for (const position of this.#batches.keys()) if (position >= end) this.#batches.delete(position);
  }

  /**
   * Tells the history what is stored. A checkpoint is the live state of its moment, so each must equal what a
   * replay of the records before it gives: any difference is a change that the broker forgot to log.
   */
  play(plan: Plan): void {
    let state = emptyState();
    for (const [position, { bytes, at }] of this.#batches) {
      const records = [...recordsOf(bytes)];
      if (readBatchHeader(bytes).flags & BatchFlag.checkpoint) {
        compare([...state.snapshot()], records as StateRecord[], position);
        replayBatch(bytes, (state = emptyState()));
        continue;
      }
      for (const record of records) if (!('type' in record)) this.#noteMessage(record, at);
      replayBatch(bytes, {
        replayMessage: (...place) => state.replayMessage(...place),
        replayState: (record: StateRecord) => {
          state.replayState(record);
          if (record.type === 'retired') world.note(record.isWhole ? 'segment deleted' : 'segment thinned');
          if (record.type !== 'reset') return;
          // Below a queue's minimum, retention has left holes in what was finished.
          const topic = state.topics.get(TOPIC);
          const offsets = topic.offsets.next.map((_, id) =>
            Math.max(record.offsets[id] ?? 0, topic.minOffset(id)),
          );
          const mayGoForward = plan.groups.find(({ name }) => name === record.group)!.resetsForward;
          this.#history.resets.push({ group: record.group, at, offsets, mayGoForward });
        },
      });
    }
  }

  #noteMessage({ topic, body, position, queueId, offset, properties }: Message, at: number): void {
    const id = idOf(body);
    if (topic === TOPIC) {
      const [key, tag, onlyGroup] = [
        keyOf(properties),
        properties[Property.tag],
        properties[Property.onlyGroup],
      ];
      this.#history.log.set(position, { id, position, queueId, offset, key, tag, onlyGroup });
    } else if (ownerOf(topic) !== undefined) {
      world.note('dead letter', id);
      this.#history.pass(ownerOf(topic)!, id, at);
    }
  }
}

type Message = ReturnType<typeof decodeRecords>[number];

function* recordsOf(batch: Buffer): Generator<StateRecord | Message> {
  for (let start = BATCH_HEADER_BYTES; start < batch.length; start += batch.readUInt32BE(start)) {
    const record = batch.subarray(start, start + batch.readUInt32BE(start));
    yield isMessageAt(batch, start)
      ? decodeRecords(record)[0]!
      : JSON.parse(record.toString('utf8', STATE_HEADER_BYTES));
  }
}

function emptyState(): ShardState {
  return new ShardState({
    clock: { wallMs: () => 0, steadyMs: () => 0 },
    maxLanes: Infinity,
    resizeSettleMs: 1,
  });
}

function compare(replayed: StateRecord[], live: StateRecord[], position: number): void {
  world.note('checkpoint compared');
  const [a, b] = [factsOf(replayed), factsOf(live)];
  if (isDeepStrictEqual(a, b)) return;
  const only = (these: string[], those: string[]) => these.filter((fact) => !those.includes(fact)).join('\n');
  world.complain('replay', `At ${position}, a replay has\n${only(a, b)}\nand the live state\n${only(b, a)}`);
}

/**
 * Without what may differ: the order of records; the cursor, which passes finished messages unlogged; and a
 * lane's count, which is only shown, and which a sweep corrects unlogged.
 */
function factsOf(records: StateRecord[]): string[] {
  return records
    .flatMap((record): object[] => (record.type === 'lanes' ? factsOfLanes(record) : [record]))
    .map((fact) => JSON.stringify(fact))
    .sort();
}

function factsOfLanes({
  group,
  epoch,
  resetEpoch,
  holders,
  lanes,
}: LanesRecord & { group: string }): object[] {
  // A row's one list is its grant, which names its holder by a place in this record.
  const named = (field: unknown) => (Array.isArray(field) ? [holders[field[0]], ...field.slice(1)] : field);
  return [
    { group, epoch, resetEpoch },
    ...lanes.map(([id, from, last, _count, ...rest]) => [group, id, from, last, ...rest.map(named)]),
  ];
}
