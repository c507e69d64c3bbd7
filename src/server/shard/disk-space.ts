import { OrderMqError, quote } from '../../protocol/errors.ts';
import { GIB, MIB } from '../../protocol/limits.ts';
import type { Shard } from './shard.ts';

/** Retention stops sparing finished messages this close to a limit, so that sends need not be refused. */
const PRESSURE_FRACTION = 0.8;
const RESERVE_FILE_BYTES = 8 * MIB;
const GROUPS_NAMED_MAX = 5;

/** Decides whether there is room for more messages. Acks and other small records are never refused. */
export class DiskSpace {
  /** The groups that keep the oldest part of the log from being deleted, as retention last found. */
  holders: ReadonlySet<string> | undefined;
  readonly #shard: Shard;
  #measured = { freeBytes: Infinity, atPosition: 0 };
  #reserveBytes = 0;
  #hasReserveFile = false;
  #wasFull = false;

  constructor(shard: Shard) {
    this.#shard = shard;
  }

  get isUnderPressure(): boolean {
    return this.#shortage(PRESSURE_FRACTION) !== undefined;
  }

  get isFull(): boolean {
    return this.#shortage(1) !== undefined;
  }

  /** Delayed messages may be what fills the disk, and only delivering them frees it. Acks keep some room. */
  get hasRoomForDelayed(): boolean {
    return this.#shortage(1.25) === undefined;
  }

  checkRoomForSend(): void {
    this.#check(1);
  }

  /** For the copy that lets a group get past a message. Refusing those at the limit could keep it there. */
  checkRoomForAck(): void {
    this.#check(1.5);
  }

  noteOutOfSpace(): void {
    this.#measured = { freeBytes: -1, atPosition: this.#shard.log.nextPosition };
    this.#hasReserveFile = false;
  }

  async measure(): Promise<void> {
    const { store, settings, logger } = this.#shard;
    const atPosition = store.catalog.end;
    const { freeBytes, totalBytes } = await store.folder.disk.space(store.folder.path);
    this.#reserveBytes = settings.diskReserveBytes ?? Math.min(GIB, totalBytes / 10);
    this.#measured = { freeBytes, atPosition };

    const shortage = this.#shortage(1);
    if (shortage && !this.#wasFull) logger.warn(`Refusing sends: ${shortage}`);
    if (!shortage && this.#wasFull) logger.warn('Accepting sends again');
    this.#wasFull = shortage !== undefined;
  }

  async restoreReserve(): Promise<void> {
    const { store, settings } = this.#shard;
    const sizeBytes = Math.floor(
      Math.min(RESERVE_FILE_BYTES, this.#reserveBytes / 2, (settings.diskLimitBytes ?? Infinity) / 32),
    );
    if (this.#hasReserveFile || this.#measured.freeBytes < this.#reserveBytes + sizeBytes) return;
    this.#hasReserveFile = await store.folder.keepReserve(sizeBytes);
  }

  #check(fraction: number): void {
    const shortage = this.#shortage(fraction);
    if (!shortage) return;
    const holders = [...(this.holders ?? this.#laggingGroups())].slice(0, GROUPS_NAMED_MAX).map(quote);
    const remedy =
      holders.length > 0
        ? `The log is held by what the group ${holders.join(' and the group ')} has not finished: consume, reset or delete it`
        : 'Sends resume once there is room';
    throw new OrderMqError('DISK_FULL', `The broker's disk is full: ${shortage}. ${remedy}`);
  }

  /** What is short, if `fraction` of the room that sends may use is used. */
  #shortage(fraction: number): string | undefined {
    const { store, log, settings } = this.#shard;
    const { diskLimitBytes = Infinity } = settings;
    if (store.sizeBytes + log.backlogBytes >= diskLimitBytes * fraction) {
      return `the log has reached its limit of ${diskLimitBytes} bytes`;
    }
    const freeBytes = this.#measured.freeBytes - (log.nextPosition - this.#measured.atPosition);
    const neededBytes = this.#reserveBytes * (2 - fraction);
    return freeBytes < neededBytes
      ? `less than its reserve of ${Math.ceil(this.#reserveBytes)} bytes is free`
      : undefined;
  }

  /** A first guess, for a disk that filled before retention had looked. */
  #laggingGroups(): Set<string> {
    const lagging = [...this.#shard.state.groups.subscriptions].filter(
      ({ terms, topic, floorOf }) =>
        terms.holdsLog && topic?.queueIds.some((id) => floorOf(id) < topic.nextOffset(id)),
    );
    return (this.holders = new Set(lagging.map(({ group }) => group)));
  }
}
