// What a shard answered to its latest sends, so that a repeat of one gets the same answer and stores nothing.
// Clients repeat when a broker dies, so this is in the log: an entry is in the batch of its message.
//
//   entry   digest 12 bytes | position f64 | offset u48 | queue id u16 | the ticket's secret plus one, or 0, u48
import { createHash } from 'node:crypto';
import type { Receipt } from '../../model/sequenced-send.ts';
import type { Context } from '../context.ts';
import type { DedupRecord } from '../records.ts';

const Field = { position: 12, offset: 20, queueId: 26, secret: 28 } as const;
const DIGEST_BYTES = Field.position;
const ENTRY_BYTES = 34;
const ENTRIES_PER_SNAPSHOT_RECORD = 10_000;
/** A window forgets in steps of this share of its time or its size, since each step may cost a record. */
const STEP = 0.1;

export interface DedupTerms {
  readonly name: DedupRecord['window'];
  /** An entry stays at least this long, unless the window is full. A new leader counts from the start. */
  readonly keepMs: number;
  readonly entriesMax: number;
}

export interface FirstAnswer extends Receipt {
  /** If the message was held. See `Ticket`. */
  readonly secret?: number | undefined;
}

/** Stands for all that makes two sends the same. */
export type SendDigest = string;

export function digestOf(...identity: readonly (string | number)[]): SendDigest {
  return createHash('sha256').update(JSON.stringify(identity)).digest().toString('latin1', 0, DIGEST_BYTES);
}

export class DedupWindow {
  readonly #context: Context;
  readonly #terms: DedupTerms;
  /** In log order. Each is a string of bytes, which takes less memory than a buffer or an object. */
  readonly #entries = new Map<SendDigest, string>();
  /** At `atMs`, in steady time, the log had reached `position`. Not stored. */
  readonly #marks: { atMs: number; position: number }[] = [];
  /** The changes of the open batch, which share one record. */
  #unsaved: { added: string[]; keptFrom?: number } | undefined;

  constructor(context: Context, terms: DedupTerms) {
    this.#context = context;
    this.#terms = terms;
  }

  get size(): number {
    return this.#entries.size;
  }

  answerTo(digest: SendDigest): FirstAnswer | undefined {
    const entry = this.#entries.get(digest);
    return entry === undefined ? undefined : decode(entry);
  }

  /** Must follow the message with no wait between. A full window forgets its oldest: to refuse, ask `size` first. */
  remember(digest: SendDigest, answer: FirstAnswer): void {
    const { entriesMax } = this.#terms;
    this.#context.assert(!this.#entries.has(digest), 'a send that is remembered is not stored again');
    if (this.size >= entriesMax) this.#forgetBefore(this.#positionOfEntry(Math.ceil(STEP * entriesMax)));
    const entry = encode(digest, answer);
    this.#entries.set(digest, entry);
    this.#changes().added.push(entry);
  }

  tick(): void {
    if (this.size === 0) return;
    const { clock, log } = this.#context;
    const { keepMs } = this.#terms;
    const nowMs = clock.steadyMs();
    if (nowMs - (this.#marks.at(-1)?.atMs ?? -Infinity) >= STEP * keepMs)
      this.#marks.push({ atMs: nowMs, position: log.nextPosition });
    while (nowMs - this.#marks[0]!.atMs >= keepMs) this.#forgetBefore(this.#marks.shift()!.position);
  }

  apply({ added, keptFrom = 0 }: DedupRecord): void {
    this.#dropBefore(keptFrom);
    const bytes = Buffer.from(added, 'base64');
    for (let at = 0; at < bytes.length; at += ENTRY_BYTES) {
      if (bytes.readDoubleBE(at + Field.position) < keptFrom) continue;
      const digest = bytes.toString('latin1', at, at + DIGEST_BYTES);
      // A salvage may have lost the record that forgot it.
      this.#entries.delete(digest);
      this.#entries.set(digest, bytes.toString('latin1', at, at + ENTRY_BYTES));
    }
  }

  *snapshot(): Generator<DedupRecord> {
    const entries = [...this.#entries.values()];
    for (let first = 0; first < entries.length; first += ENTRIES_PER_SNAPSHOT_RECORD)
      yield this.#toRecord(entries.slice(first, first + ENTRIES_PER_SNAPSHOT_RECORD));
  }

  #positionOfEntry(index: number): number {
    for (const entry of this.#entries.values()) if (index-- === 0) return decode(entry).position;
    return this.#context.log.nextPosition;
  }

  #forgetBefore(position: number): void {
    const sizeBefore = this.size;
    this.#dropBefore(position);
    if (this.size < sizeBefore) this.#changes().keptFrom = position;
  }

  #dropBefore(position: number): void {
    // A map is slow to find its first entry after many were deleted, and most records forget nothing.
    if (position === 0) return;
    for (const [digest, entry] of this.#entries) {
      if (decode(entry).position >= position) return;
      this.#entries.delete(digest);
    }
  }

  #changes(): { added: string[]; keptFrom?: number } {
    if (this.#unsaved) return this.#unsaved;
    const { log } = this.#context;
    log.defer(() => {
      const { added, keptFrom } = this.#unsaved!;
      this.#unsaved = undefined;
      log.appendState({ ...this.#toRecord(added), keptFrom });
    });
    return (this.#unsaved = { added: [] });
  }

  #toRecord(entries: readonly string[]): DedupRecord {
    const added = Buffer.from(entries.join(''), 'latin1').toString('base64');
    return { type: 'dedup', window: this.#terms.name, added };
  }
}

function encode(digest: SendDigest, { position, offset, queueId, secret = -1 }: FirstAnswer): string {
  const bytes = Buffer.allocUnsafe(ENTRY_BYTES);
  bytes.write(digest, 'latin1');
  bytes.writeDoubleBE(position, Field.position);
  bytes.writeUIntBE(offset, Field.offset, 6);
  bytes.writeUInt16BE(queueId, Field.queueId);
  bytes.writeUIntBE(secret + 1, Field.secret, 6);
  return bytes.toString('latin1');
}

function decode(entry: string): FirstAnswer {
  const bytes = Buffer.from(entry, 'latin1');
  const secret = bytes.readUIntBE(Field.secret, 6) - 1;
  return {
    queueId: bytes.readUInt16BE(Field.queueId),
    offset: bytes.readUIntBE(Field.offset, 6),
    position: bytes.readDoubleBE(Field.position),
    secret: secret < 0 ? undefined : secret,
  };
}
