import { messageOf, OrderMqError } from '../model/errors.ts';
import { KIB } from '../model/limits.ts';
import type { Log, LogPlace } from '../model/log.ts';
import type { MessageContent } from '../model/message.ts';
import { BatchFlag } from './batch.ts';
import { BatchBuilder } from './batch-builder.ts';

/** Makes batches durable and readable: the local store, or a replicated stream in front of it. */
export interface Journal {
  /** The log is on disk up to here. */
  readonly synced: number;
  /** Called with one batch at a time. The bytes are only lent. A failure is final. */
  append(batch: Buffer): Promise<void>;
}

/** Where the log ends, and how full its last segment is. */
export interface LogEnd {
  readonly position: number;
  readonly segmentStart: number;
  readonly segmentMessages: number;
  readonly checkpointPosition: number;
}

export interface LogWriterOptions {
  readonly journal: Journal;
  readonly end: LogEnd;
  readonly checkpointBytes: number;
  readonly segmentBytes: number;
  /** Records that rebuild the state, as it is after everything appended so far. */
  readonly snapshot: () => Iterable<object>;
  /** How much more the disk can take, after everything appended so far. */
  readonly roomBytes: () => number;
  readonly onDurable: () => void;
  readonly onFailure: (error: OrderMqError) => void;
}

/** Bounds the index that a segment needs in memory. */
const SEGMENT_MESSAGES_MAX = 131_072;
/** Checkpoints may take up one part in this many of the log. */
const CHECKPOINT_SPACING = 8;
/** On a disk that is filling, one part in this many of the room may be used between two checkpoints. */
const ROOM_PARTS = 8;
const SLACK_BYTES_MAX = 64 * KIB;

/**
 * Group commit. One batch is on its way to the journal while the next collects records. Batches are sealed
 * only between turns of the event loop, which is what makes a synchronous stretch of appends atomic.
 */
export class LogWriter implements Log {
  /** What the files of a new segment may waste. No checkpoint is worth writing to free less. */
  readonly slackBytes: number;
  readonly #options: LogWriterOptions;
  #open: BatchBuilder;
  #spare: BatchBuilder | undefined;
  #deferred: (() => void)[] = [];
  /** Set once the open batch has a reason to be written. */
  #openOutcome: Outcome | undefined;
  #latest: Promise<void> = Promise.resolve();
  #isWriting = false;
  #failure: OrderMqError | undefined;
  #durableEnd: number;
  #segmentStart: number;
  #segmentMessages: number;
  /** The last one that was built, whether or not the disk had room for it. */
  #checkpoint: { position: number; sizeBytes: number };
  #isCheckpointWanted = false;

  constructor(options: LogWriterOptions) {
    const { end } = options;
    this.slackBytes = Math.min(SLACK_BYTES_MAX, options.segmentBytes / 4);
    this.#options = options;
    this.#open = new BatchBuilder(end.position, 0);
    this.#durableEnd = end.position;
    this.#segmentStart = end.segmentStart;
    this.#segmentMessages = end.segmentMessages;
    this.#checkpoint = { position: end.checkpointPosition, sizeBytes: options.checkpointBytes };
  }

  get nextPosition(): number {
    return this.#open.end;
  }

  /** Appended, but not yet durable. */
  get backlogBytes(): number {
    return this.#open.end - this.#durableEnd;
  }

  /** What a checkpoint takes, as of the last one that was built. */
  get checkpointBytes(): number {
    return this.#checkpoint.sizeBytes;
  }

  get hasRoomForCheckpoint(): boolean {
    // It leaves room for the record that lets retention use it.
    const { checkpointBytes, slackBytes } = this;
    return checkpointBytes + Math.min(checkpointBytes, slackBytes) <= this.#options.roomBytes();
  }

  /** Brings `checkpointBytes` up to date. It takes as long as a checkpoint does, and writes nothing. */
  measureCheckpoint(): void {
    this.#checkpoint.sizeBytes = this.#buildCheckpoint(this.nextPosition).sizeBytes;
  }

  appendMessage(topicId: number, content: MessageContent, place: LogPlace): number {
    this.#scheduleWrite();
    return this.#open.addMessage(topicId, content, place);
  }

  appendRecords(topicId: number, records: Buffer): void {
    this.#scheduleWrite();
    this.#open.addRecords(topicId, records);
  }

  appendState(record: object): void {
    this.#scheduleWrite();
    this.#open.addState(record);
  }

  defer(append: () => void): void {
    this.#scheduleWrite();
    this.#deferred.push(append);
  }

  abort(failure: OrderMqError): void {
    if (this.#failure) return;
    // `durable()` rejects in the open batch's turn, so whoever awaits it knows that no write is under way.
    this.#scheduleWrite();
    this.#stop(failure);
  }

  /** Resolves once everything appended or deferred so far is durable. */
  durable(): Promise<void> {
    return this.#latest;
  }

  /** Starts a new segment with a checkpoint, which frees all earlier ones for retention, if the disk has room. */
  checkpoint(): Promise<void> {
    this.#isCheckpointWanted = true;
    this.#scheduleWrite();
    return this.#latest;
  }

  /** Ends with an empty batch. It vouches for the one before, whose damage would pass for a torn write. */
  async close(): Promise<void> {
    await this.#latest;
    this.#scheduleWrite();
    while (this.#isWriting) await this.#latest;
    // A request that was waiting for a read may still come to append.
    this.#failure = new OrderMqError('UNAVAILABLE', 'The broker is shutting down');
  }

  #scheduleWrite(): void {
    if (this.#failure) throw this.#failure;
    if (this.#openOutcome) return;
    this.#openOutcome = new Outcome();
    this.#latest = this.#openOutcome.promise;
    if (this.#isWriting) return;
    this.#isWriting = true;
    setImmediate(() => void this.#writeAll());
  }

  async #writeAll(): Promise<void> {
    const { journal } = this.#options;
    for (let outcome = this.#openOutcome; outcome; outcome = this.#openOutcome) {
      try {
        const batches = this.#seal();
        for (const batch of batches) {
          await journal.append(batch.seal(journal.synced));
          this.#durableEnd = batch.end;
        }
        this.#spare = batches[0];
      } catch (error) {
        return this.#fail(error, outcome);
      }
      outcome.resolve();
      this.#options.onDurable();
    }
    this.#isWriting = false;
  }

  /** Returns the open batch, followed by a checkpoint if one is due, and opens the next. */
  #seal(): BatchBuilder[] {
    if (this.#failure) throw this.#failure;
    for (let append = this.#deferred.pop(); append; append = this.#deferred.pop()) append();
    this.#openOutcome = undefined;
    const batches = [this.#open];
    const { end } = this.#open;
    if (this.#open.flags & BatchFlag.startsSegment) this.#startSegment(this.#open.position);
    this.#segmentMessages += this.#open.messageCount;

    const isSegmentFull =
      end - this.#segmentStart >= this.#options.segmentBytes || this.#segmentMessages >= SEGMENT_MESSAGES_MAX;
    const checkpoint = this.#isCheckpointDue(end, isSegmentFull) && this.#startCheckpoint(end);
    if (checkpoint) batches.push(checkpoint);
    this.#open = new BatchBuilder(
      batches.at(-1)!.end,
      isSegmentFull && !checkpoint ? BatchFlag.startsSegment : 0,
      this.#spare,
    );
    this.#spare = undefined;
    return batches;
  }

  /**
   * Only a checkpoint lets retention delete the records of acks and retries. So as the room shrinks they come
   * sooner, while one still fits, and the log goes round in the space that it has.
   */
  #isCheckpointDue(end: number, isSegmentFull: boolean): boolean {
    const { position, sizeBytes } = this.#checkpoint;
    if (this.#isCheckpointWanted) return true;
    if (isSegmentFull && end - position >= CHECKPOINT_SPACING * sizeBytes) return true;
    const roomPartBytes = this.#options.roomBytes() / ROOM_PARTS;
    return end - position - sizeBytes >= Math.max(roomPartBytes, sizeBytes / 2, this.slackBytes);
  }

  /** Nothing if it would leave no room, since every later record would wait behind it. */
  #startCheckpoint(position: number): BatchBuilder | undefined {
    const batch = this.#buildCheckpoint(position);
    this.#checkpoint = { position, sizeBytes: batch.sizeBytes };
    this.#isCheckpointWanted = false;
    if (!this.hasRoomForCheckpoint) return undefined;
    this.#startSegment(position);
    return batch;
  }

  #buildCheckpoint(position: number): BatchBuilder {
    const batch = new BatchBuilder(position, BatchFlag.startsSegment | BatchFlag.checkpoint);
    batch.reserve(2 * this.checkpointBytes);
    for (const record of this.#options.snapshot()) batch.addState(record);
    return batch;
  }

  #startSegment(position: number): void {
    this.#segmentStart = position;
    this.#segmentMessages = 0;
  }

  /** After a failed write or sync nobody knows what the disk holds, so nothing more may be written. */
  #fail(cause: unknown, outcome: Outcome): void {
    const failure =
      cause instanceof OrderMqError
        ? cause
        : new OrderMqError('STORAGE_FAILED', `Writing the log failed: ${messageOf(cause)}`, { cause });
    if (!this.#failure) this.#stop(failure);
    outcome.reject(failure);
    this.#openOutcome?.reject(failure);
  }

  #stop(failure: OrderMqError): void {
    this.#failure = failure;
    this.#options.onFailure(failure);
  }
}

/** A promise that may have no one waiting for it. */
class Outcome {
  resolve!: () => void;
  reject!: (error: OrderMqError) => void;
  readonly promise = new Promise<void>((resolve, reject) => {
    this.resolve = resolve;
    this.reject = reject;
  });

  constructor() {
    this.promise.catch(() => {});
  }
}
